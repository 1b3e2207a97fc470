"""CPU seconds to the first evaluation that passes, for our trainer and for RLtools, on one thread.

Usage: python -m bench.training.race [--seeds 20] [RACE ...]
Needs the test extra, and Debian's g++ and libopenblas-dev. One judge scores both, outside their times.
"""

import os
import subprocess
import time
import tomllib
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distribution
from itertools import batched, chain, pairwise
from math import inf
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from trainer.arrays import Array
from trainer.environments import Pendulum, Quadrotor, Recipe
from trainer.models import new_learner
from trainer.settings import Settings

HERE = Path(__file__).parent
SETTINGS = tomllib.loads((HERE / "races.toml").read_text())
HOVER_ACTION = 0.612
CENTRES = np.array([0, 0, 0, *np.eye(3).ravel(), *[0] * 6, *[HOVER_ACTION] * 4])[:, None]
SCALES = np.repeat([2, 1, 1, 0.25, 1], [3, 9, 3, 3, 4])[:, None]

Act = Callable[[Array], Array]  # raw observations to actions from -1 to 1
Snapshot = tuple[float, int, Act]  # seconds, steps, the policy


def swings_up(act: Act) -> bool:
    pendulums = Pendulum(Settings(environments=200, seed=10**6))
    pendulums.reset_all()
    return sum(pendulums.step(2 * act(pendulums.observe())).rewards.mean() for _ in range(200)) >= -200


def hovers(act: Act) -> bool:
    calm = Settings(environments=256, seed=10**6, noise=0, delay=0, randomisation=0, clip_errors=False)
    drones = Quadrotor(calm)
    drones.reset(flying := np.ones(256, bool))
    for _ in range(500):
        failed = drones.step(act(drones.observe())).terminated
        drones.reset(failed)
        if (flying := flying & ~failed).mean() < 0.9:
            return False
    return (flying & (drones.errors() < 0.2)).mean() >= 0.9


@dataclass(frozen=True)
class Race:
    environment: str
    passes: Callable[[Act], bool]
    widths: tuple[int, ...]  # of RLtools' actor
    wrap: Callable[[Act, Array], Array]


RACES = {
    "pendulum_ppo": Race("pendulum", swings_up, (3, 16, 1), lambda net, x: net(x)),
    "pendulum_sac": Race("pendulum", swings_up, (3, 16, 16, 2), lambda net, x: np.tanh(net(x)[:1])),
    "hover_ppo": Race(
        "quadrotor", hovers, (22, 32, 4), lambda net, x: net((x - CENTRES) * SCALES) + HOVER_ACTION
    ),
}


def ours(race: Race, settings: dict[str, object], seed: int) -> Iterator[Snapshot]:
    recipe, began, seconds = Recipe(race.environment), time.process_time(), 0.0
    learner = new_learner(recipe.build(recipe.settings(settings | {"seed": seed})))
    while not learner.finished:
        learner.iterate()
        seconds += time.process_time() - began
        yield seconds, learner.steps, learner.deployed().act
        began = time.process_time()


def build(name: str, program: Path, *, long_step: bool) -> Path:
    headers = distribution("rltools").locate_file("rltools/external/rl_tools/include")
    flags = ["-std=c++17", "-O3", "-march=native", "-ffast-math", "-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS"]
    source = [f"-D{name.upper()}", f"-DLONG_STEP={long_step:d}", f"-I{headers}", HERE / "rltools_train.cpp"]
    subprocess.run(["g++", *flags, *source, "-lopenblas", "-o", program], check=True)
    return program


def perceptron(widths: tuple[int, ...], numbers: Array, x: Array) -> Array:
    for index, (inputs, outputs) in enumerate(pairwise(widths)):
        weights, biases, numbers = np.split(numbers, [inputs * outputs, (inputs + 1) * outputs])
        x = weights.reshape(outputs, inputs) @ (np.maximum(x, 0) if index else x) + biases[:, None]
    return x


def rltools(race: Race, program: Path, seed: int) -> Iterator[Snapshot]:
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    size = 2 + sum((inputs + 1) * outputs for inputs, outputs in pairwise(race.widths))
    with subprocess.Popen([program, str(1000 * seed)], stdout=subprocess.PIPE, env=environment) as process:
        while data := process.stdout.read(4 * size):
            row = np.frombuffer(data, np.float32)
            yield float(row[0]), int(row[1]), partial(race.wrap, partial(perceptron, race.widths, row[2:]))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, program)


def first_pass(race: Race, snapshots: Iterator[Snapshot]) -> tuple[float, float]:
    # Judging empties the caches, so ours trains several rounds ahead, as RLtools does into its pipe.
    snapshots = chain.from_iterable(batched(snapshots, 8, strict=False))
    return next(((seconds, steps) for seconds, steps, act in snapshots if race.passes(act)), (inf, inf))


def run(name: str, seeds: int) -> None:
    race = RACES[name]
    with TemporaryDirectory() as folder:
        trainers = {
            who: partial(rltools, race, build(name, Path(folder, who), long_step=long_step))
            for who, long_step in (("RLtools", False), ("RLtools, longer step", True))
        }
        for who, changes in SETTINGS[name].items():
            trainers[who] = partial(ours, race, SETTINGS[name]["ours"] | changes)
        # They take turns, so that a busy spell of the machine slows them alike.
        rows = [[first_pass(race, train(seed)) for train in trainers.values()] for seed in range(seeds)]
    theirs = median(row[0][0] for row in rows)
    for who, results in zip(trainers, zip(*rows, strict=True), strict=True):
        seconds, steps = map(median, zip(*results, strict=True))
        passing = sum(taken < inf for taken, _ in results)
        print(
            f"| {name} | {who} | {seconds:.4f} | {steps:,.0f} | {passing} | {theirs / seconds:.2f}x |",
            flush=True,
        )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), metavar="RACE", help=", ".join(RACES))
    parser.add_argument("--seeds", type=int, default=20)
    given = parser.parse_args()
    # On a second hardware thread of its core, RLtools would be slowed by the judge.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with threadpool_limits(1):
        for race_name in given.races:
            run(race_name, given.seeds)
