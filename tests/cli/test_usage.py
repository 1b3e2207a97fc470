import os
import shlex
import subprocess
import sys

import pytest

from codegen.cli.parsing import as_flags
from tests.support.command import in_this_process, parsed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fly a.h5", "No such command 'fly'"),
        ("exprot a.h5", "Did you mean 'export'?"),
        ("export", "Missing argument 'FILE'"),
        ("export a.h5 --target z80", "cortex-m4f"),
        ("export a.h5 --normaliser none", "--normalizer)"),
        ("export a.h5 --quick", "No such option: --quick"),
        ("export a.h5 firmware/src", "unexpected extra argument(s) (firmware/src)"),
        ("export a.h5 --action-clip -1 0 1", "LOW HIGH for each action"),
        ("train pendulum --resume --force", "not both"),
        ("export a.h5 --tolerance 0", "not a positive number"),
        ("train pendulum --learning_rate 0.1", "--learning-rate"),
        ("train pendulum --steps 1.5", "not a whole number"),
        ("train pendulum --hidden 8,0", "0 is not 1 or more"),
        ("train quadrotor --airframe ''", "after --airframe is empty"),
        ("train quadrotor --out=", "after --out= is empty"),
        ("evaluate a.h5 --env pendulum --min-success 95", "not from 0 to 1"),
        ("evaluate a.h5 --env pendulum --min-return nan", "not a number"),
        ("evaluate a.h5 --env pendulum --report out", "such as out/evaluation.html"),
    ],
)
def test_wrong_usage_is_named_and_exits_with_2(capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        in_this_process(*shlex.split(line))
    assert message in capsys.readouterr().err


def test_numbers_as_people_write_them():
    given = parsed(
        shlex.split("inspect --action-clip -inf -1e-3 --action-scale 2 -.5 1.h5 --action-offset=-1")
    )
    assert given["action_clip"] == ([-float("inf")], [-0.001])
    assert (given["action_scale"], given["action_offset"], str(given["path"])) == ([2, -0.5], [-1], "1.h5")
    given = parsed(shlex.split(f"train pendulum --steps 3e6 --environments 1_024 --seed {2**63 - 1}"))
    assert (given["steps"], given["environments"], given["seed"]) == (3_000_000, 1024, 2**63 - 1)


def test_the_version(capsys):
    in_this_process("--version")
    assert capsys.readouterr().out.startswith("policy-codegen 0.")


def test_no_command_lists_them_all(capsys):
    with pytest.raises(SystemExit, match="2"):
        in_this_process()
    assert {"export", "verify", "train"} <= set(capsys.readouterr().out.split())


def test_a_refusal_shows_pythons_keywords_as_options():
    message = "give `force=True`, `gru='fast'`, `td3_clamp=False` or `policy_hz` to `codegen convert`"
    assert as_flags(message) == "give --force, --gru fast, --no-td3-clamp or --policy-hz to `codegen convert`"


def test_a_shell_completes_a_choice():
    asked = {
        "_CODEGEN_COMPLETE": "complete_bash",
        "COMP_WORDS": "codegen export --firmware cr",
        "COMP_CWORD": "3",
    }
    assert (
        subprocess.check_output([sys.executable, "-m", "codegen"], env=os.environ | asked) == b"crazyflie\n"
    )
