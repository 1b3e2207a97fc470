"""Readers, layers, precisions, targets, formats and adapters: each mix runs, or is refused with its reason.

`WALK=1000 pytest -n0 tests/test_combinations.py --hypothesis-show-statistics` takes a longer walk.
"""

import gzip
import json
import os
from dataclasses import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import Phase, event, given, note, settings
from hypothesis import strategies as st

import codegen
from codegen import CodegenError
from codegen.flight.adapters import Firmware
from codegen.formats.rltools.layout import unknown_to_rltools
from codegen.lowering.tolerances import tolerances
from codegen.model import Example, MultiAgent, Policy, Sequential
from codegen.model.accuracy import compare
from codegen.model.airframe import CRAZYFLIE
from codegen.model.containers import walk
from codegen.model.probes import usual_observations
from codegen.options import RAPTOR_OBSERVATION, Precision, RLtoolsLayout
from codegen.targets import TARGETS
from codegen.toolchain.compilers import find_compiler
from tests.support import rltools
from tests.support.builds import CC, CXX, STRICT, build_and_run, failures, running
from tests.support.flying import ISAAC_LAB, STAND_INS, FlightLayer, stand_in, turned, vehicle
from tests.support.policies import ONNX, SB3, WRITTEN_BY_RLTOOLS, Seeded, policies

WITH_HEADS = "heads", "onnx_three_outputs"  # these need `output`
FILES = {
    "rltools": WRITTEN_BY_RLTOOLS,
    "onnx": [path for path in sorted(ONNX.glob("*.onnx")) if not path.name.startswith(WITH_HEADS)],
    "sb3": [path for path in sorted(SB3.glob("*.zip")) if not path.name.startswith("refused")],
}
ADAPTERS = {
    "crazyflie": (CC, "policy_controller.c", "crazyflie.h"),
    "px4": (CXX, "src/modules/mc_policy/mc_policy.cpp", "px4.h"),
    "betaflight": (CC, "policy_mode.c", "betaflight.h"),
}
FLYING = (*ADAPTERS, "generic")


def imported(path):
    statistics = path.with_suffix(".pkl")
    return codegen.load(path, normalizer=statistics if statistics.exists() else "none")


def with_example(policy):
    observations = Seeded(3).values(3, 2, policy.input_size)
    return replace(policy, example=Example(observations, policy.run(observations)))


def as_quadrotor(policy, random):
    """The same layers, between a quadrotor's inputs and its four actions."""
    observation, inputs = random.choice([(RAPTOR_OBSERVATION, 22), (ISAAC_LAB, 12)])
    ends = Seeded().dense(inputs, policy.input_size), Seeded().dense(policy.output_size, 4)
    return Policy(
        Sequential([ends[0], policy.network, ends[1]]),
        meta=json.dumps({"environment": {"name": "l2f", "observation": observation}}),
        control_hz=100,
        action_meaning=random.choice(["rotor_speeds", "thrust_moments"]),
        airframe=CRAZYFLIE,
    )


def rltools_may_refuse(policy):
    has_agents = any(isinstance(layer, MultiAgent) for layer in walk(policy.actor))
    return unknown_to_rltools(policy.actor) or policy.before or policy.after or has_agents


def through_a_file(policy, kind, folder):
    """None if that kind of file cannot hold it."""
    path = folder / {"h5": "a.h5", "tar": "a.tar", "header": "checkpoint.h"}[kind]
    try:
        codegen.export(policy, folder, format="rltools") if kind == "header" else codegen.save(policy, path)
    except CodegenError as refusal:
        assert kind != "h5" and rltools_may_refuse(policy)
        assert "RLtools" in str(refusal) or "folded" in str(refusal)
        return None
    path.write_bytes(gzip.compress(path.read_bytes(), 1))
    loaded, observations = codegen.load(path), usual_observations(policy, 3)
    actions = loaded.run(observations)
    if kind == "header" and policy.action_clip:  # left to the firmware
        actions = actions.clip(-1, 1)
    assert compare(policy.network, observations, actions, policy.run(observations)).passed
    return loaded


def check_rltools(policy, folder, layout):
    try:
        rltools.build(policy, folder, layout)
    except CodegenError as refusal:
        assert rltools_may_refuse(policy) and str(refusal).startswith("RLtools")
        return event("refused: RLtools cannot hold it")
    computed, expected = rltools.replay(folder)
    assert np.abs(computed - expected).max() < 1e-4 * max(1, np.abs(expected).max())
    event("ran in RLtools")


def check_cpp(policy, folder, headers):
    observation = usual_observations(policy, 1)[:, :1]
    (folder / "main.cpp").write_text(f"""#include "policy.hpp"
        extern "C" int printf(const char *, ...);
        int main() {{
            const auto action = policy::evaluate({{{{{", ".join(f"{x:#.9g}f" for x in observation.flat)}}}}});
            for (float value : action.values) printf("%.9g ", double(value));
        }}""")
    printed = build_and_run(CXX, folder, "-std=c++14", *STRICT, f"-I{headers}", "main.cpp")
    actions = np.array(printed.split(), float)[None, None]
    assert compare(policy.network, observation, actions, policy.run(observation)).passed


