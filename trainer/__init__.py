"""A small NumPy trainer whose checkpoints codegen exports."""

from importlib import import_module
from typing import TYPE_CHECKING

from trainer.settings import Settings

if TYPE_CHECKING:
    from trainer.runs.sweeps import sweep
    from trainer.runs.training import train

__all__ = ["Settings", "sweep", "train"]

# Imported on first use, so that `codegen --help` does not wait for NumPy.
_HOMES = {"sweep": "runs.sweeps", "train": "runs.training"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'trainer' has no attribute {name!r}")
    return getattr(import_module(f"trainer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
