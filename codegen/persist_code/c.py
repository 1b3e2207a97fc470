"""The C header, alone or split into a header and a source file."""

from collections.abc import Mapping

from codegen.lowering.planner import TEST_BUFFER
from codegen.lowering.program import Program
from codegen.lowering.self_test import plan_self_test
from codegen.lowering.steps import labelled_leaves
from codegen.model import Policy
from codegen.model.interface import observation_layout
from codegen.persist_code.rendering import UNSTAMPED, render

WEIGHTS_SYMBOL = f"policy_weights_{UNSTAMPED}"


def naming(name: str) -> dict[str, str]:
    return {"name": name, "NAME": name.upper()}


def description(policy: Policy) -> dict[str, object]:
    """What the comment on top of a generated file needs."""
    return {"policy": policy, "leaves": labelled_leaves(policy), "layout": observation_layout(policy)}


def c_files(
    policy: Policy,
    program: Program,
    name: str,
    *,
    split: bool = False,
    facts: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """`facts` go into the comment on top."""
    values = {**naming(name), **description(policy), "program": program, "split": split, "facts": facts or {}}
    values |= {"self_test": plan_self_test(policy, program), "test_buffer": TEST_BUFFER}
    files = {f"{name}.h": render("c/header.h", **values)}
    if split:
        files[f"{name}.c"] = render("c/source.c", **values)
    return files
