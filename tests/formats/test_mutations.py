"""Whatever the damage, a parser refuses with a message or gives a policy that replays its example."""

from contextlib import suppress
from functools import cache
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import codegen
from tests.support.policies import DATA, checkpoint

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
