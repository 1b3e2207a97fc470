"""Every precision on every core: the compiled code, tuned and plain, against its NumPy twin."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.lowering import lower
from codegen.lowering.fixed import FixedKernels
from codegen.lowering.planner import assemble
from codegen.lowering.products import BYTES, LONG_PAIRS, OVERLAPPING_BYTES, PAIRS, SHIFTED_PAIRS, WORDS
from codegen.lowering.steps import flattened
from codegen.lowering.tiling import TUNINGS
from codegen.model import Dense, Policy
from codegen.model.containers import widest
from codegen.model.probes import probes
from codegen.persist_code.c import c_files
from codegen.persist_code.rendering import render
from codegen.targets import TARGETS, Family
from codegen.toolchain.bench import count_cycles
from codegen.toolchain.compilers import zig
from codegen.toolchain.runner import Status
from tests.support.builds import (
    CC,
    CORE,
    CORE_CC,
    CORE_COMPILERS,
    FIRMWARE,
    HOST,
    HOST_COMPILERS,
    SANITISED,
    STRICT,
    failures,
    running,
    sources,
    suited,
)
from tests.support.policies import Seeded, raptor, shapes, with_every_layer, with_imported_layers

CORES = [target for target in TARGETS.values() if target.core]
PRODUCTS = [WORDS, LONG_PAIRS, PAIRS, BYTES, OVERLAPPING_BYTES]
PLAIN_PRODUCTS = [WORDS, SHIFTED_PAIRS, PAIRS, BYTES]


def built_with(policy, product, tuning):
    program = assemble(flattened(policy), FixedKernels(product=product), tuning)
    return program, c_files(policy, program, "policy")


def assert_same_bits(policy, program, files, on, flags, compiler=None):
    observations = probes(policy, 2)
    with running(policy, on, compiler=compiler, flags=[*flags, "-ffp-contract=off"], files=files) as runner:
        assert np.array_equal(runner.run(observations), program.run(observations))


@pytest.mark.parametrize(
    ("target", "product"),
    [
        (target, product)
        for target in TARGETS.values()
        for product in (PRODUCTS if target.family.has_assembly else PLAIN_PRODUCTS)
        if target.name != "cortex-m3" or product is WORDS  # its C is the same as that for rv32imc
    ],
    ids=lambda value: value.name,
)
def test_tuned_and_plain_kernels_give_the_twins_bits(target, product):
    policy = with_every_layer()
    program, files = built_with(policy, product, TUNINGS[1]._replace(family=target.family))
    if target is HOST:
        assert_same_bits(policy, program, files, HOST, ["-std=c99", *STRICT, *SANITISED], CC)
        return
    assert_same_bits(policy, program, files, target, ["-std=c99", "-Os", *STRICT])
    if target.name in ("cortex-m4f", "cortex-m0plus"):
        assert_same_bits(policy, program, files, target, ["-O2", "-DPOLICY_PORTABLE", *STRICT])


@pytest.mark.parametrize(
    ("product", "kernels"),
    [
        (WORDS, ["fast_tanh_512x4", "tanh_256x4_at"]),
        (PAIRS, ["fast_tanh_256x1", "relu_unshifted_narrowing", "dropping", "halves"]),
    ],
    ids=["words", "pairs"],
)
def test_the_shortcuts_of_a_policy_without_gates_give_the_twins_bits(product, kernels):
    """Its first layer crosses an odd number of columns in turns, and its second fills the FPU with inputs."""
    layers = (
        (32 * product.inputs_per_word, "FAST_TANH"),
        (48, "TANH"),
        (7, "RELU"),
        (9, "RELU"),
        (3, "IDENTITY"),
    )
    policy = Policy(Seeded().chain(73, *layers))
    program = assemble(flattened(policy), FixedKernels(product=product, slack=80), TUNINGS[0])
    files = c_files(policy, program, "policy")
    assert not [name for name in kernels if name not in files["policy.h"]]
    assert program.matrices[0].tiling[0].schedule.ending and program.matrices[1].stacked
    assert_same_bits(policy, program, files, CORE, ["-Os", *STRICT])
    assert_same_bits(policy, program, files, HOST, [*STRICT, *SANITISED], CC)


@settings(max_examples=16)
@given(
    shapes(),
    st.sampled_from(PRODUCTS),
    st.sampled_from(TUNINGS),
    st.sampled_from([Family.DSP, Family.DUAL_ISSUE]),
)
def test_any_shape_of_tile_gives_the_twins_bits(policy, product, tuning, family):
    assert_same_bits(policy, *built_with(policy, product, tuning._replace(family=family)), CORE, ["-Os"])


@settings(max_examples=8)
@given(shapes(), st.sampled_from(PLAIN_PRODUCTS), st.sampled_from(["-O0", "-Os", "-O3 -ffixed-r9"]))
def test_a_cortex_m0_gives_the_twins_bits_at_any_shape(policy, product, flags):
    target = TARGETS["cortex-m0plus"]
    built = built_with(policy, product, TUNINGS[-1]._replace(family=target.family))
    assert_same_bits(policy, *built, target, flags.split())


@pytest.mark.parametrize("target", CORES, ids=lambda target: target.name)
def test_zig_builds_the_imported_layers_for_each_core(tmp_path, target):
    policy = with_imported_layers()
    _, files = built_with(policy, PAIRS, TUNINGS[-1]._replace(family=target.family))
    if target.name not in ("cortex-m0plus", "cortex-m4f", "rv32imc"):
        # To link for a new core, Zig first spends seconds on its runtime.
        (tmp_path / "policy.h").write_text(files["policy.h"])
        (tmp_path / "main.c").write_text(render("harness/core.c", checks=True))
        zig(target).run(["-Os", *STRICT, "-ffreestanding", "-c", tmp_path / "main.c"], tmp_path)
        return
    with running(policy, target, compiler=zig(target), flags=["-Os", *STRICT], files=files) as core:
        assert not failures(policy, core, "int16")


@pytest.mark.parametrize(("precision", "allowed"), [("int16", 2e-3), ("int8", 0.1)])
@pytest.mark.parametrize("firmware", ["px4", "betaflight-Ofast"])
def test_raptor_replays_under_firmware_flags(precision, allowed, firmware):
    policy, flags = raptor(), FIRMWARE[firmware].split()
    files = sources(policy, precision=precision)
    with running(
        policy, compiler=CORE_CC, flags=suited(flags, next(iter(CORE_COMPILERS))), files=files
    ) as core:
        assert np.abs(core.run(policy.example.observations) - policy.example.actions).max() < allowed
        assert core.self_test() is Status.OK


@pytest.mark.parametrize("precision", ["int16", "int8"])
def test_the_self_test_still_catches_a_broken_kernel(precision):
    policy = raptor()
    header, edits = re.subn(r"multiplier <<= left;", "", sources(policy, precision=precision)["policy.h"])
    with running(policy, HOST, files={"policy.h": header}) as runner:
        assert edits and runner.self_test() is Status.SELF_TEST_FAILED


@settings(max_examples=6)
@given(shapes(), st.sampled_from([("int16", 2), ("int8", 1)]))
def test_narrow_code_keeps_within_flash_ram_and_stack(policy, choice):
    precision, weight_bytes = choice
    program = lower(policy, CORE, precision, 1).program
    with running(policy, files=c_files(policy, program, "policy"), checks=False) as core:
        core.reset()
        assert len({count_cycles(core, CORE.core, x).core for x in probes(policy, 1)[0, 2::3]}) == 1
        rows = sum(leaf.output_size for leaf, _ in policy.network.leaves()) * (precision == "int8")
        assert core.flash_bytes <= 1.2 * weight_bytes * policy.parameter_count + 4096 + 3 * rows
        assert core.ram_bytes <= 512 + 32 * widest(policy.network) and core.stack_bytes <= 256


def test_the_hosts_kernels_vectorise(tmp_path):
    (tmp_path / "policy.h").write_text(
        sources(Policy(Seeded().chain(32, (48, "RELU"), (48, "ELU"), (48, "TANH"))), HOST)["policy.h"]
    )
    main = '#include "policy.h"\nint f(policy_state *s, float *x) { return policy_step(s, x, x); }\n'
    (tmp_path / "main.c").write_text(main)
    for compiler in HOST_COMPILERS.values():
        compiler.run(["-O2", "-S", tmp_path / "main.c", "-o", tmp_path / "main.s"])
        assembly = (tmp_path / "main.s").read_text()
        assert re.search(r"(mul|fmadd\d+)ps|fm(ul|la)\S*\s+v\d", assembly)
        assert not re.search(r"(mul|fmadd\d+)ss", assembly)


def test_a_large_layer_on_the_host_is_right_in_its_taller_tiles():
    policy = Policy(Seeded().chain(130, (133, "RELU"), (3, "IDENTITY")))
    assert lower(policy, HOST, "float32").program.ops[1].tiling[0].rows == 32
    with running(policy, HOST, HOST) as runner:
        assert not failures(policy, runner)


@pytest.mark.parametrize("product", [PAIRS, SHIFTED_PAIRS, BYTES], ids=lambda product: product.name)
def test_long_rows_on_the_host_give_the_twins_bits_on_their_worst_inputs(product):
    weights = np.vstack([np.ones(1100), -np.ones(1100), Seeded().values(15, 1100)]) / 1100
    policy = Policy(Dense(weights, np.zeros(17), "ELU"))
    program, files = built_with(policy, product, TUNINGS[-1]._replace(family=HOST.family))
    # The last row of these is the largest of its scale.
    observations = np.linspace([1, -1], [1.9999, -1.9999], 257, dtype="f")[..., None].repeat(1100, axis=2)
    expected, compilers = program.run(observations), list(HOST_COMPILERS.values())
    for compiler, flag in [(CC, "-DPOLICY_PORTABLE"), (CC, "-march=native"), (compilers[-1], "-xc++")]:
        with running(policy, HOST, compiler=compiler, flags=["-O2", flag, *STRICT], files=files) as runner:
            assert np.array_equal(runner.run(observations), expected)
