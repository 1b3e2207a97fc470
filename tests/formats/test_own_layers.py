"""Layers that RLtools lacks survive our checkpoints, and never reach RLtools as something else."""

from dataclasses import replace

import h5py
import pytest

import codegen
from codegen import CodegenError
from codegen.model import Policy, Sequential
from tests.support.policies import DATA, raptor_shaped

FIRST, *REST = raptor_shaped().actor.layers
RAPTOR_WITH_ELU = Policy(Sequential([replace(FIRST, activation="ELU"), *REST]))


def test_px4_and_rltools_get_no_file_with_such_a_layer(tmp_path):
    with pytest.raises(CodegenError, match="RLtools has no such layer as this policy's dense elu"):
        codegen.save(RAPTOR_WITH_ELU, tmp_path / "policy.tar")
    with pytest.raises(CodegenError, match="RLtools has no such layer"):
        codegen.export(RAPTOR_WITH_ELU, tmp_path, format="rltools")
    assert not list(tmp_path.iterdir())


def test_rltools_finds_no_weights_in_such_an_hdf5_file(tmp_path):
    codegen.save(RAPTOR_WITH_ELU, tmp_path / "policy.h5")
    with h5py.File(tmp_path / "policy.h5", "r+") as file:
        assert not file["actor"].keys() and file["policy_codegen"].attrs["version"] == "2"
        del file["actor"]
        file.move("policy_codegen/actor", "actor")
    with pytest.raises(CodegenError, match="unknown activation 'ELU'"):  # RLtools might mean other maths
        codegen.load(tmp_path / "policy.h5")


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        (
            "version_2.h5",
            "lstm; dense elu; dense leaky_relu; dense silu; dense gelu_erf; dense gelu_tanh;"
            " layer norm, epsilon 1e-05; elu 0.5; clip to [-0.25, 1.5]; dense elu 1.75; dense leaky_relu 0.6;"
            " gru; scale by -1.35238..1.18838, add -0.725782..1.53032;"
            " lstm; dense softsign; clip to [-0.25, 0.5]",
        ),
        ("version_2.tar", "gru; dense identity"),
    ],
)
def test_version_2_of_our_group_opens_whole(name, layers):
    policy = codegen.load(DATA / name)
    assert "; ".join(str(leaf) for leaf, _ in policy.network.leaves()) == layers
    assert (policy.name, policy.control_hz, policy.action_meaning) == ("version 2", 50, "thrust_moments")
    assert policy.example_error < 1e-6
    assert (policy.airframe.name, policy.airframe.mass, policy.airframe.fall_time) == ("test", 0.5, 0.25)
    assert policy.airframe.thrust_curve.tolist() == [0, 1, 2]
