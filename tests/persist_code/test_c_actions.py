"""The generated C is compiled, run, and compared."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings

import codegen
from codegen.lowering import lower
from codegen.lowering.fixed import FixedKernels
from codegen.lowering.planner import assemble
from codegen.lowering.real import RealKernels
from codegen.lowering.steps import flattened
from codegen.lowering.tiling import TUNINGS
from codegen.model import Dense, Policy, Sequential, Standardize
from codegen.model.probes import probes
from codegen.persist_code.c import c_files
from codegen.toolchain.compilers import find_compiler
from codegen.toolchain.runner import Status
from tests.support.builds import (
    CORE,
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
from tests.support.policies import (
    WRITTEN_BY_RLTOOLS,
    Seeded,
    policies,
    raptor,
    with_every_layer,
    with_imported_layers,
)
from tests.support.savings import remembered

LEVELS = ["-O0", "-O1", "-O2", "-O3", "-Os", "-Ofast -flto"]
BUILDS = {level: f"-std=c99 {level} {' '.join(STRICT)}" for level in LEVELS} | FIRMWARE


@cache
def both_families(tuning=TUNINGS[0], make=with_every_layer):
    """Headers for one policy with every integer kernel, and with every float kernel."""
    policy, headers = make(), []
    for family in (FixedKernels(), RealKernels()):
        program = assemble(flattened(policy), family, tuning)
        headers.append((policy, c_files(policy, program, "policy")))
    return headers


@pytest.mark.parametrize(
    ("on", "tuned_for"), [(CORE, CORE), (HOST, CORE), (HOST, HOST)], ids=["core", "portable", "host"]
)
def test_raptor_replays_its_500_steps(on, tuned_for):
    policy = raptor()
    with running(policy, on, tuned_for) as runner:
        assert np.abs(runner.run(policy.example.observations) - policy.example.actions).max() < 1e-5
    assert policy.example.actions.shape == (500, 2, 4)


@pytest.mark.parametrize("on", [CORE, HOST], ids=["core", "host"])
@pytest.mark.parametrize("path", WRITTEN_BY_RLTOOLS, ids=lambda path: path.stem)
def test_each_checkpoint_gives_the_actions_that_rltools_gave(path, on):
    policy = codegen.load(path)
    with running(policy, on, on) as runner:
        assert np.abs(runner.run(policy.example.observations) - policy.example.actions).max() < 2e-6
        assert not failures(policy, runner)


@settings(max_examples=20)
@given(policies())
def test_any_architecture_on_the_core(policy):
    program, observations = lower(policy, CORE, "float32").program, probes(policy, 3)
    with running(policy) as runner:
        assert not failures(policy, runner)
        if program.uses_integers and all(
            op.has_assembly and op.template != "layer_norm" for op in program.ops
        ):
            assert np.array_equal(runner.run(observations), program.run(observations))


@settings(max_examples=8)
@given(policies())
def test_any_architecture_in_plain_c(policy):
    compiler = next(iter(HOST_COMPILERS.values()))
    flags = ["-std=c99", *STRICT, *SANITISED]
    for tuned_for in (CORE, HOST):
        with running(policy, HOST, tuned_for, compiler, flags) as runner:
            assert not failures(policy, runner)


def checked_actions(policy, files, kernels, folder):
    """Several tunings leave the compiler with the same code, which then runs only once."""

    def actions():
        with running(policy, flags=["-Os", kernels, "-ffp-contract=off"], files=files) as runner:
            assert not failures(policy, runner)
            return runner.run(probes(policy, 4))

    (header := folder / "policy.h").write_text(files["policy.h"])
    return remembered(find_compiler(CORE).run(["-E", "-P", "-ffreestanding", kernels, header]), actions)


@pytest.mark.parametrize("tuning", TUNINGS, ids=str)
def test_every_tuning_of_the_assembly_agrees_with_plain_c_bit_for_bit(tmp_path, tuning):
    for policy, files in both_families(tuning):
        tuned, plain = (checked_actions(policy, files, f"-{how}POLICY_PORTABLE", tmp_path) for how in "UD")
        assert np.array_equal(tuned, plain)


@pytest.mark.parametrize(
    ("on", "compiler", "flags", "tuning"),
    [
        *((CORE, name, f"-std=c99 -O2 {' '.join(STRICT)}", 0) for name in CORE_COMPILERS),
        *((CORE, name, FIRMWARE["betaflight-Ofast"], 3) for name in CORE_COMPILERS),
        (CORE, next(iter(CORE_COMPILERS)), FIRMWARE["px4"] + " -DPOLICY_PORTABLE", -1),
        *((HOST, name, f"-O3 -ffast-math {' '.join(STRICT)}", 0) for name in HOST_COMPILERS),
    ],
)
def test_the_layers_that_rltools_lacks(on, compiler, flags, tuning):
    chosen = (CORE_COMPILERS if on is CORE else HOST_COMPILERS)[compiler]
    for policy, files in both_families(TUNINGS[tuning], with_imported_layers):
        with running(policy, on, on, chosen, suited(flags.split(), compiler), files) as runner:
            assert not failures(policy, runner)


@pytest.mark.parametrize(
    ("compiler", "build"),
    [
        (compiler, build)
        for index, compiler in enumerate(CORE_COMPILERS)
        # The first takes every build, and each generation of clang a third of them.
        for build in (list(BUILDS)[index :: len(CORE_COMPILERS)] if index else BUILDS)
    ],
)
def test_every_build_for_the_core_is_clean_and_right(compiler, build):
    integers, floats = both_families()
    # The plain C of the two families takes turns, since the host's builds also run it.
    plain = floats if list(BUILDS).index(build) % 3 == 0 else integers
    for (policy, files), kernels in ((integers, []), (floats, []), (plain, ["-DPOLICY_PORTABLE"])):
        options = suited([*BUILDS[build].split(), *kernels], compiler)
        with running(policy, compiler=CORE_COMPILERS[compiler], flags=options, files=files) as runner:
            assert not failures(policy, runner)


@pytest.mark.parametrize("compiler", HOST_COMPILERS)
@pytest.mark.parametrize(
    "flags",
    ["-O0", "-O2", "-Ofast -flto -march=native", "-O1 -x c++ -std=c++11", "sanitised"],
)
def test_every_build_for_the_host_is_clean_and_right(compiler, flags):
    options = SANITISED if flags == "sanitised" else flags.split()
    for policy, files in both_families():
        with running(
            policy, HOST, HOST, HOST_COMPILERS[compiler], suited([*options, *STRICT], compiler), files
        ) as runner:
            assert not failures(policy, runner)


@pytest.mark.parametrize("flags", ["-O2", "-O3 -ffast-math"])
@pytest.mark.parametrize(("on", "tuned_for"), [(CORE, CORE), (HOST, CORE), (HOST, HOST), (CORE, HOST)])
def test_a_barometer_keeps_its_digits(on, tuned_for, flags):
    seeded, mean = Seeded(), np.array([101325.123, 0, -3])
    policy = Policy(
        Sequential([Standardize(mean, [1 / 20, 1, 2]), seeded.chain(3, (32, "TANH"), (4, "IDENTITY"))])
    )
    observations = (mean + seeded.values(100, 1, 3) * [20, 1, 0.5]).astype(np.float32)
    with running(policy, on, tuned_for, flags=flags.split()) as runner:
        assert np.abs(runner.run(observations) - policy.run(observations)).max() < 2e-6


@pytest.mark.parametrize("flags", ["-O2", "-O3 -ffast-math"])
@pytest.mark.parametrize(("on", "tuned_for"), [(CORE, CORE), (HOST, CORE), (HOST, HOST), (CORE, HOST)])
@pytest.mark.parametrize("ending", [(4, "IDENTITY"), (4, "TANH"), (4, "GRU")], ids=lambda ending: ending[1])
def test_an_overflow_is_refused_or_handled_and_never_hidden(ending, on, tuned_for, flags):
    first, *rest = Seeded().chain(12, (24, "RELU"), (24, "RELU"), ending).layers
    policy = Policy(Sequential([Dense(100 * first.weights, first.biases, "RELU"), *rest]))
    usual = Seeded(1).values(2, 1, 12, scale=0.01)
    with running(policy, on, tuned_for, flags=flags.split()) as runner:
        for huge in 3e38 * np.sign(Seeded(2).values(4, 12)):
            runner.reset()
            before = runner.step(usual[0, 0]).action.copy()
            status, action = runner.step(huge)
            if status is Status.OK:
                assert ending[1] != "IDENTITY"
                assert np.abs(action - policy.run([usual[0], [huge]])[1]).max() < 1e-5
            else:
                assert status is Status.NOT_FINITE and np.array_equal(action, before)
                assert np.abs(runner.step(usual[1, 0]).action - policy.run(usual)[1]).max() < 1e-5


def test_a_split_export_gives_the_same_actions():
    policy = with_every_layer()
    with running(policy, flags=["-Os", *STRICT], files=sources(policy, split=True)) as runner:
        assert not failures(policy, runner)
