"""Identifies an aircraft from a minute in RotorPy, trains on that file, and flies the true aircraft there.

Usage: python -m bench.identification.flights [crazyflie | SEED]...
A seed names a random aircraft. Needs the test extra.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import codegen
import trainer
from bench.identification.logs import GRAVITY, TOP_SPEED, Truth, fly, save
from bench.training import trials
from codegen.cli import run
from codegen.evaluation.trials import TRIALS

LATENCY = 0.01  # that of the trials


def crazyflie() -> Truth:
    given = trials.vehicle_named("crazyflie")
    speed = np.sqrt(given["mass"] * GRAVITY / 4 / given["k_eta"])
    return Truth(
        given["mass"],
        arm=float(np.linalg.norm(given["rotor_pos"][0])),
        hover=speed / TOP_SPEED,
        inertia=np.array([given["Ixx"], given["Iyy"], given["Izz"]]),
        torque_constant=given["k_m"] / given["k_eta"],
        spin=-given["rotor_directions"][0],
        lag=given["tau_m"],
        latency=LATENCY,
        drag=4 * speed / given["mass"] * np.array([given["k_d"], given["k_z"]]),
        lift=0,
    )


def flown(truth: Truth) -> list[str]:
    with TemporaryDirectory() as folder:
        log, airframe, out = (Path(folder, name) for name in ("log.csv", "airframe.toml", "run"))
        trainer.identify(save(log, fly(truth, 0, 60)), mass=truth.mass, arm_length=truth.arm, out=airframe)
        run(["train", "quadrotor", "--airframe", str(airframe), "--out", str(out)])
        return trials.row(codegen.load(out / "checkpoint.h5"), "float32", truth.vehicle(), LATENCY, seed=0)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        truth = crazyflie() if name == "crazyflie" else replace(Truth.drawn(int(name)), latency=LATENCY)
        figures = zip([*(trial.name for trial in TRIALS), "jitter", "firmware"], flown(truth), strict=True)
        print(f"{name}, {truth.mass:.3f} kg:", "; ".join(map(" ".join, figures)), flush=True)
