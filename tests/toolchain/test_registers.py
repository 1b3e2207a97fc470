"""Builds that reserve a register, and builds that insist on the tuned kernels."""

import re

import pytest

from codegen import CodegenError
from codegen.model import Policy
from codegen.targets import TARGETS
from tests.support.builds import CORE, CORE_COMPILERS, STRICT, sources
from tests.support.policies import Seeded

POLICY = Policy(Seeded().chain(4, (8, "TANH")))
MAIN = """#include "policy.h"
int step(policy_state *state, const float *in, float *out) { return (int)policy_step(state, in, out); }
"""


@pytest.fixture
def build(tmp_path):
    def assembly(compiler, flags, tuned_for=CORE):
        if compiler not in CORE_COMPILERS:
            pytest.skip(f"needs {compiler}")
        for name, text in {**sources(POLICY, tuned_for), "main.c": MAIN}.items():
            (tmp_path / name).write_text(text)
        for output in ("-c", "-S"):
            CORE_COMPILERS[compiler].run(["-Os", *STRICT, *flags.split(), output, "main.c"], tmp_path)
        return (tmp_path / "main.s").read_text()

    return assembly


@pytest.mark.parametrize(
    ("compiler", "flags", "register"),
    [
        ("gcc", "-fpic -msingle-pic-base", "r9"),
        ("gcc", "-fpie -msingle-pic-base -mpic-register=r10", "r10"),
        ("gcc", "-ffixed-r9 -DPOLICY_PORTABLE", "r9"),
        ("clang", "-frwpi", "r9"),
    ],
)
def test_a_reserved_register_is_never_written(build, compiler, flags, register):
    written = rf"^\s*(ldm\S*\s.*\b{register}\b.*\}}|\w+\s+{register},)"
    assert re.search(written, build(compiler, ""), re.MULTILINE)
    assert not re.search(written, build(compiler, flags), re.MULTILINE)


@pytest.mark.parametrize(("compiler", "register"), [("gcc", 9), ("gcc", 10), ("gcc", 5), ("clang", 9)])
def test_a_register_that_is_reserved_unannounced_stops_the_build(build, compiler, register):
    with pytest.raises(CodegenError, match=r"reserves a register.*POLICY_PORTABLE"):
        build(compiler, f"-ffixed-r{register} -fomit-frame-pointer")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["", "-O0", "-O2 -fno-omit-frame-pointer -fstack-protector-all"])
def test_a_usual_build_has_the_tuned_kernels(build, compiler, flags):
    assert "smmlar" in build(compiler, f"{flags} -DPOLICY_REQUIRE_TUNED")


@pytest.mark.parametrize(
    "flags", ["-mfloat-abi=soft", "-fpic", "-DPOLICY_PORTABLE", "-U__GNUC__ -D__GNUC__=7"]
)
def test_a_build_can_insist_on_the_tuned_kernels(build, flags):
    with pytest.raises(CodegenError, match="The tuned kernels need"):
        build("gcc", f"{flags} -DPOLICY_REQUIRE_TUNED")


def test_insisting_also_catches_a_header_for_another_target(build):
    with pytest.raises(CodegenError, match="has no tuned kernels"):
        build("gcc", "-DPOLICY_REQUIRE_TUNED", TARGETS["host"])
