"""Arguments in, library calls, reports out. What only one command needs, it imports itself."""

from argparse import Namespace

from codegen import exporting, formats
from codegen.cli import reports
from codegen.errors import CodegenError, at
from codegen.lowering import lower
from codegen.model import Policy
from codegen.options import DEFAULT_PRECISION, DEFAULT_TARGET
from codegen.targets import TARGETS


def export(given: Namespace) -> None:
    policy = _load(given)
    with at(given.file):
        result = exporting.export(
            policy,
            given.out,
            name=given.name,
            target=given.target,
            precision=given.precision,
            format=given.format,
            split=given.split,
            rltools_layout=given.rltools_layout,
            force=given.force,
        )
    reports.exported(policy, result, given.name)


def verify(given: Namespace) -> None:
    from codegen.cli.progress import progress
    from codegen.toolchain.verify import verify

    policy, target = _load(given), TARGETS[given.target]
    with at(given.file):
        with progress(f"Verifying on {target.name}") as start:
            result = verify(policy, target, given.precision, start)
        reports.verified(result, target, given.precision, given.json)
        for check in result.checks:
            if not check.passed:
                raise CodegenError(f"the compiled code failed on {check.name}: {check.detail}. Do not fly it")


def inspect(given: Namespace) -> None:
    policy = _load(given)
    with at(given.file):
        reports.inspected(policy, lower(policy, TARGETS[DEFAULT_TARGET], DEFAULT_PRECISION), given.json)


def bench(given: Namespace) -> None:
    from codegen.cli.progress import progress
    from codegen.toolchain.bench import bench

    policy, target = _load(given), TARGETS[given.target]
    with at(given.file), progress(f"Measuring on {target.name}"):
        result = bench(policy, target, given.precision)
    reports.benched(policy, result, target, given.precision, given.json)


def convert(given: Namespace) -> None:
    policy = _load(given)
    if given.out.exists() and not given.force:
        raise CodegenError(f"{given.out} exists, and may be a policy's only copy; move it, or give --force")
    formats.save(policy, given.out)
    print(f"Wrote {given.out}")


def _load(given: Namespace) -> Policy:
    return formats.load(given.file, gru=given.gru, agents=given.agents, td3_clamp=given.td3_clamp)
