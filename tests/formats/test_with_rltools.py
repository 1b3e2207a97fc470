"""RLtools itself compiles our checkpoint.h, loads our files, and writes headers that we read."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from codegen.model import MLP, Clip, Example, MultiAgent, Policy, Rescale, Sequential
from tests.support.policies import Seeded, checkpoint
from tests.support.rltools import HAS_HDF5, build, replay

WRITABLE = {
    "mlp": "rlt::nn_models::mlp::NeuralNetwork<actor::CONFIG,Writable,actor::INPUT_SHAPE>",
    "multi_agent": "rlt::nn_models::multi_agent_wrapper::Module<actor::CONFIG,Writable,actor::INPUT_SHAPE>",
}
NAMES = ["activations", "gru_fast", "mlp", "multi_agent", "ppo_double", "sac", "td3"]


@pytest.mark.parametrize("name", NAMES)
def test_current_rltools_trades_files_with_us(tmp_path, name):
    policy = codegen.load(checkpoint(f"{name}.h5"))
    build(policy, tmp_path, "current", WRITABLE.get(name, "actor::TYPE::CHANGE_CAPABILITY<Writable>"))
    expected = policy.example.actions.ravel()
    assert np.abs(replay(tmp_path) - expected).max() < 1e-6
    for file in ["saved.tar", *["saved.h5"] * HAS_HDF5]:
        codegen.save(policy, tmp_path / file)
        assert np.abs(replay(tmp_path, file)[0] - expected).max() < 1e-6
    theirs = codegen.load(tmp_path / "written_by_rltools.h")
    assert np.abs(theirs.run(policy.example.observations).ravel() - expected).max() < 1e-6
    if HAS_HDF5:
        clip = Clip(-np.ones(policy.input_size), np.ones(policy.input_size))
        codegen.save(replace(policy, observation_clip=clip, example=None), tmp_path / "clipped.h5")
        with pytest.raises(subprocess.CalledProcessError):  # rather than run it without the clip
            replay(tmp_path, "clipped.h5")


@pytest.mark.parametrize("name", ["activations", "gru", "multi_agent", "ppo", "sac"])
def test_rltools_2_2_1_runs_our_header(tmp_path, name):
    policy = codegen.load(checkpoint(f"{name}.h5"))
    build(policy, tmp_path, "2.2.1")
    assert np.abs(replay(tmp_path) - policy.example.actions.ravel()).max() < 1e-6


def test_an_uneven_mlp_and_an_action_scale_become_layers_that_rltools_has(tmp_path):
    seeded = Seeded()
    uneven = MLP([seeded.dense(3, 5, "RELU"), seeded.dense(5, 4, "GELU"), seeded.dense(4, 2, "TANH")])
    policy = Policy(Sequential([Sequential([uneven])]), action_scale=Rescale([3.0, 2.0], [1.0, 0.0]))
    observations = seeded.values(2, 3, 3)
    policy = replace(policy, example=Example(observations, policy.run(observations)), name='"; int x; //\n\\')
    build(policy, tmp_path, "current")
    assert np.abs(replay(tmp_path) - policy.example.actions.ravel()).max() < 1e-5
    assert codegen.load(tmp_path / "checkpoint.h").name == policy.name


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Policy(Seeded().dense(1, 1), observation_clip=Clip([0.0], [1.0])), "no observation clip"),
        (Policy(MultiAgent(Seeded().gru(2, 2), 2)), "cannot run a GRU"),
        (Policy(Sequential([MultiAgent(Seeded().dense(2, 2), 2), Seeded().dense(4, 1)])), "whole network"),
    ],
)
def test_what_rltools_cannot_express_is_refused(tmp_path, policy, message):
    with pytest.raises(CodegenError, match=message):
        codegen.export(policy, tmp_path, format="rltools")
