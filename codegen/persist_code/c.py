"""The C header, alone or split into a header and a source file."""

from codegen.lowering.planner import TEST_BUFFER
from codegen.lowering.program import Program
from codegen.lowering.self_test import plan_self_test
from codegen.lowering.steps import labelled_leaves
from codegen.model import Policy
from codegen.model.observation import observation_layout
from codegen.persist_code.rendering import render


def naming(name: str) -> dict[str, str]:
    return {"name": name, "NAME": name.upper()}


def description(policy: Policy) -> dict[str, object]:
    """What the comment on top of a generated file needs."""
    return {"policy": policy, "leaves": labelled_leaves(policy), "layout": observation_layout(policy)}


def c_files(policy: Policy, program: Program, name: str, *, split: bool = False) -> dict[str, str]:
    values = {**naming(name), **description(policy), "program": program, "split": split}
    values |= {"self_test": plan_self_test(policy, program), "test_buffer": TEST_BUFFER}
    files = {f"{name}.h": render("c/header.h", **values)}
    if split:
        files[f"{name}.c"] = render("c/source.c", **values)
    return files
