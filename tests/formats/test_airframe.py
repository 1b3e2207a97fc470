import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

import codegen
from codegen import CodegenError
from codegen.model.airframe import CRAZYFLIE
from tests.formats.test_tar import entries
from tests.support.command import codegen_command
from tests.support.policies import raptor_shaped

FLYING = replace(raptor_shaped(), airframe=CRAZYFLIE)


@pytest.mark.parametrize("suffix", [".h5", ".tar"])
def test_an_airframe_is_stored_exactly(tmp_path, suffix):
    codegen.save(FLYING, tmp_path / f"policy{suffix}")
    np.testing.assert_equal(vars(codegen.load(tmp_path / f"policy{suffix}").airframe), vars(CRAZYFLIE))


def test_an_airframe_changes_nothing_that_px4_reads(tmp_path):
    codegen.save(FLYING, tmp_path / "with.tar")
    codegen.save(raptor_shaped(), tmp_path / "without.tar")
    without = list(entries(tmp_path / "without.tar").items())
    assert list(entries(tmp_path / "with.tar").items())[: len(without)] == without


def test_a_damaged_airframe_is_refused(tmp_path):
    codegen.save(FLYING, tmp_path / "policy.h5")
    with h5py.File(tmp_path / "policy.h5", "r+") as file:
        file["policy_codegen/airframe"].attrs["mass"] = "-1"
    with pytest.raises(CodegenError, match="mass must be positive"):
        codegen.load(tmp_path / "policy.h5")


def test_inspect_shows_the_airframe(tmp_path):
    codegen.save(FLYING, tmp_path / "policy.h5")
    assert (
        "crazyflie, 0.0306 kg, thrust to weight 1.47"
        in codegen_command("inspect", tmp_path / "policy.h5").stdout
    )
    assert (
        json.loads(codegen_command("inspect", tmp_path / "policy.h5", "--json").stdout)["airframe"]["mass"]
        == 0.0306
    )
