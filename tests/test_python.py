"""The libraries at a prompt: usual mistakes, and what a notebook shows."""

import pytest

import codegen
import trainer
from tests.support.policies import ROOT, SB3
from trainer.environments import Pendulum
from trainer.settings import read_settings

HOVER = ROOT / "examples/hover.h5"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda out: codegen.export(HOVER, out), "expected a policy"),
        (lambda out: codegen.save(out / "a.h5", codegen.load(HOVER)), "expected a policy"),
        (lambda out: codegen.export(codegen.load(HOVER), out, airframe="family"), "one aircraft"),
        (lambda out: codegen.load(HOVER, action_clip=1), "give a pair"),
        (lambda out: codegen.load(ROOT / "examples"), "this is a folder"),
        (lambda out: trainer.train(Pendulum(trainer.Settings()), out), "not one Pendulum"),
        (lambda out: trainer.train("quadcopter", out), "not quadrotor, pendulum or module:factory"),
        (lambda out: trainer.train("envs/mine.py:Task", out), "give a module and not a file"),
        (lambda out: trainer.train("pendulum", out, init=SB3 / "ppo.zip"), "`codegen convert` takes"),
        (lambda out: trainer.sweep("pendulum", out, [0, 1], stps=1), "did you mean steps"),
        (lambda out: trainer.sweep("pendulum", out, [0, 1], seed=1), "not both"),
    ],
)
def test_mistakes_are_refusals(tmp_path, call, message):
    with pytest.raises(codegen.CodegenError, match=message):
        call(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = 1\r\nalgorithm = ppo\r\n", "in 'algorithm = ppo'"),
        ("[ppo]\nepochs = 2", "leave out the heading 'ppo'"),
        ('airframe = "x500"', "as --airframe"),
        ("environments = 0", "from 1 to 1,048,576"),
    ],
)
def test_a_settings_file_shows_its_mistake(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(codegen.CodegenError, match=message):
        read_settings(tmp_path / "mine.toml")


def test_results_show_in_a_few_lines(tmp_path):
    result = trainer.train("pendulum", steps=1)
    assert "3 to 1: standardize, dense relu" in repr(result) and len(repr(result)) < 400
    assert len(repr(codegen.export(result.policy, tmp_path))) < 400 + 2 * len(str(tmp_path))
    assert "export" in dir(codegen) and "train" in dir(trainer)
