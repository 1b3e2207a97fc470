import math

import numpy as np
import pytest

from codegen import CodegenError
from codegen.model import (
    MLP,
    Clip,
    Dense,
    Example,
    LayerNorm,
    MultiAgent,
    Policy,
    Rescale,
    Sequential,
    Standardize,
)
from codegen.model.accuracy import compare
from codegen.model.interface import observation_layout
from codegen.model.probes import probes
from tests.support.policies import Seeded, with_every_layer, with_imported_layers


def test_clips_and_scale_surround_the_actor_in_order():
    policy = Policy(
        Sequential([Standardize([1.0], [0.5]), Dense([[3.0]], [1.0])]),
        observation_clip=Clip([-9.0], [2.0]),
        action_clip=Clip([-4.0], [math.inf]),
        action_scale=Rescale([10.0], [100.0]),
    )
    assert policy.run([[[0], [7], [-50]]]).ravel().tolist() == [95, 125, 60]


@pytest.mark.parametrize("make", [with_every_layer, with_imported_layers])
def test_single_steps_give_the_same_actions_as_a_sequence(make):
    policy, observations = make(), Seeded().values(9, 3, 10)
    step = policy.network.stepper()
    assert np.abs([step(row) for row in observations] - policy.run(observations)).max() < 1e-12


def test_a_policy_keeps_its_own_read_only_weights():
    weights = np.ones((1, 1))
    layer = Dense(weights, [0.0])
    weights[0, 0] = 5
    assert layer.weights[0, 0] == 1
    with pytest.raises(ValueError, match="read-only"):
        layer.weights[0, 0] = 5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Dense([[1.0, math.nan]], [0.0]), r"weights\[0, 1\] is nan"),
        (lambda: Dense([[1e39]], [0.0]), "not a finite float32"),
        (lambda: Dense([[1.0]], [0.0, 0.0]), r"biases has shape \[2\], but \[1\]"),
        (lambda: Dense(np.ones((0, 3)), []), "weights has shape"),
        (lambda: Dense([[1.0]], [0.0], "SWISH"), "unknown activation 'SWISH'"),
        (lambda: Sequential([]), "no layers"),
        (lambda: MLP([Seeded().dense(2, 2), Seeded().gru(2, 2)]), "dense layers"),
        (lambda: MultiAgent(Seeded().dense(2, 2), 0), "at least one agent"),
        (lambda: Clip([1.0], [0.0]), "no number lies between"),
        (lambda: Policy(Seeded().dense(2, 3), action_clip=Clip([0.0], [1.0])), "do not chain"),
        (lambda: Dense([[1.0]], [0.0], "LEAKY_RELU", 1.5), "alpha from 0 to under 1, not 1.5"),
        (lambda: Dense([[1.0]], [0.0], "ELU", math.nan), "alpha from 0"),
        (lambda: LayerNorm([1.0], [0.0], 0), "epsilon"),
        (lambda: Policy(Seeded().dense(2, 3), control_hz=0), "control rate"),
        (lambda: Policy(Seeded().dense(1, 20_000)), "over the limit of 16,384"),
        (lambda: Policy(Sequential([Seeded().dense(1, 1)] * 129)), "over the limit of 128"),
        (lambda: Policy(Seeded().dense(2, 3)).run(np.zeros((4, 2))), r"\[steps, batch, 2\]"),
        (lambda: Policy(Dense([[2.0]], [0.0]), Example([[[1.0]]], [[[2.0001]]])), "does not reproduce"),
    ],
)
def test_refusals_name_their_cause(build, message):
    with pytest.raises(CodegenError, match=message):
        build()


@pytest.mark.parametrize(("error", "passes"), [(0.9e-5, True), (1.1e-5, False), (math.nan, False)])
def test_the_tolerance_is_1e_5(error, passes):
    network, observations = Seeded().dense(4, 2, "TANH"), Seeded(1).values(5, 1, 4)
    expected = network.run(observations)
    assert compare(network, observations, expected + error, expected).passed is passes


def test_an_example_may_carry_the_rounding_of_float32():
    x = Seeded().values(50, 1, 1)
    cancelling = Sequential([Dense([[1.0], [0.7]], [3000.0, 3000.5]), Dense([[1.0, -1.0]], [0.0])])
    actions = (x + np.float32(3000)) - (np.float32(0.7) * x + np.float32(3000.5))
    assert Policy(cancelling, Example(x, actions)).example_error > 1e-5
    with pytest.raises(CodegenError, match="does not reproduce"):
        Policy(cancelling, Example(x, actions + 0.01))


def test_huge_weights_do_not_excuse_a_wrong_example():
    wild = Dense([[1e30, -1e30]], [0.0], "TANH")
    with pytest.raises(CodegenError, match="does not reproduce"):
        Policy(wild, Example([[[1.0, 1.0]]], [[[0.01]]]))


def test_probes_pass_both_ends_of_every_clip_and_activation():
    seeded, far = Seeded(), np.full(6, 1e9)
    first = seeded.dense(6, 8)
    policy = Policy(first, observation_clip=Clip(-far, far))
    observations = probes(policy, 16).reshape(-1, 6)
    assert (observations.min(axis=0) <= -far).all() and (observations.max(axis=0) >= far).all()
    sums = first.run(probes(Policy(first), 16)).reshape(-1, 8)
    assert (sums.min(axis=0) < -1e3).all() and (sums.max(axis=0) > 1e3).all()


@pytest.mark.parametrize(
    ("meta", "layout"),
    [
        (
            '{"environment": {"observation": "Position.ActionHistory(2)"}}',
            [("Position", "0..2"), ("ActionHistory(2)", "3..10")],
        ),
        ('{"environment": {"observation": "Position.Lidar"}}', [("Position", ""), ("Lidar", "")]),
        ('{"environment": 3}', []),
        ("[" * 100_000, []),
    ],
    ids=["known", "unknown", "no object", "no JSON"],
)
def test_the_layout_gives_indices_only_where_the_sizes_add_up(meta, layout):
    components = observation_layout(Policy(Seeded().dense(11, 1), meta=meta))
    assert [(part.name, part.span) for part in components] == layout
