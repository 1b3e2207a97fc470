"""Policies for the benchmarks: trained with the command, and compiled as export writes them."""

import os
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

import codegen
from codegen.evaluation.controllers import Library
from codegen.lowering import lower
from codegen.model import Policy
from codegen.model.terms import UNLIMITED
from codegen.options import DEFAULT_TARGET
from codegen.targets import TARGETS
from trainer.arrays import Array


def load(name: str | Path) -> Policy:
    """A checkpoint, or `raptor`."""
    if name == "raptor":
        name = str(distribution("foundation-policy").locate_file("foundation_policy/blob/checkpoint.h5"))
    return codegen.load(name)


def trained(airframe: str, seed: int, folder: Path, options: list[str]) -> tuple[Policy, float]:
    """A quadrotor's policy, with the CPU seconds of the whole command."""
    out = folder / f"{Path(airframe).stem}-{seed}"
    command = ["codegen", "train", "quadrotor", "--airframe", airframe, "--seed", str(seed), "--out", out]
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", *command, "--force", *options], check=True, capture_output=True)
    seconds = sum(os.times()[2:4]) - before
    return codegen.load(out / "checkpoint.h5"), seconds


def compiled(policy: Policy) -> Callable[[int], Callable[[Array], Array]]:
    """The result starts any number of instances of it."""
    library = Library(policy, lower(policy, TARGETS[DEFAULT_TARGET], "float32").program)

    def start(count: int) -> Callable[[Array], Array]:
        step = library.compiled(count)
        return lambda observations: step(observations)[0].copy()

    return start


def flying(policy: Policy) -> Callable[[int], Callable[[Array], Array]]:
    """The same, from l2f's first 22 values, with errors shortened as in training and a target at rest."""
    start, limits = compiled(policy), policy.error_limits or UNLIMITED

    def shown(observations: Array) -> Array:
        seen = np.pad(observations[:, :22], ((0, 0), (0, policy.input_size - 22)))
        for error, limit in ((seen[:, :3], limits.position), (seen[:, 12:15], limits.velocity)):
            error *= limit / np.maximum(np.linalg.norm(error, axis=1, keepdims=True), limit)
        return seen

    def start_flying(count: int) -> Callable[[Array], Array]:
        step = start(count)
        return lambda observations: step(shown(observations))

    return start_flying
