"""Turns a learned control policy into one fast, verified, dependency-free C or C++ header."""

from importlib import import_module
from typing import TYPE_CHECKING

from codegen.errors import CodegenError

if TYPE_CHECKING:
    from codegen.exporting import export
    from codegen.formats import load, save
    from codegen.model import Policy
    from codegen.persist_code import save_code, save_code_split

__all__ = ["CodegenError", "Policy", "export", "load", "save", "save_code", "save_code_split"]

# Imported on first use, so that the command can limit NumPy's threads before they start.
_HOMES = {
    "Policy": "model",
    "export": "exporting",
    "load": "formats",
    "save": "formats",
    "save_code": "persist_code",
    "save_code_split": "persist_code",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'codegen' has no attribute {name!r}")
    return getattr(import_module(f"codegen.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
