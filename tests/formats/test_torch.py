"""Files that PyTorch wrote, against the actions that their own library gave."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from tests.support.builds import running
from tests.support.command import codegen_command
from tests.support.policies import SB3, TORCH

RAW = {"normalizer": "none"}
SCRIPTS = {
    **dict.fromkeys(
        ["torchscript_sequential", "torchscript_lstm", "estimator", "script_cells", "traced_senses"], RAW
    ),
    **{name: {} for name in ("torchscript_normalised", "torchscript_traced", "rsl_rl_gru_exported")},
    **dict.fromkeys(["traced_windows", "script_formulas", "traced_states"], RAW),
    "script_residual": RAW | {"output": "0"},
}
WEIGHTS = {
    "rsl_rl.pt": ("elu,elu,none", {}),
    "rsl_rl_gru.pt": ("elu,elu,none", {}),
    "rl_games_lstm.pt": ("elu,elu,none", {}),
    "state_dict_rl_games.pth": ("elu,elu,none", {}),
    "state_dict_sample_factory.pth": ("elu,elu,none", {}),
    "skrl.pt": ("elu,elu,none", {}),
    "state_dict_cleanrl.pt": ("tanh,tanh,tanh", RAW),
    "sequential.pt": ("silu,tanh", RAW),
    "named.pt": ("relu,tanh,none", RAW | {"output": "net.trunk+net.mean"}),
}


def recorded(name):
    return np.load(TORCH / f"{Path(name).stem.removesuffix('_exported')}.npz")


def rewritten(folder, name, entry, old, new):
    with zipfile.ZipFile(TORCH / name) as source, zipfile.ZipFile(folder / name, "w") as target:
        for each in source.namelist():
            content = source.read(each)
            assert old in content or not each.endswith(entry)
            target.writestr(each, content.replace(old, new) if each.endswith(entry) else content)
    return folder / name


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_header_of_torchscript_gives_pytorchs_actions(name):
    with running(codegen.load(TORCH / f"{name}.pt", **SCRIPTS[name])) as core:
        actions = core.run(recorded(name)["observations"])
    assert np.allclose(actions, recorded(name)["actions"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", WEIGHTS)
def test_bare_weights_give_their_librarys_actions_and_those_name_the_activations(name):
    activations, options = WEIGHTS[name]
    with pytest.raises(CodegenError, match="do not name their activations"):
        codegen.load(TORCH / name, **options)
    policy = codegen.load(TORCH / name, activations=activations, **options)
    assert np.allclose(
        policy.run(recorded(name)["observations"]), recorded(name)["actions"], rtol=1e-5, atol=1e-5
    )
    assert codegen.load(TORCH / name, example=(TORCH / name).with_suffix(".npz")).sha256 == policy.sha256


def test_the_command_takes_activations_and_an_example_disproves_wrong_ones(tmp_path):
    command = "export", TORCH / "skrl.pt", "--out", tmp_path, "--example", TORCH / "skrl.npz"
    wrong = codegen_command(*command, "--activations", "relu,relu,none")
    assert (
        wrong.returncode == 1 and "does not give the actions" in wrong.stderr and not list(tmp_path.iterdir())
    )
    assert codegen_command(*command, "--activations", "elu,elu,none").returncode == 0


def test_an_example_that_fits_two_activations_settles_nothing(tmp_path):
    observations, actions = recorded("state_dict_rl_games").values()
    np.savez(tmp_path / "e.npz", observations=observations, actions=0 * actions)
    with pytest.raises(CodegenError, match=r"the example fits `activations=.* as well as `activations="):
        codegen.load(TORCH / "state_dict_rl_games.pth", example=tmp_path / "e.npz", action_scale=0)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("named.pt", {}, r"'net.trunk\+net.mean' \(6-8-8-7-3\), 'net.trunk\+net.value' \(6-8-8-7-1\)"),
        ("skrl.pt", {"activations": "elu,elu"}, "names 2, but there are 3 dense layers"),
        ("skrl.pt", {"activations": "elu,mish,none"}, "unknown activation 'mish'"),
        ("state_dict_cleanrl.pt", {"activations": ["tanh"] * 3}, "keeps its normaliser in the environment"),
        ("torchscript_sequential.pt", {}, "exporters often lose it"),
        ("torchscript_traced.pt", {"activations": "elu"}, "does not apply to TorchScript"),
        ("traced_states.pt", RAW | {"output": "1"}, r"'1' is a recurrent state.* from '0' \[1, 3\]$"),
        ("script_residual.pt", RAW, r"from '0' \[1, 3\], '1'"),
        ("script_residual.pt", RAW | {"output": "1"}, "'softplus': this operator is not supported"),
    ],
)
def test_what_is_left_open_is_asked_for(name, options, message):
    with pytest.raises(CodegenError, match=message):
        codegen.load(TORCH / name, **options)


def test_the_weights_of_a_stable_baselines3_zip_are_an_unknown_layout(tmp_path):
    with zipfile.ZipFile(SB3 / "ppo_raw.zip") as archive:
        path = archive.extract("policy.pth", tmp_path)
    bounds = [-0.3, 0, -8], [0.7, 0.9, -0.2]
    assert codegen.load(path, example=SB3 / "ppo_raw.npz", action_clip=bounds).example_error < 1e-5


def test_a_cell_that_tracing_spelt_out_is_one_layer_again():
    assert repr(codegen.load(TORCH / "traced_states.pt", **RAW)).endswith(
        "6 to 3: gru, lstm, lstm, dense identity>"
    )


def test_logits_are_not_halved_as_means_and_spreads_are():
    path, observations = TORCH / "state_dict_sample_factory.pth", recorded("skrl")["observations"]
    logits = codegen.load(path, activations="elu,elu,none", output="all").run(observations)
    chosen = codegen.load(path, activations="elu,elu,argmax").run(observations)
    assert logits.shape[-1] == 6 and np.array_equal(chosen[..., 0], logits.argmax(axis=-1))


def test_a_tensor_that_a_known_layout_would_overlook_is_refused(tmp_path):
    path = rewritten(tmp_path, "state_dict_rl_games.pth", "data.pkl", b"network.sigma", b"network.gains")
    with pytest.raises(CodegenError, match=r"rl_games: 'model\.a2c_network\.gains' is unknown"):
        codegen.load(path, activations="elu,elu,none")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("open('{marker}', 'w')", "its action, or a state|not supported"),
        ("__import__('pathlib').Path('{marker}').touch()", "not supported"),
        ("(self).forward(x, )", "levels of nesting"),
        ("torch.zeros([100000, 100000])", "over the limit"),
        ("x if torch.gt(x, 0) else x", "uses IfExp"),
        ("torch.mul(_5, 0)", "the same for every observation"),
        ("torch.dropout(_5, 0.5, True)", "training mode"),
    ],
)
def test_code_is_never_run_and_is_refused_by_name(tmp_path, code, message):
    ending = f"return {code.format(marker=tmp_path / 'ran')}".encode()
    path = rewritten(tmp_path, "torchscript_lstm.pt", "__torch__.py", b"return _5", ending)
    with pytest.raises(CodegenError, match=message):
        codegen.load(path, **RAW)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("new", [b"torch.mul(hidden, 0.5))", b"cell)"])
def test_a_state_that_is_not_fed_back_as_it_is_is_refused(tmp_path, new):
    path = rewritten(tmp_path, "torchscript_lstm.pt", "__torch__.py", b"state0), hidden)", b"state0), " + new)
    with pytest.raises(CodegenError, match="changed between steps"):
        codegen.load(path, **RAW)


@pytest.mark.parametrize("noise", ["randn_like(_5)", "normal(torch.zeros([1, 3]), torch.ones([1, 3]))"])
def test_sampling_noise_is_zero_whatever_scales_it(tmp_path, noise):
    sampled = f"return torch.add(_5, torch.mul(torch.exp(_5), torch.{noise}))".encode()
    path = rewritten(tmp_path, "torchscript_lstm.pt", "__torch__.py", b"return _5", sampled)
    assert codegen.load(path, example=TORCH / "torchscript_lstm.npz").sampled
    assert not codegen.load(TORCH / "torchscript_lstm.pt", **RAW).sampled


def test_a_module_that_takes_several_sizes_needs_an_example(tmp_path):
    sliced = b"torch.unsqueeze(torch.slice(x, 1, -6), 0)"
    path = rewritten(tmp_path, "torchscript_lstm.pt", "__torch__.py", b"torch.unsqueeze(x, 0)", sliced)
    with pytest.raises(CodegenError, match="several sizes"):
        codegen.load(path, **RAW)
    observations, actions = recorded("torchscript_lstm").values()
    np.savez(tmp_path / "e.npz", observations=np.dstack([0 * observations, observations]), actions=actions)
    assert codegen.load(path, example=tmp_path / "e.npz").input_size == 12


def test_one_value_is_not_taken_for_an_observation_that_it_can_be_spread_over(tmp_path):
    spread = b"torch.unsqueeze(torch.copy_(torch.zeros([1, 6]), x), 0)"
    path = rewritten(tmp_path, "torchscript_lstm.pt", "__torch__.py", b"torch.unsqueeze(x, 0)", spread)
    assert codegen.load(path, **RAW).input_size == 6


def test_a_module_that_pools_any_number_of_neighbours_needs_an_example(tmp_path):
    pooled = b"torch.mean(torch.reshape(torch.slice(x, 1, 1), [1, -1, 6]), [1], True)"
    path = rewritten(tmp_path, "torchscript_lstm.pt", "__torch__.py", b"torch.unsqueeze(x, 0)", pooled)
    with pytest.raises(CodegenError, match="several sizes"):
        codegen.load(path, **RAW)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_pickled_call_runs(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"model": Touches(tmp_path / "ran")}))
    with pytest.raises(CodegenError, match="holds no layer's weights"):
        codegen.load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()
