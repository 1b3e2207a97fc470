import math
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from codegen.cli.options import Json, Meaning, Tuning
from codegen.cli.parsing import number
from codegen.cli.progress import progress
from codegen.cli.reports import flaw_rows, print_json, print_table
from codegen.cli.scenarios import Trial, scenario_for
from codegen.cli.source import Source
from codegen.errors import CodegenError, at
from codegen.evaluation.margins import SURVIVING
from codegen.evaluation.report import report_html
from codegen.evaluation.results import Evaluation
from codegen.evaluation.scenario import Scenario, evaluate
from codegen.evaluation.verdict import Verdict, verdict
from codegen.model import Policy
from codegen.model.interface import explained
from codegen.outputs import replace_outputs, require_replaceable
from trainer.environments.faults import naming_faults

EXAMPLE = "checkpoint.h5 --env quadrotor --min-success 0.95"

_threshold = partial(Option, metavar="X", rich_help_panel="Thresholds, which give exit status 1 if missed")


@dataclass(frozen=True)
class Thresholds:
    min_success: Annotated[
        float | None, _threshold(parser=number(0, 1), help="The least share of successes, 0 to 1.")
    ] = None
    min_return: Annotated[float | None, _threshold(parser=number(), help="The least mean return.")] = None
    max_error: Annotated[
        float | None, _threshold(parser=number(0), help="The largest median final error.")
    ] = None
    max_jitter: Annotated[
        float | None, _threshold(parser=number(0), help="The largest mean change of an action in a step.")
    ] = None


def _page(text: str) -> Path:
    if not Path(text).suffix:
        raise BadParameter(f"give the page's own name, such as {Path(text, 'evaluation.html')}")
    return Path(text)


def run(
    source: Source,
    trial: Trial,
    tuning: Tuning,
    thresholds: Thresholds,
    meaning: Meaning,
    report: Annotated[Path, Option(parser=_page, metavar="FILE", help="The page to write.")] = Path(
        "out/evaluation.html"
    ),
    force: Annotated[bool, Option("--force", help="Replace a report that you wrote or edited.")] = False,
    json: Json = False,
) -> None:
    """Run the compiled header in closed loop, and write a report."""
    policy = source.load()
    if not force:
        require_replaceable(report)
    needs_target = (thresholds.min_success, thresholds.max_error) != (None, None)
    # What an environment prints must not get into the JSON.
    with naming_faults(trial.env), redirect_stdout(sys.stderr), at(source.path):
        policy = explained(policy, meaning.observation, meaning.action, meaning.policy_hz)
        scenario = scenario_for(policy, trial, meaning, needs_target)
        evaluation = _evaluate(policy, scenario, trial, tuning)
    airframe = scenario.flight and scenario.flight.airframe
    judged = verdict(evaluation, policy.flaw, airframe.latency) if airframe else None
    bounds = {name: bound for name, bound in asdict(thresholds).items() if bound is not None}
    shortfalls = list(evaluation.shortfalls(bounds))
    page = report_html(report.name, f"{source.path.name} in {trial.env}", evaluation, shortfalls, judged)
    replace_outputs({report: page.encode(errors="replace")}, (), force)
    if json:
        _print_json(policy, evaluation, judged, trial, tuning, report, passed=not shortfalls)
    else:
        _print(evaluation, judged, report)
    if shortfalls:
        raise CodegenError(f"{source.path}: {'; '.join(shortfalls)}")


def _evaluate(policy: Policy, scenario: Scenario, trial: Trial, tuning: Tuning) -> Evaluation:
    layer = ", in its flight layer" if scenario.flight else ""
    code = f"{tuning.precision} for {tuning.machine.name}{layer}, compiled for this machine"
    setting = [("Code", code), ("SHA-256", policy.sha256), *scenario.setting, ("Seed", str(trial.seed))]
    setting += flaw_rows(policy)
    with progress(f"Running in {trial.env}") as start:
        return evaluate(policy, tuning.lower(policy).program, scenario._replace(setting=setting), start)


def _print(evaluation: Evaluation, judged: Verdict | None, report: Path) -> None:
    if judged:
        print(judged.headline, *judged.reasons, sep="\n", end="\n\n")
    figures = [("", "compiled", "reference"), *evaluation.figures()]
    print_table(evaluation.setting)
    print()
    print_table((heading, f"{compiled:>18}{reference:>18}") for heading, compiled, reference in figures)
    print("Return is an episode's summed reward. Jitter is the mean change of an action in a step.")
    if evaluation.comparison:
        print()
        trials = [("", "policy", "geometric", "goal"), *evaluation.comparison.rows()]
        for heading, ours, theirs, goal in trials:
            print(f"{heading:32}{ours:>16}{theirs:>17}{goal:>10}")
    if evaluation.margins:
        print(f"\nMargins, at which {SURVIVING:.0%} of the flights still end near the target:")
        print_table(evaluation.margin_rows())
    print(f"\nWrote {report}")


def _print_json(
    policy: Policy,
    evaluation: Evaluation,
    judged: Verdict | None,
    trial: Trial,
    tuning: Tuning,
    report: Path,
    passed: bool,
) -> None:
    print_json(
        passed=passed,
        do_not_fly=policy.flaw or None,
        verdict=judged and judged._asdict(),
        environment=trial.env,
        precision=tuning.precision,
        target=tuning.machine.name,
        episodes=len(evaluation.compiled.results.returns),
        control_hz=evaluation.control_hz,
        compiled=evaluation.compiled.summary._asdict(),
        reference=evaluation.reference.summary._asdict(),
        margins={
            name: {"survived": each.survived, **asdict(each)} for name, each in evaluation.margins.items()
        },
        trials={
            each.name: {"policy": _finite(ours), "geometric": _finite(theirs), "goal": each.goal}
            for each, ours, theirs in (evaluation.comparison.figures() if evaluation.comparison else ())
        },
        report=str(report),
    )


def _finite(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None
