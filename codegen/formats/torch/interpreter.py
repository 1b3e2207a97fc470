"""Follows TorchScript's text as data. Python only parses it: none of it is compiled, imported or run."""

import ast
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from codegen import limits
from codegen.errors import CodegenError, quoted
from codegen.formats.pickles import StandIn
from codegen.formats.torch.archive import QUANTISED, TO_ONNX, Archive, is_tensor
from codegen.formats.torch.operators import Operators, is_in_place
from codegen.formats.tracing.tape import ShapeError, Tensor, constant, is_traced, known
from codegen.formats.tracing.tracer import Tracer

Scope = dict[str, Any]

_NUMBERS = {"inf": math.inf, "nan": math.nan}
_NOISE = CodegenError("it uses random noise other than by adding it")
_CASTS: dict[str, Callable[[Any], Any]] = {"int": int, "float": float, "bool": bool}
_LISTS = ("restore_type_tag", "build_intlist", "build_tensorlist", "build_doublelist", "build_boollist")
_WRONG_TYPES = (TypeError, AttributeError, ArithmeticError, AssertionError, RecursionError)


class Script:
    """The file: its module, its code and its tensors. All attempts to follow it share one budget."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.module, self.constants = archive.unpickled("data"), archive.unpickled("constants")
        self.tensors: dict[StandIn, Tensor] = {}
        self.remembered: list[StandIn] = []  # the tensors that forward() was seen to change
        self._steps = self._values = self._code_bytes = 0
        self._parsed = cache(self._parse)

    def spend(self, values: int = 0) -> None:
        self._steps, self._values = self._steps + 1, self._values + values
        limits.require(self._steps, limits.SCRIPT_STEPS, "steps of TorchScript")
        limits.require(self._values, limits.GRAPH_VALUES, "values in the graph's tensors")

    def tensor(self, stored: StandIn, pickle: str) -> Tensor:
        if stored not in self.tensors:
            self.tensors[stored] = np.array(self.archive.tensor(stored, pickle))
            self.tensors[stored].flags.writeable = False
        return self.tensors[stored]

    def definition(self, module: str, name: str) -> Any:
        if "quantized" in module.split("."):
            raise CodegenError(QUANTISED)
        if name not in (definitions := self._parsed(module)):
            raise CodegenError(f"its code lacks {quoted(name)}; the file is damaged")
        return definitions[name]

    def members(self, instance: StandIn) -> dict[str, Any]:
        """The methods of its class, and the constants."""
        return _named(self.definition(instance.module, instance.name).body)

    def _parse(self, module: str) -> dict[str, Any]:
        text = self.archive.read(f"code/{module.replace('.', '/')}.py")
        self._code_bytes += len(text)
        limits.require(self._code_bytes, limits.SCRIPT_BYTES, "bytes of TorchScript")
        try:
            with warnings.catch_warnings(action="ignore"):
                return _named(ast.parse(text).body)
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise CodegenError(f"the code of {quoted(module)} is damaged; save the model again") from None


class Path(NamedTuple):
    """A dotted name, such as torch.relu."""

    name: str


class Method(NamedTuple):
    instance: StandIn
    definition: ast.FunctionDef


@dataclass
class Remembers(Exception):
    """A stored tensor is written to, so it is state, and the run must start again."""

    stored: StandIn


class Interpreter:
    """A refusal stands in for an operator's result, and only counts if the action depends on it."""

    def __init__(self, script: Script, tracer: Tracer) -> None:
        self._script, self._tracer, self._operators, self._depth = script, tracer, Operators(tracer), 0
        self.sampled = False
        self._failed_writes: list[CodegenError] = []  # a later write may reveal more state
        self.states = {stored: _state(tracer, script.tensors[stored]) for stored in script.remembered}
        self.buffers = {stored: state.copy() for stored, state in self.states.items()}

    def forward(self, inputs: Sequence[Tensor]) -> Any:
        try:
            result = self._call(
                self._attribute(self._script.module, "forward"), [x.copy() for x in inputs], {}
            )
        except (*_WRONG_TYPES, ValueError, LookupError) as error:
            raise CodegenError(f"its code is damaged, or is not supported ({quoted(str(error))})") from None
        if self._failed_writes:
            raise self._failed_writes[0]
        return result

    def _run(self, function: ast.FunctionDef, arguments: list[Any], keywords: Scope) -> Any:
        names = [argument.arg for argument in function.args.args]
        defaults = zip(names[::-1], function.args.defaults[::-1], strict=False)
        scope = {name: self._value(default, {}) for name, default in defaults}
        scope |= dict(zip(names, arguments, strict=False)) | keywords
        if missing := [name for name in names if name not in scope]:
            raise CodegenError(
                f"it also takes {quoted(missing[0])}, whose size a scripted file does not hold; {TO_ONNX}"
            )
        self._depth += 1
        limits.require(self._depth, limits.NESTING, "levels of nesting")
        self._block(function.body, scope)
        self._depth -= 1
        return scope.get("return")

    def _block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            self._script.spend()
            match statement:
                case (
                    ast.Assign(targets=[target], value=value)
                    | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    self._assign(target, self._value(value, scope), scope)
                case ast.Expr(value=value):
                    self._value(value, scope)
                case ast.If(test=test, body=body, orelse=otherwise):
                    self._block(body if _known(self._value(test, scope)) else otherwise, scope)
                case ast.For(
                    target=target, iter=ast.Call(func=ast.Name(id="range"), args=[count]), body=body
                ):
                    for index in range(_known(self._value(count, scope))):
                        self._assign(target, index, scope)
                        self._block(body, scope)
                case ast.With(body=body):  # no_grad, which changes no value
                    self._block(body, scope)
                case ast.Return(value=ast.expr() as value):  # TorchScript only returns at a function's end
                    scope["return"] = self._value(value, scope)
                case ast.Pass() | ast.AnnAssign():
                    pass
                case _:
                    raise CodegenError(f"its code uses {type(statement).__name__}, which is not supported")

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(id=name):
                scope[name] = value
            case ast.Tuple(elts=parts):
                values = [value] * len(parts) if isinstance(value, CodegenError) else value
                if len(values) != len(parts):
                    raise ShapeError(f"{len(values)} pieces are given, where {len(parts)} are needed")
                for part, each in zip(parts, values, strict=True):
                    self._assign(part, each, scope)
            case ast.Attribute(value=owner, attr=name):
                stored = self._value(owner, scope).state[name]
                if not is_tensor(stored):
                    raise CodegenError(f"it changes {quoted(name)}, and only a tensor may hold state")
                if stored not in self.buffers:
                    self._script.tensor(stored, "data")
                    raise Remembers(stored)
                self.buffers[stored] = value
            case _:
                raise CodegenError(f"its code assigns to a {type(target).__name__}, which is not supported")

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        self._script.spend()
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return scope[name] if name in scope else _NUMBERS.get(name, Path(name))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._operate("neg", [self._value(operand, scope)], {})
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return [self._value(part, scope) for part in parts]
            case ast.Dict(keys=keys, values=values):
                pairs = zip(keys, values, strict=True)
                return {
                    _text(self._value(key, scope)): self._value(each, scope) for key, each in pairs if key
                }
            case ast.Subscript(value=owner, slice=index):
                return _known(self._value(owner, scope))[_known(self._value(index, scope))]
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self._value(owner, scope), name)
            case ast.Call(func=ast.Name(id="annotate" | "unchecked_cast"), args=[_, value]):
                return self._value(value, scope)
            case ast.Call(func=ast.Name(id="uninitialized")):
                return None
            case ast.Call(func=function, args=arguments, keywords=keywords):
                named = {str(each.arg): self._value(each.value, scope) for each in keywords}
                return self._call(
                    self._value(function, scope), [self._value(a, scope) for a in arguments], named
                )
        raise CodegenError(f"its code uses {type(node).__name__}, which is not supported")

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Path):
            if owner.name == "CONSTANTS":
                return self._stored(self._script.constants[int(name[1:])], "constants")
            limits.require(len(owner.name), limits.NAME_LENGTH, "characters in a name")
            return Path(f"{owner.name}.{name}")
        members = self._script.members(_known(owner))
        if name in (owner.state or {}):
            return self._stored(owner.state[name], "data")
        if name not in members:
            raise CodegenError(f"its {quoted(owner.name)} has no {quoted(name)}")
        member = members[name]
        return Method(owner, member) if isinstance(member, ast.FunctionDef) else self._value(member, {})

    def _stored(self, value: Any, pickle: str) -> Any:
        self._script.spend()
        if is_tensor(value):
            return self.buffers[value] if value in self.buffers else self._script.tensor(value, pickle)
        value = untagged(value)
        if isinstance(value, dict):
            return {key: self._stored(each, pickle) for key, each in value.items()}
        return [self._stored(each, pickle) for each in value] if isinstance(value, list | tuple) else value

    def _call(self, function: Any, arguments: list[Any], keywords: Scope) -> Any:
        if isinstance(function, Method):
            return self._run(function.definition, [function.instance, *arguments], keywords)
        module, _, name = function.name.rpartition(".")
        if name == "getattr":
            return self._attribute(*arguments)
        if name in _CASTS and not module:
            return _CASTS[name](_known(arguments[0]))
        if name == "RaiseException":
            raise ShapeError(f"it raises {quoted(_text(arguments[0]))}")
        if name == "__new__" and module.endswith(".no_grad"):
            return Path("no_grad")
        if name in ("warn", "_log_api_usage_once") or module == "no_grad":
            return None
        if module.startswith("__torch__"):
            return self._run(self._script.definition(module, name), arguments, keywords)
        return self._operate(name, arguments, keywords)

    def _operate(self, name: str, arguments: list[Any], keywords: Scope) -> Any:
        writes = is_in_place(name) or name == "append" or name.startswith("_set") or "out" in keywords
        if writes:
            self._look_for_state(arguments[0])
        if (quiet := self._without_noise(name, arguments)) is not None:
            return quiet
        flat = [item for each in arguments for item in (each if isinstance(each, list) else [each])]
        self._script.spend(len(flat) + sum(item.size for item in flat if isinstance(item, np.ndarray)))
        try:
            if refusal := next((item for item in flat if isinstance(item, CodegenError)), None):
                raise refusal
            with self._tracer.at(f"the operator {quoted(name)}"):
                return self._operators(name, *arguments, **keywords)
        except CodegenError as refusal:
            if writes:
                self._failed_writes.append(refusal)
            return refusal

    def _without_noise(self, name: str, arguments: list[Any]) -> Any:
        """Gaussian noise is 0, whatever scales it. None if this operator meets no noise."""
        others = [each for each in arguments[:2] if each is not _NOISE]
        meets_noise = len(others) < len(arguments[:2])
        if name == "broadcast_tensors":  # of a mean and its spread, which broadcast where they meet anyway
            return arguments[0]
        mean = {"normal": arguments[:1], "normal_": arguments[1:2], "randn": [], "randn_like": []}.get(name)
        if mean is not None and not any(np.any(each) for each in mean):
            return _NOISE
        if name == "normal" or (meets_noise and name == "add" and others):
            self.sampled = True
            return others[0]
        return _NOISE if meets_noise and name in ("mul", "to", "detach") else None

    def _look_for_state(self, written: Any) -> None:
        for stored, tensor in self._script.tensors.items():
            if isinstance(written, np.ndarray) and np.may_share_memory(written, tensor):
                raise Remembers(stored)


def untagged(value: Any) -> Any:
    """TorchScript wraps a list or a dict in a call that states its type."""
    return value.arguments[0] if isinstance(value, StandIn) and value.name in _LISTS else value


def _state(tracer: Tracer, initial: Tensor) -> Tensor:
    if initial.dtype.kind != "f":
        raise CodegenError("it changes a tensor that holds no floats, such as a counter")
    return tracer.input(initial.shape, initial)


def _known(value: Any) -> Any:
    """A value that decides what happens next."""
    if is_traced(known(value)):
        raise CodegenError("its code branches on the observation, which is not supported")
    return constant(value).item() if isinstance(value, np.ndarray) else value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "an error"


def _named(statements: Sequence[ast.stmt]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for statement in statements:
        match statement:
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                named[name] = statement
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                named[name] = value
    return named
