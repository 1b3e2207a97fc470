import math
from dataclasses import replace

import h5py
import pytest

import codegen
import trainer
from codegen import CodegenError
from codegen.model.training import Conditions, Score
from tests.support.policies import raptor

LOST = Score(8, -3.5, 0.25, math.inf, "m", still_success=0.5)


@pytest.mark.parametrize(
    ("score", "flaw"),
    [
        (Score(8, 1.0), ""),
        (Score(8, 1.0, 0.9, 0.1), ""),
        (Score(8, 1.0, 0.87, 0.1), "87.0%"),
        (Score(8, 1.0, 0.87, 0.1, still_success=0.92), ""),
        (Score(8, 1.0, 0.95, 0.1, still_success=0.8), "80.0%"),
        (Score(8, 1.0, learned=False), "learned nothing"),
    ],
)
def test_a_policy_is_fit_to_fly_if_it_learned_and_holds_a_still_target(score, flaw):
    assert flaw in score.flaw and bool(flaw) == bool(score.flaw)


def test_a_run_knows_whether_it_learned():
    assert not trainer.train("pendulum", learning_rate=0, steps=1).score.learned
    assert trainer.train("pendulum", steps=20_000).score.learned


@pytest.mark.parametrize("suffix", ["h5", "tar"])
def test_the_score_and_the_conditions_are_stored(tmp_path, suffix):
    policy = replace(raptor(), score=LOST, conditions=Conditions("track", 1, 0.015, 0))
    codegen.save(policy, tmp_path / f"policy.{suffix}", allow_unflown=True)
    loaded = codegen.load(tmp_path / f"policy.{suffix}")
    assert (loaded.score, loaded.conditions) == (policy.score, policy.conditions)
    assert "inf" not in str(loaded.score)


@pytest.mark.parametrize(
    "text",
    [
        "[",
        "[]",
        "{}",
        '{"episodes": 8, "mean_return": "a"}',
        '{"episodes": 8, "mean_return": 0, "success": NaN}',
    ],
)
def test_a_damaged_score_is_refused(tmp_path, text):
    codegen.save(replace(raptor(), score=LOST), tmp_path / "policy.h5")
    with h5py.File(tmp_path / "policy.h5", "r+") as file:
        next(group for group in file.values() if "score" in group.attrs).attrs["score"] = text
    with pytest.raises(CodegenError, match="score"):
        codegen.load(tmp_path / "policy.h5")
