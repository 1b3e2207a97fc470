"""Fits the motors' lags and delay, the thrust curve, and the angular accelerations that thrust causes.

Given the timing, everything else is linear, so only four numbers are searched. The stock controller answers
every disturbance, which ties the commands to the residuals and biases plain least squares. What is left of a
residual once its own past has predicted it is new, and no command can have answered it yet. So the fit
minimises that: it is the prediction-error method, with an autoregression for the disturbances.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import convolve1d
from scipy.optimize import least_squares

from codegen.model.airframe import CRAZYFLIE, GRAVITY
from trainer.arrays import Array
from trainer.identification.flight import HZ, Flight, smoothed, widened

AXES = ("vertical", "roll", "pitch", "yaw")
LONGEST_LAG, LONGEST_DELAY = 0.6, 0.1
# The rising and the falling lag, the delay to the gyro, and the delay to the accelerometer, in seconds.
_START = np.array([0.05, 0.05, 0.01, 0.01])
_BOUNDS = [0.003, 0.003, -0.02, -0.02], [LONGEST_LAG, LONGEST_LAG, LONGEST_DELAY, LONGEST_DELAY]
_ORDER = 12  # of the autoregression
ROUNDS = 4
_FOLDS = 8
_IDLE_THRUST = 0.1 * GRAVITY  # how far from nothing the thrust at a command of 0 is expected to lie
# The sign of each rotor's moment about x, y and z, if the front right one spins counterclockwise.
_SIGNS = np.sign(CRAZYFLIE.rotor_effects[1:])


@dataclass(frozen=True)
class Model:
    lags: Array  # rising and falling
    delay: float
    curve: Array  # the m/s^2 that four rotors give at one speed r: c0 + c1 r + c2 r^2
    gains: Array  # rad/s^2 about x, y and z, for each m/s^2 that two rotors give more than the other two


@dataclass(frozen=True)
class Fit:
    model: Model
    refits: list[Model]  # each without an eighth of the flight
    speeds: Array  # of the rotors, [time, 4]
    measured: Array  # [time, AXES]
    driven: Array  # the part of that which the commands explain
    residuals: Array  # and the part which neither they nor the air explain
    used: Array
    held_out: Array

    def error(self, figure: Callable[[Model], Array]) -> Array:
        """The jackknife's standard error, as a share of the figure."""
        spread = np.std([figure(model) for model in self.refits], 0) * np.sqrt(len(self.refits) - 1)
        shares: Array = spread / (np.abs(figure(self.model)) + 1e-12)
        return shares


@dataclass(frozen=True)
class _Solution:
    model: Model
    driven: Array
    residuals: Array
    innovations: Array  # [fitted rows, AXES], in standard deviations


def fit(flight: Flight, moved: Array, advance: Callable[[], None]) -> Fit:
    """Only the axes that `moved` bear on the timing: on a quiet one, the commands just echo the gyro."""
    problem, timing = _Problem(flight, moved), _START
    for index in range(ROUNDS):
        residuals = problem.solve(timing).residuals
        if index > 1:
            problem.drop_outliers(residuals)
        problem.learn_disturbances(residuals)
        search = least_squares(problem.errors, timing, bounds=_BOUNDS, x_scale=0.01, ftol=1e-4, max_nfev=12)
        timing = search.x
        advance()
    solution, refits = problem.solve(timing), []
    folds = np.arange(len(solution.innovations)) // HZ % _FOLDS
    for fold in range(_FOLDS):
        kept = np.repeat(folds != fold, moved.sum())
        step = np.linalg.lstsq(search.jac[kept], -search.fun[kept])[0]
        refits.append(problem.solve(np.clip(timing + step, *_BOUNDS), folds != fold).model)
    speeds, used = problem.speeds(*timing[:2]), problem.used
    driven, residuals = solution.driven, solution.residuals
    return Fit(solution.model, refits, speeds, problem.measured, driven, residuals, used, problem.held_out)


