"""Environments: the built-in ones, Gymnasium's, and the user's own."""

from trainer.environments.base import Environment, Outcome
from trainer.environments.pendulum import Pendulum
from trainer.environments.quadrotor import Quadrotor
from trainer.environments.recipe import Recipe

__all__ = ["Environment", "Outcome", "Pendulum", "Quadrotor", "Recipe"]
