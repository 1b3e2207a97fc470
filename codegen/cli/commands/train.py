import gc
import re
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from codegen.cli.progress import progress, training_progress
from codegen.cli.reports import Row, print_table
from codegen.errors import CodegenError
from codegen.model.closed_loop import Score
from trainer.environments.faults import naming_faults
from trainer.environments.quadrotor import Aircraft
from trainer.runs.folder import RunFolder
from trainer.runs.inputs import Inputs
from trainer.runs.sweeps import Run, sweep
from trainer.runs.training import train
from trainer.settings import SETTINGS, read_settings

_FIT_TO_FLY = 0.9


def run(given: Namespace) -> None:
    gc.enable()
    with naming_faults(given.environment):
        _run(given)


def _run(given: Namespace) -> None:
    chosen = read_settings(given.settings) if given.settings else {}
    if given.seeds:
        chosen.pop("seed", None)  # an earlier run's settings name one
    elif given.jobs or given.scheduler:
        raise CodegenError("--jobs and --scheduler are for sweeps; give --seeds too")
    chosen |= {name: value for name, value in vars(given).items() if name in SETTINGS}
    recipe, _, init = Inputs.read(given.environment, given.airframe, given.init, chosen)
    if recipe.aircraft is not None:
        print_table(_aircraft_rows(recipe.aircraft))
    options = chosen | {
        "airframe": recipe.aircraft,
        "init": init,
        "resume": given.resume,
        "force": given.force,
    }
    name = re.sub(r"[^\w.-]+", "-", given.environment)
    out = given.out or Path("out", name if given.seeds else f"{name}-seed{chosen.get('seed', 0)}")
    try:
        (_sweep if given.seeds else _train)(given, out, options)
    except KeyboardInterrupt:
        if not given.scheduler and any(RunFolder(run).state.exists() for run in (out, *out.glob("seed-*"))):
            print(f"Stopped. What was trained is kept in {out}; to go on, add --resume", file=sys.stderr)
        raise


def _train(given: Namespace, out: Path, options: dict[str, Any]) -> None:
    folder = RunFolder(out)
    with training_progress() as show:
        result = train(given.environment, out, report=lambda s, row: show(s.steps, row), **options)
    last = result.metrics[-1]
    print_table(
        [
            ("Trained", f"{last['steps']:,} steps in {last['seconds']:.1f} s"),
            ("Evaluation", f"{result.score}, over {result.score.episodes:,} fresh episodes"),
            ("Wrote", f"{folder.checkpoint}, with the settings, the metrics and a learning curve"),
            _next_step(result.score, folder),
        ]
    )


def _sweep(given: Namespace, out: Path, options: dict[str, Any]) -> None:
    with progress(f"Training {len(given.seeds)} seeds") as start:
        advance = start(len(given.seeds))

        def report(run: Run) -> None:
            print(f"seed {run.seed} {'finished' if run.score else 'failed'}", file=sys.stderr)
            advance()

        where = {"jobs": given.jobs or -1, "scheduler": given.scheduler}
        runs = sweep(given.environment, out, given.seeds, report=report, **where | options)
    best, folder = runs[0], RunFolder(runs[0].folder)
    if best.score is None:
        raise CodegenError(f"every run failed; seed {best.seed}: {best.error}")
    rows = [(f"Seed {run.seed}", str(run.score or f"failed: {run.error}")) for run in runs]
    print_table([*rows, ("Best", str(folder.checkpoint)), _next_step(best.score, folder)])


def _next_step(score: Score, folder: RunFolder) -> Row:
    if score.success is not None and score.success < _FIT_TO_FLY:
        return "Do not fly it", f"under {_FIT_TO_FLY:.0%} of its episodes succeed; try more --steps"
    return "Next", f"codegen export {shlex.quote(str(folder.checkpoint))}"


def _aircraft_rows(aircraft: Aircraft) -> list[Row]:
    frame = aircraft.airframe
    if aircraft.family:
        return [("Airframe", "a new one in each episode, from 20 g to 5 kg")]
    shares = ", ".join(f"{name} {share:.0%}" for name, share in vars(aircraft.uncertainty).items())
    return [
        ("Airframe", f"{frame.name}: {frame.mass:g} kg, thrust to weight {frame.thrust_to_weight:.2f}"),
        *(("Assumed", assumption) for assumption in aircraft.assumed),
        ("Uncertainty", shares),
    ]
