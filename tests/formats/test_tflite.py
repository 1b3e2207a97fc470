"""TFLite models, against the actions of TFLite's own interpreter."""

import numpy as np
import pytest

import codegen
from codegen import CodegenError
from tests.support.builds import running
from tests.support.graphs import load_raw
from tests.support.policies import IMPORTED, TFLITE


@pytest.mark.parametrize(
    "name", ["tflite_float.tflite", "tflite_float.cpp", "graph.tflite", "open_batch.tflite"]
)
def test_the_header_gives_the_interpreters_actions(name):
    recorded = np.load((TFLITE / name).with_suffix(".npz"))
    with running(load_raw(TFLITE / name)) as core:
        assert np.abs(core.run(recorded["observations"]) - recorded["actions"]).max() < 1e-5


def test_an_array_may_be_decimal_and_hold_comments(tmp_path):
    numbers = ", /* 1, */\n".join(map(str, (TFLITE / "tflite_float.tflite").read_bytes()))
    array = f"const unsigned char net[] = {{ // {{\n{numbers},}};\n"
    (tmp_path / "net.cc").write_text(array)
    assert codegen.load(tmp_path / "net.cc", example=TFLITE / "tflite_float.npz").example_error < 1e-5
    for text, message in [(2 * array, "holds 2 TFLite models"), (array[:-50], "cut short")]:
        (tmp_path / "net.cc").write_text(text)
        with pytest.raises(CodegenError, match=message):
            load_raw(tmp_path / "net.cc")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (TFLITE / "tflite_int8.tflite", "give the float model"),
        (IMPORTED / "keras_weights.h5", "TFLiteConverter"),
    ],
)
def test_what_is_not_read_gets_a_remedy(path, message):
    with pytest.raises(CodegenError, match=message):
        load_raw(path)
