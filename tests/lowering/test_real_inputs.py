"""An accepted export is within its tolerance on the inputs that the policy will really see."""

from dataclasses import replace

import numpy as np
import pytest

import codegen
from codegen.errors import CodegenError
from codegen.model import Dense, Policy, Rescale, Sequential
from codegen.model.probes import usual_range
from tests.support.policies import DATA, Seeded

MEANS = np.array([101325, 0, 9.81, 15.5, 0, 0, 20000])
SPREADS = np.array([20, 1, 1, 0.5, 0.2, 0.2, 1500])
ALLOWED = {"int16": 2e-3, "int8": 0.1}


def folded(seed, means, spreads):
    """A network whose normaliser was folded into its first layer."""
    first = Seeded(seed).dense(7, 32, "TANH")
    weights = first.weights / spreads
    first = Dense(weights, first.biases - weights @ means, first.activation)
    return Policy(Sequential([first, Seeded(seed).dense(32, 4, "TANH")]))


def real(means, spreads):
    return (means + spreads * np.random.default_rng(7).normal(size=(100, 8, 7))).astype(np.float32)


def error(policy, observations, precision, folder):
    program = codegen.export(policy, folder, precision=precision).lowered.program
    return np.abs(program.run(observations) - policy.run(observations)).max()


@pytest.mark.parametrize("precision", ALLOWED)
@pytest.mark.parametrize(
    "means", [MEANS, MEANS / 100, 30 * SPREADS, 0 * MEANS], ids=["far", "near", "all", "0"]
)
def test_a_folded_normaliser_is_within_tolerance_or_refused(tmp_path, means, precision):
    try:
        assert (
            error(folded(0, means, SPREADS), real(means, SPREADS), precision, tmp_path) < ALLOWED[precision]
        )
    except CodegenError as refusal:
        assert means.any() and "`example`" in str(refusal)


def test_int16_takes_a_trained_policy_whose_normaliser_is_folded(tmp_path):
    policy = codegen.load(DATA / "cases" / "alt_folded.onnx", normalizer="none")
    assert error(policy, real(MEANS, SPREADS), "int16", tmp_path) < ALLOWED["int16"]


def test_the_weights_give_away_a_folded_normaliser():
    centre, spread, _ = usual_range(folded(1, MEANS, SPREADS))
    assert (np.abs(centre - MEANS) < 2 * SPREADS).all() and (np.abs(np.log(spread / SPREADS)) < 1).all()


def test_the_range_is_carried_back_through_a_change_of_units():
    policy = Policy(Sequential([Rescale([0.01, 2], [-10, 0]), Seeded().dense(2, 8)]))
    np.testing.assert_allclose(usual_range(policy)[:2], [[1000, 0], [100, 0.5]])


def test_real_observations_are_checked_to_the_last(tmp_path):
    policy = Policy(Seeded().chain(7, (32, "RELU"), (4, "TANH")))
    observations = np.random.default_rng(0).normal(size=(4000, 1, 7))
    codegen.export(replace(policy, observations=observations), tmp_path, precision="int8")
    observations[-20:] *= 100
    with pytest.raises(CodegenError, match=r"at step 39[89]\d"):
        codegen.export(replace(policy, observations=observations), tmp_path, precision="int8")


def test_a_memory_is_within_tolerance_on_inputs_that_drift(tmp_path):
    policy = codegen.load(DATA / "cases" / "lstm_slow.h5")
    rng, time = np.random.default_rng(3), np.arange(900)[:, None, None]
    drift = np.sqrt(2) * np.sin(2 * np.pi * (time / 600 + rng.random((1, 16, policy.input_size))))
    assert error(policy, drift.astype(np.float32), "int8", tmp_path) < ALLOWED["int8"]
