"""The trials' targets and measures, and the example in RotorPy."""

import numpy as np
import pytest

import codegen
from bench.training.trials import RotorPy, compiled, vehicle_named
from codegen.evaluation.simulator import BuiltIn
from codegen.evaluation.trials import LAP, SECONDS, TRIALS, Flown, Trial, fly
from codegen.model.airframe import CRAZYFLIE
from tests.support.policies import ROOT

TIMES = np.arange(100 * SECONDS) / 100


def test_the_eights_velocity_and_acceleration_are_its_slopes():
    times = np.arange(0, LAP, 0.001)
    targets = Trial("", "path", 0).targets(times)
    np.testing.assert_allclose(np.ptp(targets[:, :3], axis=0), [2, 1, 0], atol=1e-4)
    np.testing.assert_allclose(
        np.gradient(targets[:, :6], times, axis=0)[1:-1], targets[1:-1, 3:9], atol=1e-4
    )


@pytest.mark.parametrize(
    ("trial", "distances", "figure"),
    [
        (Trial("", "offset", 0), np.where(TIMES < 7, 1, 0.03), 0.03),
        (Trial("", "offset", 0), np.where(TIMES < 3, 0, np.nan), np.inf),
        (Trial("", "path", 0), np.sin(2 * np.pi * TIMES / LAP), np.sqrt(0.5)),
        (Trial("", "time", 0, step=2), 1.0 * (np.isin(np.arange(len(TIMES)), [200, 350])), 1.5),
        (Trial("", "time", 0, height=1), np.full(len(TIMES), 0.11), np.inf),
    ],
)
def test_each_measure(trial, distances, figure):
    positions = distances[:, None, None] * np.array([1, 0, 0])
    flown = Flown([trial], TIMES, positions, np.zeros_like(positions), np.zeros((len(TIMES), 1)), positions)
    assert flown.figures()[0] == pytest.approx(figure, rel=1e-3)


def test_the_example_holds_and_tracks_in_rotorpy():
    """As near to the example's airframe as RotorPy gets, with one motor lag, and with its own drag."""
    lift = CRAZYFLIE.max_thrust / 2500**2
    ours = dict(zip(("Ixx", "Iyy", "Izz"), CRAZYFLIE.inertia, strict=True))
    ours |= {"k_eta": lift, "k_m": lift * CRAZYFLIE.torque_constant}
    ours |= {"tau_m": np.sqrt(CRAZYFLIE.rise_time * CRAZYFLIE.fall_time)}
    ours |= {"rotor_pos": dict(enumerate(np.pad(CRAZYFLIE.rotor_positions, ((0, 0), (0, 1)))))}
    library, action = compiled(codegen.load(ROOT / "examples" / "hover.h5"), "float32")
    flights = [TRIALS[0], TRIALS[4]]
    simulator = RotorPy(vehicle_named("crazyflie") | ours, flights, action)
    flown = fly(flights, simulator, library.compiled(len(flights)), 100, 0.01, 0)
    assert (flown.figures() < [2 * flight.goal for flight in flights]).all()


def test_the_example_takes_off_after_a_wait_on_the_floor():
    """There nothing answers its commands, so what it infers of its load could grow without bound."""
    library, action = compiled(codegen.load(ROOT / "examples" / "hover.h5"), "float32")
    errors = np.array([[0, 0, -1], [0.05, 0.02, 0], [0.5, 0.5, 0.3], [0.05, 0, 0.3]])
    flights, controller = [Trial("", "offset", 0, height=1)] * 4, library.compiled(4)
    for _ in range(6000):
        controller(np.hstack([errors, np.tile(np.eye(13)[3], (4, 1))]))
    flown = fly(flights, BuiltIn(CRAZYFLIE, action, 100, flights), controller, 100, 0.01, 0)
    assert flown.figures().max() < 0.03 and flown.angles.max() < np.pi / 4
