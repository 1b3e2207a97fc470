import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import asdict

from codegen.cli.courses import course_for
from codegen.cli.loading import load
from codegen.cli.progress import progress
from codegen.cli.reports import print_json, print_table
from codegen.errors import CodegenError, at
from codegen.evaluation.course import evaluate
from codegen.evaluation.margins import SURVIVING
from codegen.evaluation.report import report_html
from codegen.evaluation.results import THRESHOLDS, Evaluation
from codegen.flight.meaning import explained
from codegen.lowering import lower
from codegen.model import Policy
from codegen.outputs import replace_outputs, require_replaceable
from codegen.targets import TARGETS
from trainer.environments.faults import naming_faults


def run(given: Namespace) -> None:
    policy = load(given)
    if not given.force:
        require_replaceable(given.report)
    # What an environment prints must not get into the JSON.
    with naming_faults(given.env), redirect_stdout(sys.stderr), at(given.file):
        evaluation = _evaluate(explained(policy, given.observation, given.action, given.policy_hz), given)
    thresholds = {name: bound for name in THRESHOLDS if (bound := getattr(given, name)) is not None}
    shortfalls = list(evaluation.shortfalls(thresholds))
    page = report_html(given.report.name, f"{given.file.name} in {given.env}", evaluation, shortfalls)
    replace_outputs({given.report: page.encode(errors="replace")}, (), given.force)
    if given.json:
        _print_json(evaluation, given, passed=not shortfalls)
    else:
        _print(evaluation, given)
    if shortfalls:
        raise CodegenError(f"{given.file}: {'; '.join(shortfalls)}")


def _evaluate(policy: Policy, given: Namespace) -> Evaluation:
    course = course_for(policy, given)
    layer = ", in its flight layer" * bool(course.flight)
    code = f"{given.precision} for {given.target}{layer}, compiled for this machine"
    setting = [("Code", code), ("SHA-256", policy.sha256), *course.setting, ("Seed", str(given.seed))]
    with progress(f"Running in {given.env}") as start:
        program = lower(policy, TARGETS[given.target], given.precision, given.tolerance).program
        return evaluate(policy, program, course._replace(setting=setting), start)


def _print(evaluation: Evaluation, given: Namespace) -> None:
    figures = [("", "compiled", "reference"), *evaluation.figures()]
    print_table(evaluation.setting)
    print()
    print_table((heading, f"{compiled:>18}{reference:>18}") for heading, compiled, reference in figures)
    if evaluation.margins:
        print(f"\nMargins, at which {SURVIVING:.0%} of the flights still end near the target:")
        print_table(evaluation.margin_rows())
    print(f"\nWrote {given.report}")


def _print_json(evaluation: Evaluation, given: Namespace, passed: bool) -> None:
    print_json(
        passed=passed,
        environment=given.env,
        precision=given.precision,
        target=given.target,
        episodes=len(evaluation.compiled.results.returns),
        control_hz=evaluation.control_hz,
        compiled=evaluation.compiled.summary._asdict(),
        reference=evaluation.reference.summary._asdict(),
        margins={
            name: {"survived": each.survived, **asdict(each)} for name, each in evaluation.margins.items()
        },
        report=str(given.report),
    )
