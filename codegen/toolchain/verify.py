"""Compiles the very code that export writes, runs it, and compares."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from codegen.lowering import Lowered
from codegen.lowering.tolerances import FOR_FLOAT32, Tolerances
from codegen.model import Policy
from codegen.model.accuracy import Tolerance, compare
from codegen.model.arrays import Floats
from codegen.model.probes import USUAL_SEQUENCES, compare_on_probes, probes
from codegen.persist_code.c import c_files
from codegen.targets import Target
from codegen.toolchain.building import compiled
from codegen.toolchain.cpp_replay import replay_cpp
from codegen.toolchain.runner import Runner, Status

Progress = Callable[[int], Callable[[], None]]  # takes the number of steps, and gives what to call after each

_PROBE_STEPS = 16
_PROBED_WEIGHTS = 4_000_000  # in one sequence, so that a very large network gets shorter ones


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    error: float | None = None


@dataclass(frozen=True)
class Verification:
    compiler: str
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def verify(policy: Policy, lowered: Lowered, target: Target, progress: Progress) -> Verification:
    files = c_files(policy, lowered.program, "policy")
    usual = _probes(policy)[0]
    with ThreadPoolExecutor(1) as beside:  # each compiler takes seconds over a large policy
        in_cpp = beside.submit(replay_cpp, policy, lowered.program, usual)
        with compiled(files, (policy.input_size, policy.output_size), target) as runner:
            checks = check_runner(policy, runner, progress, lowered.tolerances)
        (stepped, evaluated), expected = in_cpp.result(), policy.run(usual)
    checks.append(_compared("C++ class", policy, usual, stepped, expected, lowered.tolerances.usual))
    checks.append(_compared("C++ evaluate", policy, usual, evaluated, expected, lowered.tolerances.plain))
    return Verification(runner.compiler.version, checks)


def check_runner(
    policy: Policy,
    runner: Runner,
    progress: Progress = lambda _: lambda: None,
    allowed: Tolerances = FOR_FLOAT32,
) -> list[Check]:
    usual, extreme = _probes(policy)
    example = policy.example and policy.example.rounded(policy.network, np.float32)
    stepped = progress(_steps(usual) + _steps(extreme) + (_steps(example.observations) if example else 0))

    def replay(name: str, observations: Floats, expected: Floats) -> Check:
        actions = runner.run(observations, stepped)
        return _compared(name, policy, observations, actions, expected, allowed.usual)

    checks = [replay("example", example.observations, example.actions)] if example else []
    checks.append(replay("usual inputs", usual, policy.run(usual)))
    # Actions can be huge here, so an absolute error would say little.
    result = compare_on_probes(policy, extreme, runner.run(extreme, stepped), allowed.extreme)
    detail = f"{_steps(extreme)} steps, at most {result.error / result.allowed:.0%} of the tolerance"
    checks.append(Check("extreme inputs", result.passed, detail if result.passed else str(result)))
    checks.append(_guards(runner, usual[:3, 0]))
    passed = runner.self_test() is Status.OK
    return [*checks, Check("self-test", passed, "passes" if passed else "fails")]


def _probes(policy: Policy) -> tuple[Floats, Floats]:
    """The usual ones, and the extreme ones."""
    seeded = probes(policy, int(np.clip(_PROBED_WEIGHTS // max(1, policy.parameter_count), 3, _PROBE_STEPS)))
    return seeded[:, :USUAL_SEQUENCES], seeded[:, USUAL_SEQUENCES:]


def _compared(
    name: str, policy: Policy, observations: Floats, actions: Floats, expected: Floats, tolerance: Tolerance
) -> Check:
    result = compare(policy.network, observations, actions, expected, 1, tolerance)
    if not result.passed:
        return Check(name, False, str(result))
    detail = f"{_steps(observations)} steps, largest error {result.largest_error:.1e}"
    return Check(name, True, detail, result.largest_error)


def _steps(observations: Floats) -> int:
    return int(observations[..., 0].size)


def _guards(runner: Runner, observations: Floats) -> Check:
    """Neither a refused step nor a peek may leave a trace."""
    first, second, third = observations
    undisturbed = runner.run(observations[:2, None])[-1, 0]
    runner.reset()
    before, held = runner.step(first).action.copy(), True
    for index, poison in ((0, np.nan), (len(third) // 2, np.inf), (-1, -np.inf)):
        poisoned = third.copy()
        poisoned[index] = poison
        status, action = runner.step(poisoned)
        held &= status is Status.NOT_FINITE and np.array_equal(action, before)
    runner.peek(third)
    held &= np.array_equal(runner.step(second).action, undisturbed)
    return Check("guards", held, f"NaN, infinity and peek {'leave no' if held else 'left a'} trace")
