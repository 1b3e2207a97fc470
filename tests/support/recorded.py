"""Short flights in RLtools' simulator, l2f 2.0.18, as bench/training/record_l2f.py recorded them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from codegen.flight.aircraft import PRESETS
from codegen.model.airframe import CRAZYFLIE

FILE = Path(__file__).parents[1] / "data" / "l2f_flights.npz"
LOPSIDED = replace(CRAZYFLIE, rotor_positions=CRAZYFLIE.rotor_positions + np.array([0.004, 0]))
AIRFRAMES = {"lopsided": LOPSIDED} | {name: PRESETS[name].airframe for name in ("crazyflie", "racer", "x500")}
HISTORY = 3  # past actions in each observation
SHARES = np.linspace(0.02, 0.98, 25)  # of the starts' quantiles


def recorded(name):
    with np.load(FILE) as arrays:
        return {key.removeprefix(f"{name}."): arrays[key] for key in arrays if key.startswith(f"{name}.")}
