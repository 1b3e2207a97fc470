"""--precision and --tolerance, through the command line."""

import json
import re

from tests.support.command import codegen_command
from tests.support.policies import checkpoint

GRU = checkpoint("gru.h5")


def test_export_prints_the_error_and_refuses_past_a_tolerance(tmp_path):
    export = "export", GRU, "--precision", "int8", "--out"
    error = float(re.search(r"Error +at most (\S+)", codegen_command(*export, tmp_path / "kept").stdout)[1])
    refused = codegen_command(*export, tmp_path / "refused", "--tolerance", error / 1000)
    assert 1e-3 < error < 0.1 and (tmp_path / "kept/policy.h").is_file()
    assert refused.returncode == 1 and "--tolerance" in refused.stderr and not (tmp_path / "refused").exists()


def test_int16_widens_every_layer_rather_than_refuse(tmp_path):
    options = "--precision", "int16", "--tolerance", 2e-6, "--out", tmp_path
    assert "every layer has 32 bits" in codegen_command("export", checkpoint("mlp.h5"), *options).stdout


def test_verify_holds_a_precision_to_its_own_tolerance():
    result = codegen_command("verify", GRU, "--precision", "int16", "--target", "cortex-m7", "--json")
    report = json.loads(result.stdout)
    assert report["passed"] and 1e-5 < report["error"] < 2e-3
