"""A quadrotor that matches RLtools' "Learning to Fly" simulator, with the faults of real hardware added."""

from codegen.flight.aircraft import Aircraft, Uncertainty
from codegen.flight.aircraft_files import load_aircraft
from codegen.flight.state import State
from trainer.environments.quadrotor.task import Quadrotor

__all__ = ["Aircraft", "Quadrotor", "State", "Uncertainty", "load_aircraft"]
