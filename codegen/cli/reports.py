"""What the commands print."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from codegen.lowering import Lowered
from codegen.lowering.steps import labelled_leaves
from codegen.model import Policy
from codegen.model.observation import observation_layout, observation_string
from codegen.persist_code.c import naming
from codegen.persist_code.rendering import comment, render
from codegen.targets import Target

if TYPE_CHECKING:
    from codegen.exporting import Export
    from codegen.toolchain.bench import Benchmark
    from codegen.toolchain.verify import Verification

Row = tuple[str, str]


def exported(policy: Policy, result: "Export", name: str) -> None:
    rows = [*_layers(policy), _example(policy), _actions(policy)]
    if result.lowered is not None:
        rows += _sizes(result.lowered)
    elif policy.action_clip is not None:
        rows.append(("Left out", "the final clamp to [-1, 1], which RLtools' firmware applies itself"))
    rows += [("Wrote", f"{path} ({path.stat().st_size:,} bytes)") for path in result.files]
    rows += [("Removed", f"{path}, which an earlier export wrote") for path in result.removed]
    _table(rows)
    usage = render("rltools/usage.cpp") if result.lowered is None else render("c/usage.c", **naming(name))
    print(f"\nIn your firmware:\n\n{textwrap.indent(usage, '    ')}", end="")


def inspected(policy: Policy, lowered: Lowered, as_json: bool) -> None:
    if as_json:
        layers = [
            {
                "name": label,
                "kind": str(layer),
                "inputs": layer.input_size,
                "outputs": layer.output_size,
                "agents": agents,
            }
            for label, layer, agents in labelled_leaves(policy)
        ]
        _json(
            name=policy.name,
            sha256=policy.sha256,
            input_dim=policy.input_size,
            output_dim=policy.output_size,
            parameters=policy.parameter_count,
            recurrent=policy.recurrent,
            bounded=policy.bounded,
            layers=layers,
            observation=observation_string(policy) or None,
            control_hz=policy.control_hz,
            action_meaning=policy.action_meaning or None,
            example_error=policy.example_error,
            flash=lowered.program.flash_bytes,
            ram=lowered.program.ram_bytes,
        )
        return
    layout = [f"{part.span:8}{comment(part.name)}".strip() for part in observation_layout(policy)]
    _table(
        [
            ("Checkpoint", comment(policy.name) or "unnamed"),
            ("SHA-256", policy.sha256),
            *_layers(policy),
            ("Parameters", f"{policy.parameter_count:,}"),
            *(("Observation", line) for line in layout or [f"{policy.input_size} values of unknown meaning"]),
            _actions(policy),
            ("Rate", f"{policy.control_hz:g} Hz" if policy.control_hz else "not stored"),
            _example(policy),
            *_sizes(lowered),
        ]
    )


def verified(result: "Verification", target: Target, precision: str, as_json: bool) -> None:
    if as_json:
        error = max(check.error or 0 for check in result.checks) if result.passed else None
        _json(passed=result.passed, target=target.name, precision=precision, error=error, **asdict(result))
        return
    rows = [(c.name.capitalize(), f"{'ok' if c.passed else 'FAILED'}: {c.detail}") for c in result.checks]
    _table([_machine(target), ("Compiler", result.compiler), *rows])


def benched(policy: Policy, result: "Benchmark", target: Target, precision: str, as_json: bool) -> None:
    if as_json:
        _json(target=target.name, precision=precision, **asdict(result))
        return
    rows = [_machine(target), ("Compiler", result.compiler)]
    if target.core is None or result.layers is None:
        rows += [("Time", f"{result.microseconds:.2f} us a step, measured"), ("RAM", f"{result.ram:,} bytes")]
    else:
        described = {leaf.label: f": {leaf}" for leaf in labelled_leaves(policy)}
        board = f"{target.core.board} at {target.core.clock_hz / 1e6:g} MHz"
        rows += [
            *(
                ("Modelled cycles", f"{n:9,}  {label}{described.get(label, '')}")
                for label, n in result.layers.items()
            ),
            ("Modelled cycles", f"{result.cycles:9,}  in all"),
            (
                "Modelled cycles",
                f"{result.cycles_with_flash_stalls:9,}  with the flash stalls of an {target.core.board}",
            ),
            ("Modelled time", f"{result.microseconds:.1f} us on an {board}"),
            ("Flash", f"{result.flash:,} bytes"),
            ("RAM", f"{result.ram:,} bytes"),
            ("Stack", f"{result.stack:,} bytes"),
        ]
    _table([*rows, ("Error", f"{result.error:.1e} against the float64 reference")])


def _layers(policy: Policy) -> Iterator[Row]:
    return (("Layers", f"{leaf.label}: {leaf}") for leaf in labelled_leaves(policy))


def _example(policy: Policy) -> Row:
    if policy.example is None:
        return "Example", "no example in the checkpoint, so nothing proves that it was read as trained"
    steps, batch, _ = policy.example.observations.shape
    return "Example", f"{steps} x {batch} steps replayed, largest error {policy.example_error:.1e}"


def _actions(policy: Policy) -> Row:
    meaning = f" ({comment(policy.action_meaning)})" if policy.action_meaning else ""
    bounds = "bounded" if policy.bounded else "not bounded: clamp them before they reach an actuator"
    return "Actions", f"{policy.output_size}{meaning}, {bounds}"


def _sizes(lowered: Lowered) -> list[Row]:
    program = lowered.program
    kernels = "32-bit integer" if program.uses_integers else "float"
    reason = ", because the faster ones lose accuracy on these weights" if lowered.fell_back else ""
    flash = f"about {program.flash_bytes:,} bytes, of which " if program.tuned else ""
    return [
        ("Kernels", f"{kernels}{reason}; largest error {lowered.error:.1e} against the float64 reference"),
        ("Flash", f"{flash}{program.constant_bytes:,} bytes of weights and tables"),
        ("RAM", f"{program.ram_bytes:,} bytes"),
    ]


def _machine(target: Target) -> Row:
    return "Target", f"{target.name}, {'emulated' if target.core else 'run natively'}"


def _table(rows: Iterable[Row]) -> None:
    previous = None
    for heading, text in rows:
        print(f"{heading if heading != previous else '':17}{text}")
        previous = heading


def _json(**fields: object) -> None:
    print(json.dumps(fields, indent=2))
