"""Trains with the command, and flies the compiled flight layer through the trials in RotorPy.

Usage: python -m bench.training.trials [--seeds 3] [--vehicle hummingbird] [OPTIONS OF codegen train]
       python -m bench.training.trials --policy FILE_OR_raptor [--precision int16] [--endurance]
Training is told only what an airframe file holds: nothing of RotorPy's drag.
"""

from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from rotorpy.vehicles.multirotor import Multirotor

import codegen
from bench.training.compiled import load, trained
from codegen.cli.options import Tuning
from codegen.evaluation.controllers import Library
from codegen.evaluation.trials import TRIALS, Trial, fly
from codegen.flight.layer import plan_flight
from codegen.model import Policy
from codegen.model.actions import Action, ThrustRates
from codegen.model.arrays import Floats
from codegen.model.interface import explained
from codegen.options import Precision

HZ = 100
_SOLVER = {"method": "RK23", "first_step": 1 / HZ}
_RATE_LOOP = 20  # rad/s


def vehicle_named(name: str) -> dict[str, Any]:
    """RotorPy's parameters, with the rotors in our order. The 7-inch is a changed Hummingbird."""
    given = import_module(f"rotorpy.vehicles.{'hummingbird' if name == 'seven' else name}_params").quad_params
    if name == "seven":
        lift = 14 / given["rotor_speed_max"] ** 2
        arms = {key: at * 0.15 / np.linalg.norm(at) for key, at in given["rotor_pos"].items()}
        given = given | {"mass": 1.1, "Ixx": 0.005, "Iyy": 0.0055, "Izz": 0.009, "rotor_pos": arms}
        given |= {"k_eta": lift, "k_m": 0.016 * lift, "tau_m": 0.05}
    rotors = list(zip(given["rotor_pos"].values(), given["rotor_directions"], strict=True))
    rotors.sort(key=lambda rotor: -np.arctan2(rotor[0][1], rotor[0][0]) % (2 * np.pi))
    positions, directions = zip(*rotors, strict=True)
    return given | {"rotor_pos": dict(enumerate(positions)), "rotor_directions": np.array(directions)}


def airframe_file(vehicle: dict[str, Any], latency: float) -> str:
    values = {
        "mass": vehicle["mass"],
        "arm_length": float(np.linalg.norm(vehicle["rotor_pos"][0])),
        "max_thrust": vehicle["k_eta"] * vehicle["rotor_speed_max"] ** 2,
        "motor_time_constant": max(vehicle["tau_m"], 0.01),
        "inertia": [vehicle["Ixx"], vehicle["Iyy"], vehicle["Izz"]],
        "torque_constant": vehicle["k_m"] / vehicle["k_eta"],
        "front_right_spins": "clockwise" if vehicle["rotor_directions"][0] > 0 else "counterclockwise",
        "latency": latency,
    }
    return "".join(f"{name} = {value!r}\n" for name, value in values.items())


class RotorPy:
    def __init__(self, vehicle: dict[str, Any], flights: Sequence[Trial], action: Action) -> None:
        self._rates = action if isinstance(action, ThrustRates) else None
        self._vehicle, self.models, self.states = vehicle, [], []
        hover = np.sqrt(vehicle["mass"] * 9.81 / 4 / vehicle["k_eta"])
        for flight in flights:
            offset = flight.centre_of_mass * np.linalg.norm(vehicle["rotor_pos"][0]) * flight.way
            changed = {"rotor_pos": {key: at - offset for key, at in vehicle["rotor_pos"].items()}}
            changed |= {name: flight.thrust * vehicle[name] for name in ("k_eta", "k_m")}
            changed |= {"mass": flight.mass * vehicle["mass"]}
            model = Multirotor(vehicle | changed, enable_ground=flight.height > 0, integrator_kwargs=_SOLVER)
            state = {"x": np.zeros(3), "v": flight.first_velocity, "q": np.eye(4)[3], "w": np.zeros(3)}
            state |= {
                "wind": flight.wind * flight.way,
                "rotor_speeds": np.full(4, 0 if flight.height else hover),
            }
            self.models.append(model)
            self.states.append(state)
        self._rate_loop = Multirotor(vehicle | {"k_w": _RATE_LOOP}, control_abstraction="cmd_ctbr")

    def vehicles(self) -> Floats:
        return np.array([[*s["x"], *s["v"], *s["q"][[3, 0, 1, 2]], *s["w"]] for s in self.states])

    def step(self, actions: Floats) -> None:
        for index, (model, state, action) in enumerate(zip(self.models, self.states, actions, strict=True)):
            speeds = (action + 1) / 2 * model.rotor_speed_max
            if self._rates:
                lift, *rates = self._rates.command(action)
                command = {"cmd_thrust": self._vehicle["mass"] * lift, "cmd_w": np.array(rates)}
                speeds = self._rate_loop.get_cmd_motor_speeds(state, command)
            self.states[index] = model.step(state, {"cmd_motor_speeds": speeds}, 1 / HZ)


