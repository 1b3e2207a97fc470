"""RLtools' layout of 2023, in which Learning to Fly published its policies."""

import re

import h5py
import numpy as np
import pytest

import codegen
from codegen import CodegenError
from tests.support.policies import IMPORTED

HEADER, EXAMPLE = IMPORTED / "rltools_v1.h", IMPORTED / "rltools_v1.npz"
OBSERVATIONS, ACTIONS = np.load(EXAMPLE).values()


def test_the_header_replays_its_own_example_and_gives_the_recorded_actions():
    policy = codegen.load(HEADER)
    assert policy.example_error < 1e-6 and np.abs(policy.run(OBSERVATIONS) - ACTIONS).max() < 1e-6


def test_a_normaliser_beside_the_actor_is_applied(tmp_path):
    text = HEADER.read_text().partition("namespace rl_tools::checkpoint::observation")[0]
    for name, value in (("mean", 3), ("std", 2)):
        text += f"""namespace observation_{name} {{ const float memory[] = {{{f"{value}, " * 6}}};
            using CONTAINER_SPEC = rl_tools::matrix::Specification<float, unsigned long, 1, 6>; }}"""
    (tmp_path / "actor.h").write_text(re.sub("rl_tools::checkpoint::", "", text))
    assert np.abs(codegen.load(tmp_path / "actor.h").run(3 + 2 * OBSERVATIONS) - ACTIONS).max() < 1e-6


@pytest.mark.parametrize("names", [("layers/0", "layers/1"), ("input_layer", "output_layer")])
def test_the_hdf5_needs_its_activations_stated_or_shown(tmp_path, names):
    with h5py.File(path := tmp_path / "actor.h5", "w") as file:
        for name, layer in zip(names, codegen.load(HEADER).actor.layers, strict=True):
            file[f"actor/{name}/weights/parameters"] = layer.weights
            file[f"actor/{name}/biases/parameters"] = layer.biases[None]
    with pytest.raises(CodegenError, match="do not name their activations"):
        codegen.load(path)
    with pytest.raises(CodegenError, match="take only these"):
        codegen.load(path, activations="gelu,none")
    for options in ({"activations": "fast_tanh,fast_tanh"}, {"example": EXAMPLE}):
        assert np.abs(codegen.load(path, **options).run(OBSERVATIONS) - ACTIONS).max() < 1e-6
