"""Files that Stable-Baselines3 wrote, against its own `predict(deterministic=True)`."""

import base64
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from codegen.formats import pickles
from tests.support.builds import running
from tests.support.policies import SB3

MODELS = ["ppo", "ppo_raw", "ppo_squashed", "a2c", "sac", "sac_sde", "td3", "recurrent", "crossq", "dict_sac"]
LOW, HIGH = np.float32([-0.3, 0, -8]), np.float32([0.7, 0.9, -0.2])


def load(name):
    statistics = SB3 / f"{name}.pkl"
    return codegen.load(SB3 / f"{name}.zip", normalizer=statistics if statistics.exists() else "none")


def repacked(folder, name, change):
    with zipfile.ZipFile(SB3 / f"{name}.zip") as archive:
        entries = {"data": json.loads(archive.read("data")), "policy.pth": archive.read("policy.pth")}
    change(entries)
    with zipfile.ZipFile(folder / "model.zip", "w") as archive:
        for entry, content in entries.items():
            archive.writestr(entry, json.dumps(content) if entry == "data" else content)
    return folder / "model.zip"


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", MODELS)
def test_the_header_of_a_saved_copy_predicts_from_raw_observations(tmp_path, name):
    recorded = np.load(SB3 / f"{name}.npz")
    codegen.save(load(name), tmp_path / "copy.h5")
    with running(codegen.load(tmp_path / "copy.h5")) as core:
        actions = core.run(recorded["observations"])
    assert np.abs(actions - recorded["actions"]).max() < 1e-5
    assert (actions >= LOW - 1e-6).all() and (actions <= HIGH + 1e-6).all()


def test_the_recorded_actions_reach_both_ends_of_the_box():
    actions = np.load(SB3 / "ppo_raw.npz")["actions"]
    assert (actions == LOW).any() and (actions == HIGH).any()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "was trained with VecNormalize") for name in ("ppo", "a2c", "recurrent")),
        *((name, "does not record whether") for name in ("sac", "td3")),
    ],
)
def test_a_normaliser_that_may_be_lost_must_be_given_or_denied(name, reason):
    with pytest.raises(CodegenError, match=f"{reason}.*`normalizer=FILE`, or `normalizer='none'`"):
        codegen.load(SB3 / f"{name}.zip")
    assert codegen.load(SB3 / f"{name}.zip", normalizer="none").normaliser is None


def test_only_a_file_that_shows_raw_observations_needs_no_word(tmp_path):
    assert codegen.load(SB3 / "ppo_raw.zip").normaliser is None
    with pytest.raises(CodegenError, match="does not record"):
        codegen.load(repacked(tmp_path, "ppo_raw", lambda entries: entries["data"].pop("_last_original_obs")))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("choices", "its actions are 'MultiDiscrete'"),
        ("sb2", "Stable-Baselines 2, on TensorFlow"),
        ("images", "its observations are images"),
        ("dict", "it holds 'Discrete'"),
        (
            "extractor",
            "'make_sb3.Doubling'.*`action_clip='-0.3\\d* 0.69\\d* 0 0.89\\d* -8 -0.2\\d*'`",
        ),
        ("mish", "unknown activation 'torch.nn.modules.activation.Mish'"),
    ],
)
def test_other_models_are_refused_by_name(name, message):
    with pytest.raises(CodegenError, match=message):
        load(f"refused_{name}")


def test_weights_that_nothing_would_use_are_refused(tmp_path):
    with zipfile.ZipFile(SB3 / "recurrent.zip") as archive:
        recurrent = archive.read("policy.pth")
    with pytest.raises(CodegenError, match=r"'action_net.bias' is unknown"):
        codegen.load(repacked(tmp_path, "td3", lambda entries: entries.update({"policy.pth": recurrent})))


def test_a_later_major_version_is_sent_to_onnx(tmp_path):
    later = repacked(tmp_path, "ppo_raw", lambda entries: entries.update(_stable_baselines3_version="3.0.0"))
    with pytest.raises(CodegenError, match=r"'3\.0\.0' wrote it.*ONNX"):
        codegen.load(later)


@pytest.mark.parametrize("name", ["discrete", "dict_dqn"])
def test_a_discrete_action_is_its_index(name):
    recorded = np.load(SB3 / f"{name}.npz")
    with running(load(name)) as core:
        assert np.array_equal(core.run(recorded["observations"]), recorded["actions"])
    assert len(np.unique(recorded["actions"])) > 1


def test_a_batch_norm_at_the_input_does_not_stand_for_vec_normalize():
    policy = codegen.load(SB3 / "crossq.zip", normalizer=SB3 / "sac.pkl")
    assert policy.normaliser.mean[0] == pytest.approx(101325, abs=20)


def test_a_model_that_only_received_its_weights_may_have_lost_a_normaliser():
    with pytest.raises(CodegenError, match="does not record whether"):
        codegen.load(SB3 / "ppo_vn_set_parameters.zip")


def test_squash_output_without_state_dependent_exploration_only_rescales():
    recorded = np.load(SB3 / "sb3_2_1_squash.npz")
    actions = codegen.load(SB3 / "sb3_2_1_squash.zip").run(recorded["x"][None])
    assert np.abs(actions - recorded["predict"]).max() < 1e-6


def test_the_remedy_for_a_squashing_model_states_its_action_box(tmp_path):
    later = repacked(tmp_path, "sac", lambda entries: entries.update(_stable_baselines3_version="3.0.0"))
    with pytest.raises(
        CodegenError, match=r"`action_scale='0\.5 0\.4\d+ 3\.9\d*'` `action_offset='0\.\d+ .* -4\.1"
    ):
        codegen.load(later)


@pytest.mark.parametrize(
    "place", ["policy_class", "action_space", "observation_space", "weights", "normalizer"]
)
def test_no_code_from_a_file_runs(tmp_path, place):
    payload = pickle.dumps(Touches(tmp_path / "ran"))
    (tmp_path / "normalizer.pkl").write_bytes(payload)
    with zipfile.ZipFile(tmp_path / "weights.pth", "w") as archive:
        archive.writestr("archive/data.pkl", payload)

    def change(entries):
        if place == "weights":
            entries["policy.pth"] = (tmp_path / "weights.pth").read_bytes()
        elif place != "normalizer":
            entries["data"][place][":serialized:"] = base64.b64encode(payload).decode()

    normalizer = tmp_path / "normalizer.pkl" if place == "normalizer" else "none"
    with pytest.raises(CodegenError, match=r"Path.touch', which is not on the allow-list"):
        codegen.load(repacked(tmp_path, "ppo", change), normalizer=normalizer)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize(
    "value", [np.float32(1.5), np.arange(6.0).reshape(2, 3).T, np.arange(4).astype(">f4"), 3], ids=str
)
def test_pickled_arrays(value, protocol):
    assert np.array_equal(pickles.array(pickles.load(pickle.dumps(value, protocol))), value)
