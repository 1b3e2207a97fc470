"""Records what the tests hold our dynamics to. Usage: python -m bench.training.record_l2f"""

import json
from dataclasses import replace

import numpy as np

from bench.training.l2f_fleet import Fleet, described
from codegen.model.airframe import CRAZYFLIE, Airframe
from tests.support.recorded import AIRFRAMES, FILE, HISTORY, SHARES
from trainer.arrays import Array

COUNT, STEPS = 8, 40
_STATE = {
    "position": "position",
    "velocity": "linear_velocity",
    "rates": "angular_velocity",
    "quaternion": "orientation",
    "rotors": "rpm",
}


def flight(name: str, frame: Airframe, actions: Array) -> dict[str, Array]:
    """Arrays have the aircraft last. The observations begin with the one before the first action."""
    fleet, seen = Fleet([frame] * COUNT), slice(18 + 4 * HISTORY)
    start = {
        ours: np.float32([getattr(state, theirs) for state in fleet.states]).T
        for ours, theirs in _STATE.items()
    }
    observations, failed = [fleet.observe().T[seen]], []
    for action in actions:
        failed.append(fleet.step(action.T))
        observations.append(fleet.observe().T[seen])
    parts = start | {"actions": actions, "observations": np.array(observations), "failed": np.array(failed)}
    return {f"{name}.{part}": array for part, array in parts.items()}


if __name__ == "__main__":
    rng, arrays = np.random.default_rng(0), {}
    actions = rng.uniform(-1, 1, (STEPS, 4, COUNT)).astype(np.float32)
    for name, frame in AIRFRAMES.items():
        arrays |= flight(name, frame, actions)
    late = np.vstack([np.zeros((2, 4, COUNT)), rng.uniform(-2, 2, (10, 4, COUNT))]).astype(np.float32)
    arrays |= flight("heavy", replace(CRAZYFLIE, mass=1.2 * CRAZYFLIE.mass), late)
    arrays["starts.quantiles"] = np.quantile(Fleet([CRAZYFLIE] * 4096).observe()[:, :22], SHARES, 0)
    document = Fleet([CRAZYFLIE]).document
    for name, each in {"crazyflie": document, "x500": described(document, AIRFRAMES["x500"])}.items():
        arrays[f"parameters.{name}"] = np.bytes_(json.dumps(each))
    np.savez_compressed(FILE, **arrays)
