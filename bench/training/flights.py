"""Trains with the command, and flies the compiled headers in RLtools' own simulator.

Usage: python -m bench.training.flights [--seeds 10] [--airframe NAME] [OPTIONS OF codegen train]
       python -m bench.training.flights --policy FILE_OR_raptor [--airframe NAME]
Needs `pip install l2f==2.0.18`.
"""

from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.training.compiled import flying, load, trained
from bench.training.l2f_fleet import fly
from codegen.model import Airframe, Policy
from codegen.model.airframe import CRAZYFLIE, GRAVITY
from trainer.environments.quadrotor import load_aircraft

EPISODES = 1024


def unseen_airframes(count: int) -> list[Airframe]:
    """From RAPTOR's ranges, drawn as whole aircraft and not by the trainer's own sampler."""
    rng, frames = np.random.default_rng(2027), []
    for _ in range(count):
        mass = rng.uniform(0.02 ** (1 / 3), 5 ** (1 / 3)) ** 3
        thrust = rng.uniform(1.5, 5) * mass * GRAVITY / 4
        positions = CRAZYFLIE.rotor_positions * np.cbrt(mass / CRAZYFLIE.mass) * rng.normal(1, 0.1)
        roll_inertia = np.sqrt(2) * positions[0, 0] * thrust / rng.uniform(40, 1200)
        drawn = {
            "inertia": CRAZYFLIE.inertia * roll_inertia / CRAZYFLIE.inertia[0],
            "thrust_curve": CRAZYFLIE.thrust_curve * thrust / CRAZYFLIE.max_thrust,
            "torque_constant": rng.uniform(0.005, 0.05),
            "rise_time": rng.uniform(0.03, 0.1),
            "fall_time": rng.uniform(0.03, 0.3),
        }
        frames.append(replace(CRAZYFLIE, mass=mass, rotor_positions=positions, **drawn))
    return frames


def report(name: str, seconds: str, policy: Policy, frames: list[Airframe]) -> None:
    start, fleet = flying(policy), [frames[index % len(frames)] for index in range(EPISODES)]
    calm, stressed = fly(start(EPISODES), fleet), fly(start(256), fleet[:256], stressed=True)
    figures = f"{calm.success:.1%} | {calm.final_error:.3f} | {stressed.near:.1%} | {stressed.jitter:.3f}"
    print(f"| {name} | {seconds} | {figures} |", flush=True)


def main() -> None:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--airframe", default="crazyflie")
    parser.add_argument("--policy", help="a checkpoint, or raptor, to fly in place of training")
    parser.add_argument("--out", type=Path, default="out/flights", help="where the runs are kept")
    given, options = parser.parse_known_args()
    aircraft = load_aircraft(given.airframe)
    frames = unseen_airframes(100) if aircraft.family else [aircraft.airframe]
    print("| policy | CPU seconds | success | final error | stressed: near | jitter |")
    if given.policy:
        report(given.policy, "", load(given.policy), frames)
        return
    for seed in range(given.first, given.first + given.seeds):
        policy, seconds = trained(given.airframe, seed, given.out, options)
        report(f"seed {seed}", f"{seconds:.1f}", policy, frames)


if __name__ == "__main__":
    main()
