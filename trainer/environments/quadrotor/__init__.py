"""A quadrotor that matches RLtools' "Learning to Fly" simulator, with the faults of real hardware added."""

from trainer.environments.quadrotor.aircraft import Aircraft, Uncertainty
from trainer.environments.quadrotor.aircraft_files import load_aircraft
from trainer.environments.quadrotor.state import State
from trainer.environments.quadrotor.task import Quadrotor

__all__ = ["Aircraft", "Quadrotor", "State", "Uncertainty", "load_aircraft"]
