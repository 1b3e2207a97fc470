"""Whatever the damage, a parser refuses with a message, or gives a policy that still works."""

import io
from functools import cache
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import codegen
from tests.support.policies import DATA, IMPORTED, ONNX, SB3, TFLITE, TORCH, checkpoint

PIECES = [b"", b"\0", b"\n", b"\xff", b"9" * 30, b"namespace ", *b'0 - { } , < " /*'.split()]


@cache
def original(kind):
    if kind == "tar":
        return (DATA / "version_1.tar").read_bytes()
    with TemporaryDirectory() as folder:
        policy = codegen.load(checkpoint("multi_agent.h5"))
        return codegen.export(policy, folder, format="rltools").files[0].read_bytes()


@cache
def known(kind):
    """The undamaged file's example, which RLtools computed."""
    return codegen.load(DATA / "version_1.tar" if kind == "tar" else checkpoint("multi_agent.h5")).example


def loaded(path, **options):
    try:
        return codegen.load(path, **options)
    except codegen.CodegenError as refusal:
        assert str(refusal).startswith(f"{path}: ") and len(str(refusal)) < 2000
        return None


@pytest.mark.parametrize("kind", ["tar", "header"])
@settings(max_examples=150)
@given(edits=st.lists(st.tuples(st.integers(0, 2**20), st.sampled_from(PIECES)), min_size=1, max_size=3))
def test_damage_never_gives_another_kind_of_error(tmp_path_factory, kind, edits):
    content = bytearray(original(kind))
    used = [index for index, byte in enumerate(content[:-40]) if byte]
    for position, piece in edits:
        start = used[position % len(used)]
        content[start : start + max(1, len(piece))] = piece
    path = tmp_path_factory.getbasetemp() / f"damaged_{kind}"
    path.write_bytes(content)
    if policy := loaded(path):
        # Damage may take the example along, and then nothing can prove the weights.
        assert policy.example is None or np.allclose(
            policy.run(known(kind).observations), known(kind).actions, atol=1e-4
        )


def damaged(content, edits):
    changed = bytearray(content)
    for position, byte in edits:
        changed[position * 7919 % len(changed)] = byte
    return bytes(changed)


def rezipped(content, path, edits):
    """Damages one entry, in a zip in a zip if the path is that long, and keeps the checksums right."""
    buffer = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as source, ZipFile(buffer, "w") as target:
        for name in source.namelist():
            entry = source.read(name)
            if name.endswith(path[0]):
                entry = rezipped(entry, path[1:], edits) if path[1:] else damaged(entry, edits)
            target.writestr(name, entry)
    return buffer.getvalue()


# The file, what settles it, and the entries to go into.
RECURRENT = SB3 / "recurrent.zip", {"normalizer": SB3 / "recurrent.pkl"}
IMPORTS = {
    "onnx": (ONNX / "heads-script-17-dynamic.onnx", {"output": "mu"}, ""),
    "sb3 zip": (*RECURRENT, ""),
    "sb3 settings": (*RECURRENT, "data"),
    "sb3 weights": (*RECURRENT, "policy.pth data.pkl"),
    "sb3 dict": (SB3 / "dict_dqn.zip", {"normalizer": SB3 / "dict_dqn.pkl"}, "data"),
    "state dict": (TORCH / "rl_games_lstm.pt", {"activations": "elu,elu,none"}, "data.pkl"),
    "named": (
        TORCH / "named.pt",
        {"activations": "relu,tanh,none", "output": "net.trunk+net.mean"},
        "data.pkl",
    ),
    "script module": (TORCH / "script_cells.pt", {}, "data.pkl"),
    "script code": (TORCH / "script_residual.pt", {"output": "0"}, "__torch__.py"),
    "traced inputs": (TORCH / "traced_senses.pt", {}, "traced_inputs.pkl"),
    "tflite": (TFLITE / "graph.tflite", {}, ""),
    "tflite of an open batch": (TFLITE / "open_batch.tflite", {}, ""),
    "tflite array": (TFLITE / "tflite_float.cpp", {}, ""),
    "header of 2023": (IMPORTED / "rltools_v1.h", {}, ""),
}
EDITS = st.lists(st.tuples(st.integers(0, 2**20), st.integers(0, 255)), min_size=1, max_size=2)


@pytest.mark.parametrize("kind", IMPORTS)
@settings(max_examples=20)
@given(edits=EDITS)
@example(edits=[])
def test_a_damaged_import_is_refused_or_still_gives_the_recorded_actions(tmp_path_factory, kind, edits):
    source, options, entries = IMPORTS[kind]
    path, content = tmp_path_factory.getbasetemp() / "damaged", source.read_bytes()
    path.write_bytes(rezipped(content, entries.split(), edits) if entries else damaged(content, edits))
    recording = source.with_name(source.stem.partition("-")[0] + ".npz")
    policy = loaded(path, example=recording, **options)
    assert policy or edits
    if policy:
        recorded = np.load(recording)
        assert np.allclose(policy.run(recorded["observations"]), recorded["actions"], atol=1e-3)


@pytest.mark.parametrize("option", ["normalizer", "example"])
@settings(max_examples=25)
@given(edits=EDITS)
def test_a_damaged_companion_is_refused_or_leaves_the_weights_alone(tmp_path_factory, option, edits):
    path, source = tmp_path_factory.getbasetemp() / "damaged", SB3 / "dict_sac.zip"
    path.write_bytes(
        damaged(source.with_suffix(".pkl" if option == "normalizer" else ".npz").read_bytes(), edits)
    )
    if policy := loaded(source, **{"normalizer": source.with_suffix(".pkl"), option: path}):
        bare = codegen.load(source, normalizer="none")
        assert np.array_equal(policy.actor.layers[-1].weights, bare.actor.layers[-1].weights)
