"""Whatever stops a command that writes, every file is whole, and all are old or all are new."""

import ctypes
import os
import resource
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from tests.support.command import codegen_command, in_this_process
from tests.support.policies import checkpoint

FOLDER = "mön dossier"
WRITERS = {
    "export": ["export", "--split", "--out", FOLDER],
    "adapter": [
        "export",
        "--firmware",
        "px4",
        "--policy-hz",
        100,
        "--format",
        "c",
        "--allow-unflown",
        "--out",
        FOLDER,
    ],
    "convert": ["convert", f"{FOLDER}/copie été.tar", "--force"],
    "bench": ["bench", "--counter", FOLDER],
    "evaluate": ["evaluate", "--env", "quadrotor", "--episodes", 1, "--report", f"{FOLDER}/a b.html"],
}
_DROP_CAPABILITY, _OVERRIDE_PERMISSIONS = 24, 1


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Holds a user's file, and an earlier export of another policy."""
    monkeypatch.chdir(tmp_path)
    in_this_process("export", checkpoint("ppo.h5"), "--split", "--out", FOLDER)
    (tmp_path / FOLDER / "notes.txt").write_text("mine")
    shutil.copy(checkpoint("gru.h5"), tmp_path / "é 1.h5")
    return tmp_path / FOLDER


def arguments(writer):
    command, *options = WRITERS[writer]
    return command, "é 1.h5", *options


def failing(monkeypatch, function, error, at):
    calls, real = count(), getattr(os, function)

    def fail(*given):
        if next(calls) == at:
            raise error
        return real(*given)

    monkeypatch.setattr(os, function, fail)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.usefixtures("brief_trials")
def test_a_full_disk_is_named_and_changes_nothing(folder, monkeypatch, writer):
    before = contents(folder)
    written_first = 2 if WRITERS[writer][0] == "export" else 0
    failing(monkeypatch, "fsync", OSError(28, "No space left on device"), at=written_first)
    with pytest.raises(SystemExit, match=f"cannot write {FOLDER}/.*: No space left"):
        in_this_process(*arguments(writer))
    assert contents(folder) == before


@pytest.mark.parametrize(("function", "outcome"), [("fsync", "old"), ("replace", "new")])
def test_ctrl_c_never_mixes_two_policies(folder, monkeypatch, function, outcome):
    states = {"old": contents(folder)}
    failing(monkeypatch, function, KeyboardInterrupt, at=3)
    with pytest.raises(SystemExit, match="130"):
        in_this_process(*arguments("adapter"))
    interrupted = contents(folder)
    in_this_process(*arguments("adapter"))
    states["new"] = contents(folder)
    assert interrupted == states[outcome] and folder / "policy.c" not in states["new"]


def test_a_file_size_limit_leaves_every_earlier_file_whole(folder):
    before = contents(folder)
    done = codegen_command(
        *arguments("export"), prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert done.returncode == 1 and "cannot write" in done.stderr and contents(folder) == before


@pytest.mark.parametrize("locked", [".", "policy.c"])
def test_what_is_read_only_stays_so(folder, locked):
    def as_any_user():
        ctypes.CDLL(None).prctl(_DROP_CAPABILITY, _OVERRIDE_PERMISSIONS, 0, 0, 0)

    before = contents(folder)
    (folder / locked).chmod(0o555)
    done = codegen_command(*arguments("export"), preexec_fn=as_any_user if os.geteuid() == 0 else None)
    assert done.returncode == 1 and "cannot write" in done.stderr and done.stderr.count("\n") == 1
    assert contents(folder) == before


def test_a_private_file_stays_private(folder):
    (folder / "policy.c").chmod(0o600)
    in_this_process(*arguments("export"))
    assert (folder / "policy.c").stat().st_mode & 0o777 == 0o600


def test_accents_reach_a_terminal_that_lacks_them_and_a_compiler(folder):
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "TMPDIR": str(folder)}
    done = codegen_command(*arguments("bench"), env=environment)
    assert done.returncode == 0 and r"m\xf6n dossier" in done.stdout and (folder / "count_cycles.c").is_file()


@pytest.mark.parametrize(
    ("unbuffered", "options", "status"), [("", [], 141), ("1", [], 141), ("", ["-h"], 0)]
)
def test_a_closed_pipe_ends_an_export_quietly_and_whole(folder, unbuffered, options, status):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "codegen", *arguments("export"), *options]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, b"")
    if not options:
        written = contents(folder)
        in_this_process(*arguments("export"))
        assert written == contents(folder)


def test_a_report_that_cannot_be_printed_is_a_failure(folder):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "codegen", "inspect", "é 1.h5"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr and done.stderr.count("\n") == 1
