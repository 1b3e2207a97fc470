"""Identifies 40 random aircraft from a minute in RotorPy each, and offers 10 logs of hovering.

Usage: python -m bench.identification.accuracy FOLDER [FIRST SEED]
The logs are kept in FOLDER. Needs the test extra.
"""

import sys
from pathlib import Path

import numpy as np

import trainer
from bench.identification.logs import Truth, cached_log
from codegen import CodegenError
from codegen.model import Airframe

TARGETS = {"hover": 0.02, "inertia": 0.1, "lag": 0.15, "latency": 0.004, "yaw": 1}


def identified(folder: Path, seed: int, hovering: bool = False) -> Airframe | None:
    truth = Truth.drawn(seed)
    try:
        result = trainer.identify(cached_log(folder, seed, hovering), mass=truth.mass, arm_length=truth.arm)
    except CodegenError as error:
        print(f"seed {seed}: {error}")
        return None
    print(f"seed {seed}: {truth.mass:.3f} kg", *result.assumed, end=" ")
    print(*(f"{name} {error:.4f}" for name, error in truth.errors(result.aircraft.airframe).items()))
    return result.aircraft.airframe


def main(folder: Path, first: int) -> None:
    found = {seed: identified(folder, seed) for seed in range(first, first + 40)}
    refused = sum(identified(folder, seed, hovering=True) is None for seed in range(first, first + 10))
    errors = [Truth.drawn(seed).errors(airframe) for seed, airframe in found.items() if airframe]
    print(f"\nIdentified {len(errors)} of 40 flights, and refused {refused} of 10 hovers.")
    for name, target in TARGETS.items():
        sizes = np.array([each[name] for each in errors])
        over = sum(sizes > target)
        print(f"{name}: median {np.median(sizes):.4f}, worst {sizes.max():.4f}, {over} over {target}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
