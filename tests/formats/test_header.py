"""Edits of a checkpoint.h. Headers that RLtools itself writes are read in test_with_rltools.py."""

import gzip
import re

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from tests.support.policies import WRITTEN_BY_RLTOOLS, checkpoint

ARRAY = r"constexpr float memory\[\] = \{([^}]*)\}"


def header(path, folder):
    return codegen.export(codegen.load(path), folder, format="rltools").files[0].read_text()


def numbers(match):
    return np.array([literal.strip()[:-1] for literal in match[1].split(",")[:-1]], "<f4")


def as_bytes(match):
    return (
        f"alignas(float) const unsigned char memory[] = {{{', '.join(map(str, numbers(match).tobytes()))}}}"
    )


def as_hex(match):
    return f"constexpr float memory[] = {{{', '.join(float(v).hex().upper() + 'f' for v in numbers(match))}}}"


@pytest.mark.parametrize("path", WRITTEN_BY_RLTOOLS, ids=lambda path: path.stem)
def test_our_header_reads_back_exactly(tmp_path, path):
    policy = codegen.load(path)
    header(path, tmp_path)
    again, observations = codegen.load(tmp_path / "checkpoint.h"), policy.example.observations
    assert np.array_equal(again.run(observations), policy.run(observations)) and again.name == policy.name


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(ARRAY, as_bytes, text).encode(),
        lambda text: re.sub(ARRAY, as_hex, text).encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: re.sub(r"(::|[<,=\[])", "\\1\n  ", text[text.index("#pragma") :]).encode(),
        lambda text: text.replace("namespace weights {", "namespace weights { // {\n/* } */").encode(),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["bytes", "hex floats", "Windows", "wrapped", "braces in comments", "gzip"],
)
def test_the_spelling_does_not_matter(tmp_path, change):
    (tmp_path / "changed").write_bytes(change(header(checkpoint("gru_fast.h5"), tmp_path)))
    policy = codegen.load(tmp_path / "changed")
    assert policy.example_error < 1e-6 and policy.actor.layers[1].fast


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: re.sub(r"\{\s*-?0\.\d+f", "{0.0f /* nan/inf */", text, count=1), "was NaN or infinite"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: text + "}", "never opened"),
        (lambda text: re.sub(r"\{\s*-?0\.\d+f,", "{", text, count=1), "entries, but its shape needs"),
        (lambda text: re.sub(r"\{\s*-?0\.\d+f", "{SOME_MACRO", text, count=1), "not a plain number"),
        (lambda text: text + text.replace("0.", "1."), "twice"),
        (lambda text: text.replace("gru::Conf", "lstm::Conf"), "unknown layer type 'lstm'"),
        (lambda text: text.replace("layer_1::TEMPLATE, ", ""), "in order"),
        (lambda text: "namespace rl_tools {" + "{" * 1000, "levels of nesting"),
        (lambda text: "namespace rl_tools { int x; }", "actor is missing"),
    ],
)
def test_a_damaged_header_is_refused_with_its_cause(tmp_path, change, message):
    (tmp_path / "bad.h").write_text(change(header(checkpoint("gru.h5"), tmp_path)))
    with pytest.raises(CodegenError, match=message):
        codegen.load(tmp_path / "bad.h")