class _Problem:
    """Row k stands at the start of the flight's row k, between two means of the gyro."""

    def __init__(self, flight: Flight, moved: Array) -> None:
        self.commands, self.used, self.moved = flight.commands, flight.free, moved
        self.held_out = np.cumsum(self.used) // HZ % 5 == 4
        self.speeds = lru_cache(3)(self._speeds)
        gyro, accel = _filtered(flight.gyro, [0.5, 0.5]), _filtered(flight.accel, [0.5, 0.5])
        self.measured = np.column_stack([accel[:, 2], _filtered(flight.gyro, [HZ, -HZ])])
        sideways = smoothed(accel[:, :2], 0.2)  # it measures the airspeed, since rotors drag
        p, q, r = gyro.T
        self.others = [
            _airflow(gyro, accel, sideways, self.used),
            [p, q * r, sideways[:, 1]],
            [q, r * p, sideways[:, 0]],
            [r],
        ]
        self.whitening, self.weights = [np.ones(1)] * len(AXES), np.ones((len(self.rows), len(AXES)))

    @property
    def rows(self) -> Array:
        """Those that are fitted. None has a held-out row in the past that it is predicted from."""
        return np.flatnonzero(self.used & (_filtered(self.held_out * 1.0, np.ones(_ORDER + 1)) < 0.5))

    def errors(self, timing: Array) -> Array:
        return self.solve(timing).innovations[:, self.moved].ravel()

    def solve(self, timing: Array, kept: Array | slice = slice(None)) -> _Solution:
        rise, fall, delay, accel_delay = timing
        speeds, rows = self.speeds(rise, fall), self.rows
        driven, residuals = np.zeros((2, *self.measured.shape))
        innovations = np.zeros((len(rows), len(AXES)))

        def regress(axis: int, drives: list[Array], prior: Array | None = None) -> Array:
            table = np.column_stack([*drives, *self.others[axis], self.measured[:, axis]])
            table -= table[rows].mean(0)
            white = _filtered(table, self.whitening[axis])[rows] * self.weights[:, [axis]]
            chosen = white[kept]
            system = chosen if prior is None else np.vstack([chosen, prior])
            solved: Array = np.linalg.lstsq(system[:, :-1], system[:, -1])[0]
            driven[:, axis] = table[:, : len(drives)] @ solved[: len(drives)]
            residuals[:, axis] = table[:, -1] - table[:, :-1] @ solved
            innovations[:, axis] = white[:, -1] - white[:, :-1] @ solved
            return solved

        powers = [_delayed((speeds**power).mean(1), accel_delay) for power in (1, 2)]
        means = np.array(
            [each[rows[kept]].mean() for each in (*powers, *self.others[0], self.measured[:, 0])]
        )
        idle = means / _IDLE_THRUST
        slopes = regress(0, powers, idle)
        if slopes[1] < 0:  # a curve that bends down is a sagging battery's, and extrapolates badly
            slopes = regress(0, powers, np.array([idle, 1e6 * np.eye(len(idle))[1]]))
            slopes[1] = 0
        constant = means[-1] - means[:-1] @ slopes
        curve = np.array([constant, *slopes[:2]])

        thrusts = np.polyval(curve[::-1], speeds) / 4
        roll, pitch, yaw = _delayed(thrusts @ _SIGNS.T, delay).T
        total = _delayed(thrusts.sum(1), delay)  # it turns an aircraft whose centre of mass is off
        spin_up = np.gradient(_delayed(speeds @ _SIGNS[2], delay))  # a rotor that speeds up pushes back
        drives = [roll, total], [pitch, total], [yaw, total, spin_up]
        gains = np.array([regress(axis, each)[0] for axis, each in enumerate(drives, 1)])
        return _Solution(Model(timing[:2], delay, curve, gains), driven, residuals, innovations)

    def learn_disturbances(self, residuals: Array) -> None:
        rows = self.rows
        self.whitening, self.weights = [], np.zeros((len(rows), len(AXES)))
        for axis, residual in enumerate(residuals.T):
            recent = sliding_window_view(residual, _ORDER + 1)[rows - _ORDER, ::-1]
            self.whitening.append(np.append(1, -np.linalg.lstsq(recent[:, 1:], recent[:, 0])[0]))
            # Rough stretches count for less.
            power = smoothed((recent @ self.whitening[-1]) ** 2, 1)
            self.weights[:, axis] = np.maximum(power, np.median(power) + 1e-12) ** -0.5

    def drop_outliers(self, residuals: Array) -> None:
        """A touch of the ground or a stalled motor leaves a residual as large as the manoeuvres."""
        sizes, motion = np.abs(smoothed(residuals, 0.2)), self.measured[self.used].std(0)
        limit = np.maximum(10 * np.median(sizes[self.used], 0), motion)
        kept = self.used & ~widened((sizes > limit)[:, self.moved].any(1) & self.used, 0.5)
        if kept.sum() > self.used.sum() / 2:
            self.used = kept

    def _speeds(self, rise: float, fall: float) -> Array:
        up, down = np.exp(-1 / HZ / np.array([rise, fall])).tolist()

        def step(speed: float, command: float) -> float:
            return command + (speed - command) * (up if command > speed else down)

        rotors = self.commands[:-1].T.tolist()
        return np.array([list(accumulate(commands, step, initial=commands[0])) for commands in rotors]).T


def _airflow(gyro: Array, accel: Array, sideways: Array, rows: Array) -> list[Array]:
    """What changes the lift besides the motors. Each is 0 in a hover in still air.

    Air passes through the rotors in a climb, and when they tilt into the airspeed. Air across them adds lift.
    """
    up = _up(gyro, accel)
    rising = (accel * up).sum(1)
    climb = _filtered((rising - rising[rows].mean()) * rows, np.exp(-np.arange(3 * HZ) / HZ))
    return [climb, (sideways * up[:, :2]).sum(1), (sideways**2).sum(1)]


def _up(gyro: Array, accel: Array) -> Array:
    """In the body's axes. It turns with the gyro, and over two seconds it leans towards the accelerometer."""
    (x, y, z), result = (0.0, 0.0, 1.0), np.zeros_like(gyro)
    for row, (turn, pull) in enumerate(zip(gyro / HZ, accel / (2 * HZ * GRAVITY), strict=True)):
        (p, q, r), (a, b, c) = turn.tolist(), pull.tolist()
        x, y, z = x + y * r - z * q + a, y + z * p - x * r + b, z + x * q - y * p + c
        length = math.hypot(x, y, z)
        result[row] = x, y, z = x / length, y / length, z / length
    return result


def _filtered(values: Array, taps: Array | list[float]) -> Array:
    """Each row becomes a weighted sum of itself and the rows before it."""
    result: Array = convolve1d(values, taps, axis=0, mode="nearest", origin=-(len(taps) // 2))
    return result


def _delayed(values: Array, seconds: float) -> Array:
    """By a cubic B-spline, which smooths as much as averaging the sensors did, whatever the fraction."""
    whole, part = divmod(seconds * HZ, 1)
    rest = 1 - part
    taps = np.array([rest**3, 4 - 6 * part**2 + 3 * part**3, 4 - 6 * rest**2 + 3 * rest**3, part**3]) / 6
    return np.roll(_filtered(values, taps), int(whole) - 1, axis=0)
