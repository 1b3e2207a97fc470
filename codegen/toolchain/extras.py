from importlib.util import find_spec

from codegen.errors import CodegenError


def require_verify_extra(purpose: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise CodegenError(
            f"{purpose} needs the verify extra; in the project's folder run: pip install '.[verify]'"
        )
