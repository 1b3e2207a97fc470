"""A mistake in the user's environment or reward gets one line, from every command that runs it."""

import json
import sys

import pytest

import codegen
from codegen.model import Policy
from tests.support.command import in_this_process
from tests.support.policies import ROOT, Seeded

HEAD = "import numpy as np\nfrom trainer.environments import Outcome, Pendulum, Quadrotor\n"
COMMANDS = {
    "train": ["train", "mine:Task", "--steps", 1],
    "sweep": ["train", "mine:Task", "--steps", 1, "--seeds", 0, "--jobs", 1],
    "evaluate": ["evaluate", ROOT / "examples/hover.h5", "--env", "mine:Task", "--episodes", 1],
}


def method(base, signature, body):
    return f"class Task({base}):\n    def {signature}:\n        {body}\n"


def refusal(folder, source, command):
    (folder / "mine.py").write_text(HEAD + source)
    with pytest.raises(SystemExit) as stopped:
        in_this_process(*COMMANDS[command])
    assert "\n" not in stopped.value.code
    return stopped.value.code


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_names_their_line_and_not_numpys(tmp_path, command):
    source = method("Quadrotor", "reward(self, state)", "return np.linalg.inv(state.position)")
    assert "mine.py:5: mine:Task raised LinAlgError: Last 2" in refusal(tmp_path, source, command)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Task(:\n", "mine.py:3: mine:Task raised SyntaxError"),
        ("import absent\n", "mine.py:3: mine:Task raised ModuleNotFoundError: No module named 'absent'"),
        (
            "def Task():\n    raise BrokenPipeError('the\\nrig')",
            "mine.py:4: mine:Task raised BrokenPipeError: the rig",
        ),
        ("def Task(size): ...", "mine:Task does not work as an environment must: TypeError"),
        (method("Pendulum", "observe(self)", "return self.state.T"), "[48, 4]; for its 48 environments"),
        (method("Quadrotor", "reward(self, state)", "return state.position"), "rewards as float32 [3, 1024]"),
        (
            method("Pendulum", "advance(self, a)", "return Outcome(a[0], np.zeros(self.count, int))"),
            "terminated as int64",
        ),
    ],
)
def test_usual_mistakes(tmp_path, source, message):
    assert message in refusal(tmp_path, source, "train")


def swung(folder, source):
    (folder / "mine.py").write_text(HEAD + source)
    codegen.save(Policy(Seeded().dense(3, 1)), "swinger.h5")
    in_this_process("evaluate", "swinger.h5", "--env", "mine:Task", "--episodes", 1, "--json")


def test_what_they_print_stays_out_of_the_json(tmp_path, capsys):
    swung(tmp_path, "print('hello')\nTask = Pendulum")
    said = capsys.readouterr()
    assert json.loads(said.out)["episodes"] == 1 and said.err == "hello\n"


def test_no_evaluation_passes_on_rewards_that_are_no_numbers(tmp_path):
    with pytest.raises(SystemExit, match="reward that is not a finite number"):
        swung(tmp_path, method("Pendulum", "advance(self, a)", "return Outcome(a[0] * np.nan, a[0] > 9)"))


def test_a_fault_of_ours_is_not_blamed_on_them(monkeypatch):
    monkeypatch.setattr("trainer.environments.Pendulum.observe", None)
    with pytest.raises(TypeError):
        in_this_process("train", "pendulum")
