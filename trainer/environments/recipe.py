"""From an environment's name to the environment."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from types import ModuleType
from typing import Any

from codegen.errors import CodegenError, at, quoted
from codegen.extras import require_extra
from trainer.environments.base import Environment
from trainer.environments.pendulum import Pendulum
from trainer.environments.quadrotor import Aircraft, Quadrotor
from trainer.settings import ALGORITHMS, SETTINGS, Settings, checked

BUILT_IN: dict[str, type[Environment]] = {"pendulum": Pendulum, "quadrotor": Quadrotor}


@dataclass(frozen=True)
class Recipe:
    """`source` is a built-in name, a Gymnasium id, `module:factory`, or such a factory itself.

    A factory is a subclass of `Environment`, or a function that returns one Gymnasium environment.
    """

    source: str | Callable[..., object]
    aircraft: Aircraft | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.source, str) or callable(self.source)):
            raise CodegenError(
                f"a run makes many environments; give a name, a class or a function, not one {self.name}"
            )
        if self.aircraft and not issubclass(self.kind, Quadrotor):
            raise CodegenError(f"only a quadrotor has an airframe, and {self.name} is none")

    @property
    def name(self) -> str:
        source = self.source
        return source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)

    @property
    def kind(self) -> type[Environment]:
        factory = self._factory()
        return factory if isinstance(factory, type) and issubclass(factory, Environment) else Environment

    def is_called(self, name: str) -> bool:
        """A factory goes by its own name in Python, and by `module:factory` or a built-in name elsewhere."""
        if name == self.name or (factory := self._factory()) is None:
            return name == self.name
        own = Recipe(factory).name
        return name in (own, f"{factory.__module__}:{own}") or BUILT_IN.get(name) is factory

    def applicable(self, algorithm: str) -> list[str]:
        """The names of the settings that have an effect."""
        scopes = ("run", "network", *ALGORITHMS[algorithm], *self.kind.scopes)
        return [name for name, setting in SETTINGS.items() if setting.metadata["scope"] in scopes]

    def settings(self, chosen: Mapping[str, Any], *, recurrent: bool = False) -> Settings:
        """The defaults, under the environment's presets, under what the user chose.

        `recurrent` is for an actor that comes from a file, and so is not described by the settings.
        """
        chosen = {name: checked(name, value) for name, value in chosen.items()}
        hints = chosen | {"aircraft": self.aircraft, "recurrent": recurrent}
        settings = Settings(**self.kind.presets(hints) | chosen)
        for name in sorted(chosen.keys() - self.applicable(settings.algorithm)):
            scope = SETTINGS[name].metadata["scope"]
            raise CodegenError(
                f"{name} is a setting of {scope}, and this is {settings.algorithm} on {self.name}"
            )
        return settings

    def build(self, settings: Settings) -> Environment:
        factory: Any = self._factory()
        if self.kind is not Environment:
            built: Environment = factory(settings, self.aircraft) if self.aircraft else factory(settings)
            return built
        with at(self.name):
            purpose = f"an environment other than {' and '.join(BUILT_IN)}"
            require_extra("gymnasium", purpose, "gymnasium")
            from trainer.environments.gym import Gym, registered

            return Gym(settings, factory or registered(self.name), self.name)

    def _factory(self) -> Callable[..., object] | None:
        """None stands for an id in Gymnasium's registry."""
        if not isinstance(self.source, str):
            return self.source
        module, _, path = self.source.partition(":")
        if module.endswith(".py") or (path and "/" in module):
            raise CodegenError(
                "give a module and not a file: in the folder of mine.py, its class Task is mine:Task"
            )
        if not all(part.isidentifier() for part in f"{module}.{path}".split(".")):
            return BUILT_IN.get(self.source)
        imported = _imported(module)
        try:
            factory: object = reduce(getattr, path.split("."), imported)
        except AttributeError as error:
            raise CodegenError(f"cannot import {self.source}: {error}") from None
        if not callable(factory):
            raise CodegenError(f"{self.source} is not a function or a class")
        return factory


def _imported(module: str) -> ModuleType:
    if "" not in sys.path:
        sys.path.append("")  # the working folder, as for `python -m`
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and the traceback shows its line
        raise CodegenError(f"no module {quoted(module)} is installed, or lies in this folder") from None
