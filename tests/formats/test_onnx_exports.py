"""Files that PyTorch's two exporters wrote, against PyTorch's own actions."""

import shutil
from functools import cache

import numpy as np
import onnx
import pytest

import codegen
from codegen import CodegenError
from tests.support.builds import running, sources
from tests.support.graphs import load_raw, runtime
from tests.support.policies import ONNX

LAYERS = {
    "locomotion": "standardize; dense elu; dense elu; dense identity",
    "lstm": "standardize; lstm; lstm; dense elu; dense identity",
    "gru": "standardize; gru; gru; dense elu; dense identity",
    "heads": "standardize; dense elu; lstm; layer norm, epsilon 1e-05; dense identity",
    "squashed": "dense relu; dense relu; dense tanh",
    "clamped": "dense tanh; dense identity; clip to [0, 2]; dense identity",
    "activations": "dense identity; layer norm, epsilon 1e-05; silu; dense elu 0.7; dense leaky_relu 0.2;"
    " dense silu; dense gelu_erf; dense gelu_tanh; dense softsign; dense sigmoid; dense identity",
}
EXPORTS = ["script-11", "script-17-dynamic", "dynamo-18", "dynamo-20-dynamic"]


@cache
def exported(name, export="dynamo-18"):
    return load_raw(ONNX / f"{name}-{export}.onnx", output="mu" if name == "heads" else None)


def error(run, name):
    recorded = np.load(ONNX / f"{name}.npz")
    return np.abs(run(recorded["observations"]) - recorded["actions"]).max()


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("name", LAYERS)
def test_every_export_gives_pytorchs_actions(name, export):
    policy = exported(name, export)
    assert "; ".join(str(leaf) for leaf, _ in policy.actor.leaves()) == LAYERS[name]
    assert error(policy.run, name) < 1e-5 and policy.example_error < 1e-6


@pytest.mark.parametrize("name", LAYERS)
def test_the_header_of_a_saved_copy_gives_pytorchs_actions_on_the_core(tmp_path, name):
    codegen.save(exported(name), tmp_path / "copy.h5")
    with running(codegen.load(tmp_path / "copy.h5")) as core:
        assert error(core.run, name) < 1e-5
        first = core.run(observations := np.load(ONNX / f"{name}.npz")["observations"][:4])
        assert np.array_equal(core.run(observations), first), "a reset must forget everything"


@pytest.mark.parametrize(
    ("name", "precision", "allowed"),
    [
        *((name, "int16", 2e-3) for name in ("activations", "lstm")),
        *((name, "int8", 0.1) for name in ("activations", "heads")),
    ],
)
def test_narrow_precisions_follow_pytorch_on_the_core(name, precision, allowed):
    """On the sequence of usual size, which is what those tolerances are stated for."""
    policy, recorded = exported(name), np.load(ONNX / f"{name}.npz")
    with running(policy, files=sources(policy, precision=precision)) as core:
        errors = core.run(recorded["observations"][:, :1]) - recorded["actions"][:, :1]
    assert np.abs(errors).max() < allowed


def test_the_example_is_what_onnx_runtime_gives():
    example, session = exported("locomotion").example, runtime(ONNX / "locomotion-dynamo-20-dynamic.onnx")
    actions = [session.run(None, {"obs": step})[0] for step in example.observations]
    assert np.abs(actions - example.actions).max() < 1e-5


def test_a_clamp_outside_the_network_is_the_policys_and_is_reached():
    policy, actions = exported("clamped"), np.load(ONNX / "clamped.npz")["actions"]
    assert (str(policy.action_clip), str(policy.action_scale)) == (
        "clip to [-0.5, 1]",
        "scale by 0.25, add 0.1",
    )
    assert policy.bounded and (actions.min(), actions.max()) == pytest.approx((-0.025, 0.35))


@pytest.mark.parametrize("output", [None, "mean"])
def test_several_outputs_are_listed_without_the_states(output):
    with pytest.raises(CodegenError, match=r"'mu' \[1, 3\], 'value' \[1, 1\]. Constant: 'log_std' \[1, 3\]$"):
        codegen.load(ONNX / "heads-script-11.onnx", output=output)
    assert codegen.load(ONNX / "heads-script-11.onnx", output="value").output_size == 1


def test_a_graph_without_a_normaliser_needs_a_word_from_the_user():
    with pytest.raises(CodegenError, match=r"no normaliser at its input.*normalizer=.none"):
        codegen.load(ONNX / "squashed-script-11.onnx")
    assert error(codegen.load(ONNX / "locomotion-script-11.onnx").run, "locomotion") < 1e-5


def test_the_hash_covers_the_data_file(tmp_path):
    for suffix in (".onnx", ".onnx.data"):
        shutil.copy(ONNX / f"flyer{suffix}", tmp_path)
    before, data = load_raw(tmp_path / "flyer.onnx").sha256, tmp_path / "flyer.onnx.data"
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert load_raw(tmp_path / "flyer.onnx").sha256 != before


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("absent.data", "'absent.data', which is missing"),
        ("../weights", "outside the model's folder"),
        ("link", "outside the model's folder"),
        ("short", "cut short"),
    ],
)
def test_the_data_file_must_be_whole_and_in_the_models_folder(tmp_path, location, message):
    model, folder = onnx.load(ONNX / "flyer.onnx", load_external_data=False), tmp_path / "model"
    folder.mkdir()
    shutil.copy(ONNX / "flyer.onnx.data", tmp_path / "weights")
    (folder / "link").symlink_to(tmp_path / "weights")
    (folder / "short").write_bytes((tmp_path / "weights").read_bytes()[:-4])
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    (folder / "flyer.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(CodegenError, match=message):
        load_raw(folder / "flyer.onnx")
