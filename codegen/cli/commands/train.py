import gc
import math
import re
import shlex
import sys
from dataclasses import Field, dataclass, make_dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from codegen.cli.parsing import number
from codegen.cli.progress import progress, training_progress
from codegen.cli.reports import Row, print_table
from codegen.errors import CodegenError
from codegen.model.training import Score
from trainer.environments.faults import naming_faults
from trainer.environments.quadrotor import Aircraft
from trainer.environments.quadrotor.advice import practised, remedies
from trainer.runs.folder import RunFolder
from trainer.runs.inputs import Inputs
from trainer.runs.sweeps import Run, sweep
from trainer.runs.training import Result, train
from trainer.settings import SETTINGS, Settings, read_settings

EXAMPLE = "quadrotor --out runs/hover"

_MOST_SEEDS = 10_000

_count = number(1, whole=True)
_sweeping = partial(Option, rich_help_panel="Sweeps")


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(seeds) + len(span) > _MOST_SEEDS:
            raise BadParameter(f"give up to {_MOST_SEEDS:,} seeds, such as 0-15 or 1,4,9")
        seeds += span
    return list(dict.fromkeys(seeds))


def _widths(text: str) -> list[int]:
    return [_count(width.strip()) for width in text.split(",")]


def _as_option(setting: Field[Any]) -> object:
    scope, purpose, choices = (setting.metadata[key] for key in ("scope", "purpose", "choices"))
    option = partial(Option, help=purpose, rich_help_panel=f"Settings: {scope}")
    match setting.default:
        case bool():
            return Annotated[bool | None, option()]
        case tuple():
            return Annotated[object, option(parser=_widths, metavar="N,N")]
        case int():
            return Annotated[int | None, option(parser=number(whole=True), metavar="N")]
        case float():
            return Annotated[float | None, option(parser=number(), metavar="X")]
    return Annotated[Literal[*choices] | None if choices else str | None, option()]


Chosen: Any = make_dataclass("Chosen", [(name, _as_option(each), None) for name, each in SETTINGS.items()])


@dataclass(frozen=True)
class Sweep:
    seeds: Annotated[
        Any, _sweeping(parser=_seeds, metavar="0-15", help="Train each in DIR/seed-N, and rank them.")
    ] = None
    jobs: Annotated[
        int | None, _sweeping(parser=_count, metavar="N", help="Runs at once.", show_default="one a core")
    ] = None
    scheduler: Annotated[str | None, _sweeping(metavar="ADDRESS", help="Run them on this Dask cluster.")] = (
        None
    )


def run(
    environment: Annotated[
        str, Argument(metavar="ENV", help="pendulum, quadrotor, a Gymnasium id, or module:factory.")
    ],
    many: Sweep,
    overrides: Chosen,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder.", show_default="out/ENV-seedN")
    ] = None,
    settings: Annotated[
        Path | None,
        Option("--settings", "--config", metavar="FILE", help="A TOML file of the settings below."),
    ] = None,
    airframe: Annotated[
        str | None, Option(metavar="FILE", help="TOML or l2f's JSON, or crazyflie, racer, x500 or family.")
    ] = None,
    init: Annotated[Path | None, Option(metavar="FILE", help="A policy to fine-tune.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in DIR.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the run in DIR.")] = False,
) -> None:
    """Train a policy, and write it as DIR/checkpoint.h5.

    Each environment has its own default settings. DIR/settings.toml lists those that were used.
    """
    gc.enable()
    if resume and force:
        raise BadParameter("give --resume or --force, not both")
    chosen = read_settings(settings) if settings else {}
    if many.seeds:
        chosen.pop("seed", None)  # an earlier run's settings name one
    elif many.jobs or many.scheduler:
        raise CodegenError("--jobs and --scheduler are for sweeps; give --seeds too")
    chosen |= {name: value for name, value in vars(overrides).items() if value is not None}
    name = re.sub(r"[^\w.-]+", "-", environment)
    out = out or Path("out", name if many.seeds else f"{name}-seed{chosen.get('seed', 0)}")
    with naming_faults(environment):
        recipe, _, first = Inputs.read(environment, airframe, init, chosen)
        if recipe.aircraft is not None:
            print_table(_aircraft_rows(recipe.aircraft))
        options = chosen | {"airframe": recipe.aircraft, "init": first, "resume": resume, "force": force}
        try:
            if many.seeds:
                _sweep(environment, out, many, options)
            else:
                _train(environment, out, options)
        except KeyboardInterrupt:
            if not many.scheduler and any(
                RunFolder(run).state.exists() for run in (out, *out.glob("seed-*"))
            ):
                print(f"Stopped. What was trained is kept in {out}; to go on, add --resume", file=sys.stderr)
            raise


def _train(environment: str, out: Path, options: dict[str, Any]) -> None:
    folder = RunFolder(out)
    with training_progress() as show:
        result = train(environment, out, report=lambda s, row: show(s.steps, row, _news(s, row)), **options)
    last, conditions = result.metrics[-1], result.policy.conditions
    frame, settings = result.policy.airframe, result.settings
    aircraft: Aircraft | None = options["airframe"] or (Aircraft(frame) if frame else None)
    practice = (
        [("Practised", practised(aircraft, settings))] if aircraft and settings.algorithm == "bptt" else []
    )
    episodes = f"{result.score.episodes:,} fresh episodes of up to {result.episode_steps:,} steps"
    print_table(
        [
            ("Trained", f"{last['steps']:,} steps in {last['seconds']:.1f} s"),
            *practice,
            ("Judged on", f"{episodes}, without exploration"),
            *([("Conditions", str(conditions))] if conditions else []),
            ("Evaluation", str(result.score)),
            ("Wrote", f"{folder.checkpoint}, with the settings, the metrics and a learning curve"),
            _next_step(result.score, folder),
            *(("What may help", remedy) for remedy in _remedies(result, aircraft)),
        ]
    )


def _news(settings: Settings, row: dict[str, float]) -> str:
    if settings.algorithm == "bptt":
        return f"practice costs {-row['reward']:.2f} a step"
    if math.isnan(row["return"]):
        return ""
    return f"return {row['return']:.1f} while exploring, in episodes of {row['length']:,.0f} steps"


def _sweep(environment: str, out: Path, many: Sweep, options: dict[str, Any]) -> None:
    with progress(f"Training {len(many.seeds)} seeds") as start:
        advance = start(len(many.seeds))

        def report(run: Run) -> None:
            print(f"seed {run.seed} {'finished' if run.score else 'failed'}", file=sys.stderr)
            advance()

        where: dict[str, Any] = {"jobs": many.jobs or -1, "scheduler": many.scheduler}
        runs = sweep(environment, out, many.seeds, report=report, **where | options)
    best, folder = runs[0], RunFolder(runs[0].folder)
    if best.score is None:
        raise CodegenError(f"every run failed; seed {best.seed}: {best.error}")
    rows = [(f"Seed {run.seed}", str(run.score or f"failed: {run.error}")) for run in runs]
    print_table([*rows, ("Best", str(folder.checkpoint)), _next_step(best.score, folder)])


def _next_step(score: Score, folder: RunFolder) -> Row:
    if score.flaw:
        return "Do not fly it", score.flaw
    return "Next", f"codegen export {shlex.quote(str(folder.checkpoint))}"


def _remedies(result: Result, aircraft: Aircraft | None) -> list[str]:
    if not result.score.flaw:
        return []
    if aircraft:
        return remedies(aircraft, result.settings)
    return ["check the reward, or try more --steps or another --algorithm"]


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
