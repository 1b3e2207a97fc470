from dataclasses import replace

import numpy as np
import pytest

import trainer
from codegen import CodegenError
from codegen.model.closed_loop import play, require_fit
from codegen.model.training import Score
from tests.support.policies import raptor
from tests.support.tasks import Counter
from trainer.environments import Quadrotor


class Nearing(Counter):
    """Is on its target at ages 2 and 3, and far away otherwise. The third one's time is up at age 2."""

    def advance(self, actions):
        return super().advance(actions)._replace(truncated=(self.state[0] == 2) & (np.arange(4) == 2))

    def errors(self):
        return np.abs(self.state[0] - 2.5) - 0.4


def test_each_episode_is_judged_at_its_own_end():
    """The odd ones fail while on target, and the first ends 2.1 away."""
    environment = Nearing(trainer.Settings(environments=4))
    results = play(environment, lambda observations: (observations, np.zeros(4, bool)))
    assert results.returns.tolist() == [15, 6, 3, 6] and results.succeeded.tolist() == [0, 0, 1, 0]
    assert results.score == Score(4, 7.5, 0.25, np.inf)


def test_a_policy_fits_by_what_its_numbers_mean():
    plain = "Position.OrientationRotationMatrix.LinearVelocity.AngularVelocity.ActionHistory(1)"
    environment = Quadrotor(trainer.Settings(environments=1, observation=plain, control_hz=60))
    require_fit(replace(raptor(), example=None, control_hz=1 / 0.01667), environment)
    with pytest.raises(CodegenError, match="trained at 61 Hz"):
        require_fit(replace(raptor(), example=None, control_hz=61), environment)
