import json
from dataclasses import replace
from itertools import permutations

import pytest

import codegen
from tests.support.builds import CC, CXX
from tests.support.command import codegen_command, in_this_process, setting
from tests.support.editing import edited
from tests.support.policies import SB3, checkpoint

GRU = checkpoint("gru.h5")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_refused(result, message):
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1


def test_export_says_what_it_wrote_and_how_to_use_it(tmp_path):
    result = codegen_command("export", GRU, cwd=tmp_path)
    assert result.returncode == 0 and set(contents(tmp_path / "out")) == {"policy.h", "policy.hpp"}
    assert all(
        text in result.stdout
        for text in ("out/policy.h", "12 x 3 steps replayed", "policy_step(&state", "RAM")
    )


@pytest.mark.usefixtures("afresh")
def test_the_command_and_python_write_the_same_bytes_wherever_the_file_lies(tmp_path):
    (tmp_path / "mön dossier.h5").write_bytes(GRU.read_bytes())
    codegen_command("export", tmp_path / "mön dossier.h5", "--out", tmp_path / "a b")
    codegen.export(codegen.load(GRU), tmp_path / "python")
    assert contents(tmp_path / "a b") == contents(tmp_path / "python")


def test_without_an_example_export_says_so(tmp_path):
    with edited("ppo.h5", tmp_path / "bare.h5") as file:
        del file["example"]
    result = codegen_command("export", tmp_path / "bare.h5", "--out", tmp_path)
    assert result.returncode == 0 and "no example" in result.stdout


def test_export_replaces_its_own_output_and_removes_what_went_stale(tmp_path):
    codegen.export(codegen.load(GRU), tmp_path, split=True)
    (tmp_path / "policy.h").write_bytes((tmp_path / "policy.h").read_bytes().replace(b"\n", b"\r\n"))
    assert codegen_command("export", checkpoint("ppo.h5"), "--out", tmp_path, "--format", "c").returncode == 0
    assert set(contents(tmp_path)) == {"policy.h"} and b"Checkpoint: ppo" in contents(tmp_path)["policy.h"]