def check_flight(policy, folder, headers, options):
    flight = FlightLayer(policy, target=options["target"], precision=options["precision"])
    flight.reset(500)
    status, motors = flight.step(vehicle((0.1, -0.2, 0.3), (1, 0, 0), turned((1, 2, 3), 0.4), (0.5, 0, -1)))
    assert status == 0 and ((motors >= 0) & (motors <= 1)).all()
    if policy.action_meaning != "thrust_moments":
        action = policy.run(flight.observation[None, None]).ravel()
        allowed = tolerances(policy, options["precision"]).usual.error * max(1, np.abs(action).max())
        assert np.abs(2 * motors - 1 - action.clip(-1, 1)).max() < allowed
    (folder / "flight.c").write_text('#include "policy_flight.h"\n')
    flags = "-c", f"-I{headers}", "-o", "unused.o"
    find_compiler(TARGETS[options["target"]]).run(
        [*flags, "-ffreestanding", *STRICT, folder / "flight.c"], folder
    )
    if options["firmware"] in ADAPTERS:
        compiler, source, header = ADAPTERS[options["firmware"]]
        compiler.run([*flags, stand_in(folder / source, header), folder / source], folder)


def check_export(policy, folder, options):
    firmware, precision, target = options["firmware"], options["precision"], TARGETS[options["target"]]
    flies = policy.control_hz and policy.output_size == 4
    if firmware in FLYING and not flies:
        with pytest.raises(
            CodegenError, match=r"drives 4 rotors|does not say all that the flight layer needs"
        ):
            codegen.export(policy, folder, **options)
        return event("refused: no quadrotor")
    try:
        result = codegen.export(policy, folder, **options)
    except CodegenError as refusal:
        assert precision != "float32" and f"{precision} cannot reproduce" in str(refusal)
        assert not folder.exists()
        return event("refused: precision")
    headers = folder / result.adapter.header_folder
    files = {path.name: path.read_text() for path in headers.glob("policy.[ch]")}
    with running(policy, target, files=files) as runner:
        assert not failures(policy, runner, precision)
    if options["format"] == "cpp":
        check_cpp(policy, folder, headers)
    if firmware and flies:
        check_flight(policy, folder, headers, options)
    if firmware == "arduino":
        sketch = folder / "examples/Step/Step.ino"
        CXX.run(["-x", "c++", "-c", f"-I{STAND_INS}", f"-I{headers}", sketch, "-o", "unused.o"], folder)
    event(f"ran: {precision} on {target.name}")
    event(f"ran: firmware {firmware}")


# Each example compiles and runs a header, so shrinking a failure would take minutes.
@settings(max_examples=int(os.environ.get("WALK", 12)), phases=[Phase.generate])
@given(policies(widest=12), st.integers(0, 2**32))
def test_any_combination_runs_or_is_refused_with_its_reason(drawn, seed):
    random = Random(f"{seed}{drawn.sha256}")  # evenly, where Hypothesis would keep to the first choices
    source = random.choice([None, None, None, *FILES])
    policy = imported(random.choice(FILES[source])) if source else with_example(drawn)
    firmware = random.choice([None, *Firmware])
    if firmware and not policy.discrete and random.random() < 0.8:
        policy = with_example(as_quadrotor(policy, random))
    stored = random.choice([None, "h5", "tar", "header"])
    options = {
        "format": random.choice(["c", "c", "c", "cpp", "cpp", "cpp", "rltools"]),
        "target": random.choice(list(TARGETS)),
        "precision": random.choice(list(Precision)),
        "firmware": firmware,
        "allow_unflown": True,
        "split": random.random() < 0.3,
    }
    note(f"{source} {stored} {options}")
    with TemporaryDirectory() as scratch:
        if stored:
            loaded = through_a_file(policy, stored, Path(scratch))
            event(f"{'read from' if loaded else 'refused as'} {stored}")
            policy = loaded or policy
        if options["format"] == "rltools":
            check_rltools(policy, Path(scratch, "out"), random.choice(list(RLtoolsLayout)))
        else:
            check_export(policy, Path(scratch, "out"), options)


@pytest.mark.parametrize("options", [{"precision": "int16"}, {"split": True}, {"firmware": "cmake"}], ids=str)
def test_rltools_format_takes_none_of_our_kernels_options(tmp_path, options):
    with pytest.raises(CodegenError, match=f"leave out.*`{next(iter(options))}`"):
        codegen.export(Policy(Seeded().dense(2, 2)), tmp_path, format="rltools", **options)
