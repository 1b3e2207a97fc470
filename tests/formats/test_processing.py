"""The normaliser, clip, scale and offset that options add to any source."""

import json

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from tests.support.command import codegen_command
from tests.support.graphs import load_raw
from tests.support.policies import ONNX, SB3, Seeded, checkpoint

SQUASHED = ONNX / "squashed-script-11.onnx"


def statistics(size):
    return 101325.123 + np.arange(size), np.linspace(1, 400, size)


@pytest.mark.parametrize("path", [checkpoint("gru.h5"), checkpoint("td3.h5"), SQUASHED], ids=lambda p: p.stem)
@pytest.mark.parametrize("suffix", [".json", ".npz"])
def test_they_surround_any_source_in_order(tmp_path, path, suffix):
    bare = load_raw(path)
    (mean, var), scale = statistics(bare.input_size), np.linspace(-2, 3, bare.output_size)
    fields, file = (
        {"mean": mean[None], "var": var, "epsilon": 0.1, "clip": 2},
        tmp_path / f"statistics{suffix}",
    )
    if suffix == ".npz":
        np.savez(file, **fields)
    else:
        file.write_text(json.dumps(fields, default=list))
    policy = codegen.load(path, normalizer=file, action_clip=(-0.1, 0.2), action_scale=scale, action_offset=7)
    raw = mean + 30 * Seeded().values(9, 4, bare.input_size)
    expected = bare.run(((raw - mean) / np.sqrt(var + 0.1)).clip(-2, 2)).clip(-0.1, 0.2) * scale + 7
    assert np.abs(policy.run(raw) - expected).max() < 1e-9
    assert policy.example_error < 1e-5 and policy.sha256 != bare.sha256


def test_a_large_scale_does_not_turn_an_examples_rounding_into_a_mismatch():
    assert codegen.load(checkpoint("gru.h5"), action_scale=1e4).example is not None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_std_takes_its_epsilon_outside_the_root(tmp_path, encoding):
    (tmp_path / "n.json").write_text(json.dumps({"mean": [1] * 7, "std": [3] * 7, "eps": 1}), encoding)
    policy = codegen.load(SQUASHED, normalizer=tmp_path / "n.json")
    assert policy.normaliser.run(np.full(7, 9)).tolist() == [2] * 7 and policy.observation_clip is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mean": [0] * 6}, "mean has 6 values, but this policy needs 7"),
        ({"mean": [[0], [1, 2]]}, "flat list"),
        ({"mean": ["0"] * 7}, "must be real numbers"),
        ({"mean": [float("nan")] * 7}, "is nan"),
        ({"var": [-1] * 7}, "must not be negative"),
        ({"var": [0] * 7, "epsilon": 0}, "input 0 has no spread"),
        ({"std": [1] * 7}, "one var or std"),
        ({"scale": 2}, "'scale' is unknown"),
        ({"clip": 0}, "a clip of 0"),
    ],
)
def test_a_bad_normaliser_is_refused(tmp_path, change, message):
    (tmp_path / "n.json").write_text(json.dumps({"mean": [0] * 7, "var": [1] * 7} | change))
    with pytest.raises(CodegenError, match=f"n.json: .*{message}"):
        codegen.load(SQUASHED, normalizer=tmp_path / "n.json")


def test_an_npz_never_unpickles(tmp_path):
    np.savez(tmp_path / "n.npz", mean=np.array([{}]), var=np.ones(7))
    with pytest.raises(CodegenError, match="not an array of numbers"):
        codegen.load(SQUASHED, normalizer=tmp_path / "n.npz")


@pytest.mark.parametrize(
    "path", [checkpoint("ppo.h5"), ONNX / "locomotion-script-11.onnx"], ids=lambda p: p.stem
)
def test_nothing_is_normalised_twice(tmp_path, path):
    mean, var = statistics(codegen.load(path).input_size)
    np.savez(tmp_path / "n.npz", mean=mean, var=var)
    with pytest.raises(CodegenError, match="normalise twice"):
        codegen.load(path, normalizer=tmp_path / "n.npz")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_scale": [1, 2]}, "`action_scale`: 2 values were given"),
        ({"action_clip": (1, -1)}, "`action_clip`: no number lies between"),
        ({"action_offset": float("inf")}, "`action_offset`"),
        ({"gru": "fast"}, "does not apply to an ONNX model"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(CodegenError, match=message):
        load_raw(SQUASHED, **options)


def test_export_says_what_the_header_includes(tmp_path):
    def included(*arguments):
        lines = codegen_command("export", *arguments, "--out", tmp_path).stdout.splitlines()
        rows = {line[:17].strip(): line[17:] for line in lines}
        return [rows[name] for name in ("Normaliser", "Observation clip", "Action clip", "Action scale")]

    assert included(SB3 / "td3.zip", "--normalizer", "none")[:3] == ["none"] * 3
    options = "--action-clip", -0.25, 0.5, "--action-scale", 2, "--action-offset", -1
    assert included(SB3 / "ppo.zip", "--normalizer", SB3 / "ppo.pkl", *options) == [
        "included: standardize",
        "included: clip to [-4, 4] once normalised",
        "included: clip to [-0.25..0, -0.2..0.5]",
        "included: scale by 2, add -1",
    ]
    assert "action_scale      scale by 2, add -1" in (tmp_path / "policy.h").read_text()


def test_a_refusal_writes_nothing(tmp_path):
    result = codegen_command("export", SB3 / "sac.zip", "--out", tmp_path / "out")
    assert result.returncode == 1 and "--normalizer" in result.stderr and not (tmp_path / "out").exists()
