"""The C header, alone or split into a header and a source file."""

from collections import Counter
from collections.abc import Mapping

from codegen.errors import CodegenError
from codegen.lowering.ops import Op
from codegen.lowering.planner import TEST_BUFFER, numbered
from codegen.lowering.program import Program
from codegen.lowering.self_test import plan_self_test
from codegen.lowering.steps import labelled_leaves
from codegen.model import Policy
from codegen.model.actions import EachRotor, action_named
from codegen.model.airframe import CRAZYFLIE
from codegen.model.interface import action_string, observation_layout
from codegen.persist_code.rendering import UNSTAMPED, render

WEIGHTS_SYMBOL = f"policy_weights_{UNSTAMPED}"


def naming(name: str) -> dict[str, str]:
    return {"name": name, "NAME": name.upper()}


def description(policy: Policy) -> dict[str, object]:
    """What the comment on top of a generated file needs."""
    layout = observation_layout(policy)
    return {"policy": policy, "leaves": labelled_leaves(policy), "layout": layout, "action": _action(policy)}


def _action(policy: Policy) -> list[str]:
    """Lines that say what a quadrotor's actions ask for. Any other meaning is only the checkpoint's words."""
    try:
        action = action_named(action_string(policy))
    except CodegenError:
        return []
    lines = [f"From -1 to 1, they ask for {action.description}."]
    if isinstance(action, EachRotor):
        positions = (policy.airframe or CRAZYFLIE).rotor_positions[list(action.order)]
        places = (f"{_side(x, 'front', 'back')} {_side(y, 'left', 'right')}".strip() for x, y in positions)
        lines.append(f"The rotors are {', '.join(places)}.")
    return lines


def _side(metres: float, positive: str, negative: str) -> str:
    return "" if abs(metres) < 1e-6 else positive if metres > 0 else negative


def _functions(program: Program, name: str) -> dict[Op, str]:
    """The function of each call. Two share one only if each would get the same C and the same assembly."""
    alike = Counter(op.kernel for op in program.parts)
    functions: dict[Op, str] = {}
    taken: dict[str, tuple[str, str]] = {}
    for op in program.parts:
        values = {**naming(name), "program": program, "op": op, "functions": {op: name}}
        kernel = op.kernel, render("c/kernel_code", **values) if alike[op.kernel] > 1 else ""
        candidates = numbered(f"{name}_{op.kernel}")
        functions[op] = next(each for each in candidates if taken.setdefault(each, kernel) == kernel)
    return functions


def c_files(
    policy: Policy,
    program: Program,
    name: str,
    *,
    split: bool = False,
    facts: Mapping[str, str] | None = None,
    defines_weights: bool = True,
) -> dict[str, str]:
    """`facts` go into the comment on top."""
    values = {**naming(name), **description(policy), "program": program, "split": split, "facts": facts or {}}
    values |= {"self_test": plan_self_test(policy, program), "test_buffer": TEST_BUFFER}
    functions = _functions(program, name)
    kernels = list({function: op for op, function in functions.items()}.values())
    values |= {"defines_weights": defines_weights, "functions": functions, "kernels": kernels}
    files = {f"{name}.h": render("c/header.h", **values)}
    if split:
        files[f"{name}.c"] = render("c/source.c", **values)
    return files
