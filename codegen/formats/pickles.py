"""Reads pickles as plain data. Nothing is imported and nothing is called: objects become stand-ins."""

import pickletools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from codegen import limits
from codegen.errors import CodegenError, quoted

SIGNATURE = b"\x80"

_SPACES = "Box Discrete MultiDiscrete MultiBinary Dict"
_ALLOWED = {
    "collections": "OrderedDict",
    "numpy": "dtype ndarray",
    "numpy.core": "_reconstruct scalar _frombuffer",
    "numpy._core": "_reconstruct scalar _frombuffer",
    "numpy.random": "__generator_ctor __bit_generator_ctor __randomstate_ctor __pyx_unpickle_SeedSequence"
    " SeedSequence PCG64 MT19937",
    "torch": "FloatStorage DoubleStorage HalfStorage LongStorage BoolStorage",
    "torch._utils": "_rebuild_tensor_v2",
    "gym.spaces": _SPACES,
    "gymnasium.spaces": _SPACES,
    "gym.utils": "RandomNumberGenerator._generator_ctor",
    "stable_baselines3.common": "VecNormalize RunningMeanStd ActorCriticPolicy MultiInputActorCriticPolicy",
    "stable_baselines3.sac": "SACPolicy MultiInputPolicy",
    "stable_baselines3.td3": "TD3Policy MultiInputPolicy",
    "stable_baselines3.dqn": "DQNPolicy MultiInputPolicy",
    "sb3_contrib.crossq": "CrossQPolicy",
    "sb3_contrib.common": "RecurrentActorCriticPolicy RecurrentMultiInputActorCriticPolicy",
    "sb3_contrib.tqc": "TQCPolicy MultiInputPolicy",
}
_LITERALS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_VALUES = {
    *("BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BYTEARRAY8"),
    *("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINBYTES", "BINBYTES", "BINBYTES8"),
}


@dataclass(eq=False, repr=False)
class StandIn:
    """A class or function by its name or, with `arguments`, what calling it would have given."""

    name: str
    arguments: tuple[Any, ...] = ()
    state: Any = None
    items: dict[str | int, Any] = field(default_factory=dict)
    module: str = ""

    def field(self, name: str) -> Any:
        if not isinstance(self.state, dict) or name not in self.state:
            raise CodegenError(f"its {self.name} has no {name}")
        return self.state[name]


def is_a(value: object, name: str) -> TypeGuard[StandIn]:
    return isinstance(value, StandIn) and value.name == name


def mapping(value: Any) -> dict[str | int, Any]:
    """A dict, or the stand-in for an OrderedDict."""
    return dict(value.items if isinstance(value, StandIn) else value)


@contextmanager
def damage_refused() -> Iterator[None]:
    """For code that takes apart what a pickle should hold."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise CodegenError(
            f"this pickle is cut short or damaged; copy it again ({quoted(str(error))})"
        ) from None


def load(content: bytes, *, any_class: bool = False) -> Any:
    """`any_class` is for training checkpoints, which hold all manner of objects beside the weights."""
    machine = _Machine(any_class)
    with damage_refused():
        for count, (operation, argument, _) in enumerate(pickletools.genops(content)):
            limits.require(count, limits.PICKLE_OPERATIONS, "steps of a pickle")
            machine.step(operation.name, argument)
        return machine.stack.pop()


def array(value: Any) -> NDArray[Any]:
    """A Python number, or the stand-in for a NumPy array or scalar."""
    if isinstance(value, int | float):
        return np.array(value)
    with damage_refused():
        shape, order = (), "C"
        if value.name == "scalar":
            dtype, data = value.arguments
        elif value.name == "_frombuffer":
            data, dtype, shape, order = value.arguments
        else:
            _, shape, dtype, fortran, data = value.state
            order = "F" if fortran else "C"
        code, byte_order = dtype.arguments[0], dtype.state[1]
        if code not in {kind + size for kind in "fiu" for size in "1248"} or byte_order not in (
            "<",
            ">",
            "|",
        ):
            raise CodegenError("it holds an array of something other than numbers")
        return np.frombuffer(data, byte_order + code).reshape(shape, order="F" if order == "F" else "C")


class _Machine:
    """Python's unpickler would hash keys and size its memo as the file says, which can take for ever."""

    def __init__(self, any_class: bool) -> None:
        self.any_class = any_class
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def step(self, operation: str, argument: Any) -> None:
        stack = self.stack
        match operation:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER" | "BINPERSID":
                pass  # PyTorch's persistent id, a tuple, stands for its storage
            case "MARK":
                self.marks.append(len(stack))
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "EMPTY_LIST" | "EMPTY_SET" | "EMPTY_DICT":
                stack.append({} if operation == "EMPTY_DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(self._take(int(operation[5:] or 0)))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._take(1 if operation == "APPEND" else 0)
                if not isinstance(stack[-1], StandIn):
                    stack[-1].extend(values)
            case "SETITEM" | "SETITEMS":
                values = self._take(2 if operation == "SETITEM" else 0)
                target = stack[-1].items if isinstance(stack[-1], StandIn) else stack[-1]
                pairs = zip(values[::2], values[1::2], strict=True)
                target.update((key, value) for key, value in pairs if _is_plain_key(key))
            case "GLOBAL" | "STACK_GLOBAL":
                module, name = argument.split(" ", 1) if argument else self._take(2)
                stack.append(_named(module, name, self.any_class))
            case "REDUCE" | "NEWOBJ":
                callee, arguments = self._take(2)
                stack.append(StandIn(callee.name, arguments, module=callee.module))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _ if operation in _VALUES or operation in _LITERALS:
                stack.append(_LITERALS.get(operation, argument))
            case _:
                raise CodegenError(f"this pickle uses {operation}, which the libraries' own files do not")

    def _take(self, count: int) -> tuple[Any, ...]:
        """So many values off the stack or, for 0, all since the last mark."""
        start = len(self.stack) - count if count else self.marks.pop()
        values = tuple(self.stack[start:])
        del self.stack[start:]
        return values


def _is_plain_key(key: object) -> bool:
    """No other key names anything that is read, and hashing one could take for ever."""
    return isinstance(key, str) or (isinstance(key, int) and abs(key) < 2**31)


def _named(module: str, name: str, any_class: bool) -> StandIn:
    package = ".".join(module.split(".")[:2])
    if not (any_class and isinstance(name, str)) and name not in _ALLOWED.get(package, "").split():
        raise CodegenError(f"it refers to {quoted('.'.join([module, name]))}, which is not on the allow-list")
    return StandIn(name, module=module)