def compiled(policy: Policy, precision: str) -> tuple[Library, Action]:
    flight = plan_flight(explained(policy, policy_hz=HZ))
    return Library(
        policy, Tuning(precision=Precision(precision)).lower(policy).program, flight
    ), flight.action


def row(policy: Policy, precision: str, vehicle: dict[str, Any], latency: float, seed: int) -> list[str]:
    """Each seed has its own direction, and a take-over is also straight up and down."""
    library, action = compiled(policy, precision)
    flights = [flight for trial in TRIALS for flight in trial.flights(1, first_heading=seed)]
    flown = fly(flights, RotorPy(vehicle, flights, action), library.compiled(len(flights)), HZ, latency, seed)
    worst = flown.worst()
    figures = [trial.shown(worst[trial.name]) for trial in TRIALS]
    return [*figures, f"{flown.jitters[:4].max():.3f}", firmware(policy, precision)]


def firmware(policy: Policy, precision: str) -> str:
    with TemporaryDirectory() as out:
        try:
            codegen.export(policy, out, firmware="generic", precision=precision, policy_hz=HZ)
        except codegen.CodegenError as error:
            return str(error)
    return "written"


def endurance(policy: Policy, precision: str, vehicle: dict[str, Any]) -> None:
    """A minute on the floor with the policy running but the motors off, then ten in wind, with a load."""
    library, action = compiled(policy, precision)
    flight = Trial("", "offset", 0, wind=5, mass=1.1, height=1)
    simulator, controller = RotorPy(vehicle, [flight], action), library.compiled(1)
    for lap in range(-8, 75):
        simulated = simulator if lap >= 0 else Parked(simulator)
        flown = fly([flight], simulated, controller, HZ, 0.01, lap + 8)
        if lap in (0, 1, 37, 74):
            offset, height = flown.figures()[0], flown.positions[..., 2].max()
            print(f"{8 * (lap + 1)} s after take-off: {offset:.3f} m off, at most {height:.2f} m high")


class Parked:
    def __init__(self, simulator: RotorPy) -> None:
        self.vehicles = simulator.vehicles

    def step(self, actions: Floats) -> None:
        pass


def main() -> None:
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--vehicle", choices=["crazyflie", "hummingbird", "seven"], default="crazyflie")
    parser.add_argument("--latency", type=float, default=0.01)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--policy", help="a checkpoint, or raptor, to fly in place of training")
    parser.add_argument("--out", type=Path, default="out/trials", help="where the runs are kept")
    parser.add_argument("--endurance", action="store_true")
    given, options = parser.parse_known_args()
    vehicle = vehicle_named(given.vehicle)

    def show(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    show("policy", "CPU seconds", *(trial.name for trial in TRIALS), "jitter", "firmware")
    if given.policy:
        policy = load(given.policy)
        show(given.policy, "", *row(policy, given.precision, vehicle, given.latency, given.first))
        if given.endurance:
            endurance(policy, given.precision, vehicle)
        return
    given.out.mkdir(parents=True, exist_ok=True)
    airframe = given.out / f"{given.vehicle}.toml"
    airframe.write_text(airframe_file(vehicle, given.latency))
    for seed in range(given.first, given.first + given.seeds):
        policy, seconds = trained(str(airframe), seed, given.out, options)
        show(f"seed {seed}", f"{seconds:.1f}", *row(policy, given.precision, vehicle, given.latency, seed))


if __name__ == "__main__":
    main()
