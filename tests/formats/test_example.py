"""The user's own example: its observations stay with the policy, and its actions prove and settle."""

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from tests.support.command import codegen_command
from tests.support.graphs import load_raw, runtime
from tests.support.policies import ONNX, SB3, Seeded

THREE_OUTPUTS, UNIT_SCALES = ONNX / "onnx_three_outputs.onnx", ONNX / "unit_scales.onnx"


def run_onnx(path, observations, output=0):
    session = runtime(path)
    name = session.get_inputs()[0].name
    return np.array([session.run(None, {name: step.astype(np.float32)})[output] for step in observations])


def write_log(path, observations, actions, **marks):
    names = [f"obs{i}" for i in range(observations.shape[1])]
    names += [f"action{i}" for i in range(actions.shape[1])]
    table = np.column_stack([observations, actions, *marks.values()])
    np.savetxt(path, table, "%.6g", ",", header=",".join([*names, *marks]), comments="")
    return path


@pytest.mark.parametrize("suffix", [".h5", ".tar"])
def test_observations_reach_a_converted_checkpoint(tmp_path, suffix):
    observations = 1000 + Seeded().values(7, 2, 3)
    np.savez(tmp_path / "real.npz", observations=observations)
    copy = tmp_path / f"copy{suffix}"
    assert codegen_command("convert", UNIT_SCALES, copy, "--example", tmp_path / "real.npz").returncode == 0
    assert np.allclose(codegen.load(copy).observations, observations, rtol=1e-7)


def test_a_long_recording_is_kept_as_unbroken_stretches_from_end_to_end(tmp_path):
    np.savez(tmp_path / "long.npz", observations=np.arange(200_000.0)[:, None] * np.ones(3))
    kept = codegen.load(UNIT_SCALES, example=tmp_path / "long.npz").observations
    assert kept.shape == (512, 32, 3) and (np.diff(kept, axis=0) == 1).all()
    assert (kept.min(), kept.max()) == (0, 199_999)


def test_actions_choose_the_output_and_show_that_no_normaliser_was_lost(tmp_path):
    observations = Seeded().values(6, 1, 6)
    actions = run_onnx(THREE_OUTPUTS, observations)
    np.savez(tmp_path / "e.npz", observations=observations, actions=actions)
    policy = codegen.load(THREE_OUTPUTS, example=tmp_path / "e.npz")
    assert np.array_equal(policy.example.actions, actions)
    np.savez(tmp_path / "e.npz", observations=observations)
    with pytest.raises(CodegenError, match="several outputs"):
        codegen.load(THREE_OUTPUTS, example=tmp_path / "e.npz")


def test_actions_expose_a_lost_normaliser():
    with pytest.raises(CodegenError, match=r"VecNormalize.*No answer gives the example's actions"):
        codegen.load(SB3 / "ppo.zip", example=SB3 / "ppo.npz")
    with pytest.raises(CodegenError, match="does not give the actions in"):
        codegen.load(SB3 / "ppo.zip", example=SB3 / "ppo.npz", normalizer="none")
    assert codegen.load(SB3 / "ppo.zip", example=SB3 / "ppo.npz", normalizer=SB3 / "ppo.pkl").example


def test_a_log_of_several_episodes_proves_a_recurrent_policy(tmp_path):
    recorded = np.load(SB3 / "recurrent.npz")
    observations, actions = (np.concatenate(recorded[key].swapaxes(0, 1)) for key in recorded)
    episode = np.arange(len(actions)) // len(recorded["actions"])
    files = {"path": SB3 / "recurrent.zip", "normalizer": SB3 / "recurrent.pkl"}
    policy = codegen.load(
        **files, example=write_log(tmp_path / "a.csv", observations, actions, episode=episode)
    )
    assert np.allclose(policy.observations[:, 0], observations, rtol=1e-5)
    with pytest.raises(CodegenError, match="does not give the actions"):
        codegen.load(**files, example=write_log(tmp_path / "b.csv", observations, actions))
    bare = codegen.load(**files, example=write_log(tmp_path / "c.csv", observations, actions[:, :0]))
    assert len(bare.observations) == len(observations)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"obs": np.ones((2, 1, 3))}, "must hold 'observations'"),
        ({"observations": np.ones((2, 1, 3)), "action": np.ones((2, 1, 2))}, "may hold 'actions'"),
        ({"observations": np.ones((2, 1, 4))}, "4 values a step, but the policy takes 3"),
        ({"observations": np.full((2, 1, 3), np.nan)}, "is nan"),
        ({"observations": np.ones((2, 1, 3)), "actions": np.ones((3, 1, 2))}, "actions has shape"),
        ({"observations": np.ones((2, 1, 3)), "actions": np.ones((2, 1, 5))}, "5 actions a step"),
    ],
)
def test_a_bad_example_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "e.npz", **arrays)
    with pytest.raises(CodegenError, match=message):
        codegen.load(UNIT_SCALES, example=tmp_path / "e.npz")


def test_outputs_are_listed_with_their_shapes_and_a_constant_one_is_refused():
    with pytest.raises(CodegenError, match=r"'14' \[1, 1\]. Constant: '13' \[1, 2\]"):
        load_raw(THREE_OUTPUTS)
    with pytest.raises(CodegenError, match="the same for every observation"):
        load_raw(THREE_OUTPUTS, output="13")


def test_a_normaliser_goes_in_front_of_fixed_unit_scales(tmp_path):
    np.savez(tmp_path / "n.npz", mean=[1, 2, 3], var=[4, 4, 9])
    raw = 3 * Seeded().values(8, 1, 3)
    expected = run_onnx(UNIT_SCALES, (raw - [1, 2, 3]) / [2, 2, 3])
    assert np.abs(codegen.load(UNIT_SCALES, normalizer=tmp_path / "n.npz").run(raw) - expected).max() < 1e-6
    np.savez(tmp_path / "n.npz", mean=[0, 0, 0], std=[0.5, 4, 1])
    with pytest.raises(CodegenError, match="normalise twice"):
        codegen.load(UNIT_SCALES, normalizer=tmp_path / "n.npz")
