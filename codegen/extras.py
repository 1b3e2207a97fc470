from importlib.util import find_spec

from codegen.errors import CodegenError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise CodegenError(
            f"{purpose} needs the {extra} extra; in the project's folder run: pip install '.[{extra}]'"
        )
