"""The learner that the settings name."""

from codegen.model import Policy
from trainer.algorithms.bptt import BPTT
from trainer.algorithms.distillation import Distillation
from trainer.algorithms.learner import Learner
from trainer.algorithms.ppo import PPO
from trainer.algorithms.sac import SAC
from trainer.environments import Environment
from trainer.runs.fine_tuning import trainable

LEARNERS: dict[str, type[Learner]] = {"bptt": BPTT, "ppo": PPO, "sac": SAC, "distill": Distillation}


def new_learner(environment: Environment, init: Policy | None = None) -> Learner:
    """`init` gives the actor, in place of a new one."""
    kind = LEARNERS[environment.settings.algorithm]
    environment.reset_all()
    return kind(environment, None if init is None else trainable(init, environment, kind.head))