def test_another_file_needs_force_and_is_never_removed(tmp_path):
    mine = {"policy.hpp": b"// mine", "policy.c": b"// mine too"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    assert_refused(codegen_command("export", GRU, "--out", tmp_path), "--force")
    assert contents(tmp_path) == mine
    assert codegen_command("export", GRU, "--out", tmp_path, "--force").returncode == 0
    assert (
        b"namespace policy" in contents(tmp_path)["policy.hpp"]
        and contents(tmp_path)["policy.c"] == mine["policy.c"]
    )


@pytest.mark.parametrize(
    ("command", "options", "written"),
    [
        ("export", ["--out", ".", "--firmware", "cmake"], "policy.h"),
        ("export", ["--out", ".", "--format", "rltools"], "checkpoint.h"),
        ("convert", ["policy.tar"], "policy.tar"),
    ],
)
def test_force_and_allow_unfinished_each_waive_one_thing(tmp_path, monkeypatch, command, options, written):
    monkeypatch.chdir(tmp_path)
    codegen.save(replace(codegen.load(GRU), name="UNFINISHED at step 9: gru"), "cut.h5")
    (tmp_path / written).write_text("mine")
    for given, needed in permutations(["--force", "--allow-unfinished"]):
        with pytest.raises(SystemExit, match=f"give {needed}"):
            in_this_process(command, "cut.h5", *options, given)
        assert set(contents(tmp_path)) == {"cut.h5", written} and contents(tmp_path)[written] == b"mine"
    in_this_process(command, "cut.h5", *options, "--force", "--allow-unfinished")
    assert b"UNFINISHED" in contents(tmp_path)[written]


def test_a_plain_header_of_an_unfinished_policy_comes_with_a_warning(tmp_path, capsys):
    codegen.save(replace(codegen.load(GRU), name="UNFINISHED at step 9: gru"), tmp_path / "cut.h5")
    in_this_process("export", tmp_path / "cut.h5", "--out", tmp_path)
    assert "Do not fly it" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.h5"], "missing.h5: cannot read it: No such file"),
        (["."], "this is a folder; give a file"),
        ([SB3 / "ppo.pkl"], "goes after --normalizer"),
        ([GRU, "--out", "hover.h"], "--out takes a folder"),
        ([GRU, "--name", "my-policy"], "not a C identifier"),
        ([GRU, "--name", "../policy"], "not a C identifier"),
        ([GRU, "--rltools-layout", "2.2.1"], "give --format rltools"),
        ([GRU, "--name", "int"], "keyword"),
        ([GRU, "--name", "stdint"], "reserved"),
        ([GRU, "--out", "out/policy.h/a"], "cannot write out/policy.h/a/policy.h: Not a directory"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(tmp_path, arguments, message):
    codegen.export(codegen.load(checkpoint("ppo.h5")), tmp_path / "out")
    before = contents(tmp_path / "out")
    assert_refused(codegen_command("export", *arguments, cwd=tmp_path), message)
    assert contents(tmp_path / "out") == before


def test_inspect():
    report = json.loads(codegen_command("inspect", GRU, "--json").stdout)
    assert [(layer["kind"], layer["outputs"]) for layer in report["layers"]] == [
        ("dense relu", 12),
        ("gru", 10),
        ("dense identity", 4),
    ]
    assert report["parameters"] == 23 * 12 + 30 * (12 + 10 + 2) + 10 + 11 * 4
    assert "3..11   OrientationRotationMatrix" in codegen_command("inspect", GRU).stdout


@pytest.mark.parametrize("target", ["host", "cortex-m4f"])
@pytest.mark.parametrize("compilers", ["installed", "pip alone"])
def test_verify(target, compilers):
    prepare = setting(PATH="", CC="", CXX="") if compilers == "pip alone" else setting()
    result = codegen_command("verify", GRU, "--target", target, "--json", prepare=prepare)
    report = json.loads(result.stdout)
    assert result.returncode == 0 and report["passed"] and 0 < report["error"] < 1e-5
    assert compilers == "installed" or "clang" in report["compiler"]


def test_verify_fails_when_the_compiler_builds_something_else(tmp_path):
    script, breaks_relu = tmp_path / "cc", "[ -f policy.h ] && sed -i.old 's/x + size.real/x/' policy.h"
    script.write_text(f'#!/bin/sh\n{breaks_relu}\nexec {" ".join(CC.command)} "$@"\n')
    script.chmod(0o755)
    result = codegen_command("verify", GRU, "--target", "host", prepare=setting(CC=str(script)))
    assert_refused(result, "Do not fly it")
    assert "FAILED" in result.stdout


@pytest.mark.parametrize(
    ("edit", "broken"),
    [("s/total += /total -= /", "C++ evaluate"), ("s/{ ::policy_reset(&state_); }/{}/", "C++ class")],
)
def test_verify_fails_when_only_the_cpp_header_is_wrong(tmp_path, edit, broken):
    script = tmp_path / "c++"
    script.write_text(f"#!/bin/sh\nsed -i.old '{edit}' policy.hpp\nexec {' '.join(CXX.command)} \"$@\"\n")
    script.chmod(0o755)
    result = codegen_command("verify", GRU, "--json", prepare=setting(CXX=str(script)))
    assert_refused(result, "Do not fly it")
    assert [check["name"] for check in json.loads(result.stdout)["checks"] if not check["passed"]] == [broken]


def test_bench_adds_up_the_layers():
    report = json.loads(codegen_command("bench", GRU, "--json").stdout)
    assert list(report["layers"]) == ["input", "layer_0", "layer_1", "layer_2", "output"]
    assert sum(report["layers"].values()) == report["cycles"] < report["cycles_with_flash_stalls"]
    assert report["layers"]["layer_1"] > 2 * 30 * 22  # a load and a multiply-add for each weight
    assert report["microseconds"] == pytest.approx(report["cycles_with_flash_stalls"] / 168)
    assert "Modelled cycles" in codegen_command("bench", GRU).stdout
    assert "measured" in codegen_command("bench", GRU, "--target", "host").stdout


def test_convert_never_replaces_a_checkpoint_unasked(tmp_path):
    assert codegen_command("convert", GRU, tmp_path / "policy.tar").returncode == 0
    assert_refused(codegen_command("convert", checkpoint("ppo.h5"), tmp_path / "policy.tar"), "--force")
    assert codegen.load(tmp_path / "policy.tar").name == "gru"
    assert_refused(codegen_command("convert", GRU, tmp_path / "policy.onnx"), ".h5 or .tar")
