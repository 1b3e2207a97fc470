"""Whatever the damage, a parser refuses with a message or gives a policy that replays its example."""

import io
from contextlib import suppress
from functools import cache
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import codegen
from tests.support.policies import DATA, ONNX, SB3, checkpoint

PIECES = [b"", b"\0", b"\n", b"\xff", b"9" * 30, b"namespace ", *b'0 - { } , < " /*'.split()]


@cache
def original(kind):
    if kind == "tar":
        return (DATA / "version_1.tar").read_bytes()
    with TemporaryDirectory() as folder:
        policy = codegen.load(checkpoint("multi_agent.h5"))
        return codegen.export(policy, folder, format="rltools").files[0].read_bytes()


@pytest.mark.parametrize("kind", ["tar", "header"])
@settings(max_examples=300)
@given(edits=st.lists(st.tuples(st.integers(0, 2**20), st.sampled_from(PIECES)), min_size=1, max_size=3))
def test_damage_never_gives_another_kind_of_error(tmp_path_factory, kind, edits):
    content = bytearray(original(kind))
    used = [index for index, byte in enumerate(content[:-40]) if byte]
    for position, piece in edits:
        start = used[position % len(used)]
        content[start : start + max(1, len(piece))] = piece
    path = tmp_path_factory.getbasetemp() / f"damaged_{kind}"
    path.write_bytes(content)
    with suppress(codegen.CodegenError):
        assert (codegen.load(path).example_error or 0) < 1e-4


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


@pytest.mark.parametrize("kind", ["onnx", "data", "policy.pth data.pkl", "zip", "normalizer"])
@settings(max_examples=40)
@given(edits=st.lists(st.tuples(st.integers(0, 2**20), st.integers(0, 255)), min_size=1, max_size=2))
def test_damage_to_an_imported_file_never_gives_another_kind_of_error(tmp_path_factory, kind, edits):
    path, model = tmp_path_factory.getbasetemp() / "damaged", (SB3 / "recurrent.zip").read_bytes()
    with suppress(codegen.CodegenError):
        if kind == "onnx":
            path.write_bytes(damaged((ONNX / "heads-script-17-dynamic.onnx").read_bytes(), edits))
            assert codegen.load(path, output="mu").example is not None
        elif kind == "normalizer":
            path.write_bytes(damaged((SB3 / "recurrent.pkl").read_bytes(), edits))
            assert codegen.load(SB3 / "recurrent.zip", normalizer=path).input_size == 5
        else:
            path.write_bytes(damaged(model, edits) if kind == "zip" else rezipped(model, kind.split(), edits))
            assert codegen.load(path, normalizer="none").input_size == 5
