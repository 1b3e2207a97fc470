"""An evaluation as one page of HTML, which loads nothing."""

from collections.abc import Iterator

import numpy as np

from codegen.charts import line_chart
from codegen.evaluation.comparison import MARGIN_DIRECTIONS, Comparison
from codegen.evaluation.margins import FLIGHTS, SURVIVING, Margin
from codegen.evaluation.results import Evaluation
from codegen.evaluation.simulator import DRAG
from codegen.evaluation.verdict import Verdict
from codegen.model.arrays import Floats
from codegen.model.closed_loop import NEAR
from codegen.persist_code.rendering import render

_SIZE = (520, 310)
_MOST_LINES = 6
_MOTORS = ("front right", "back right", "back left", "front left")
_RATE_COMMANDS = ("thrust", "roll", "pitch", "yaw")


def report_html(
    file: str, title: str, evaluation: Evaluation, shortfalls: list[str], verdict: Verdict | None
) -> str:
    return render(
        "evaluation/report.html",
        file=file,
        title=title,
        evaluation=evaluation,
        shortfalls=shortfalls,
        trajectories=list(_trajectories(evaluation)),
        margins=list(_margins(evaluation.margins)) if evaluation.margins else [],
        verdict=verdict,
        trials=list(_trials(evaluation.comparison)) if evaluation.comparison else [],
        drag=DRAG,
        directions=MARGIN_DIRECTIONS,
        near=NEAR,
        flights=FLIGHTS,
        surviving=SURVIVING,
    )


def _trajectories(evaluation: Evaluation) -> Iterator[str]:
    ours, theirs, hz = evaluation.compiled.traces, evaluation.reference.traces, evaluation.control_hz
    flying, clock = bool(evaluation.margins), "seconds" if hz else "steps"

    def chart(lines: dict[str, Floats], title: str, unit: str) -> str:
        timed = {name: (np.arange(len(y)) / (hz or 1), y.T) for name, y in lines.items()}
        return line_chart(timed, title, clock, unit, _SIZE)

    def numbered(name: str, rows: Floats, title: str, unit: str) -> str:
        return chart({f"{name} {i}": line for i, line in enumerate(rows[:, 0].T[:_MOST_LINES])}, title, unit)

    if ours.errors is not None and theirs.errors is not None:
        errors = {"compiled": ours.errors, "reference": theirs.errors}
        yield chart(errors, "Distance from the target", "m" if flying else "error")
    if flying:
        x, y, z = ours.inputs[..., :3].T
        yield line_chart({"paths": (x, y)}, "Paths, seen from above", "x (m)", "y (m)", _SIZE)
        yield chart({"z": z.T}, "Height over the target", "m")
        if evaluation.commands_rates:
            commands = dict(zip(_RATE_COMMANDS, ours.actions[:, 0].T, strict=True))
            yield chart(commands, "Commands in the first flight", "share of the range, -1 to 1")
        else:
            motors = dict(zip(_MOTORS, (ours.actions[:, 0].T + 1) / 2, strict=True))
            yield chart(motors, "Motor commands in the first flight", "share of full speed")
    else:
        yield chart({"compiled": ours.returns, "reference": theirs.returns}, "Return so far", "return")
        yield numbered("input", ours.inputs, "Observations in the first episode", "value")
        yield numbered("action", ours.actions, "Actions in the first episode", "value")


def _trials(comparison: Comparison) -> Iterator[str]:
    """The first flight of each. An offset's line ends at a metre, so that small ones show."""
    both = {"policy": comparison.policy, "geometric": comparison.geometric}
    names = [flight.name for flight in comparison.policy.flights]
    for trial, *_ in comparison.figures():
        first, title = names.index(trial.name), trial.name[0].upper() + trial.name[1:]
        if trial.measure == "path":
            paths = {name: flown.positions for name, flown in both.items()}
            paths["target"] = comparison.policy.targets
            above = {name: (path[::2, first, 0], path[::2, first, 1]) for name, path in paths.items()}
            yield line_chart(above, title, "x (m)", "y (m)", _SIZE)
            continue
        most = 1 if trial.measure == "offset" else 20
        lines: dict[str, tuple[Floats, Floats]] = {}
        for name, flown in both.items():
            errors = (flown.angles if trial.turn else flown.distances)[::2, first]
            lines[name] = flown.times[::2], np.where(np.maximum.accumulate(errors) <= most, errors, np.nan)
        yield line_chart(lines, title, "seconds", f"{'rad' if trial.turn else 'm'} from the target", _SIZE)


def _margins(margins: dict[str, Margin]) -> Iterator[str]:
    def chart(levels: list[float], survival: list[float], scale: float, title: str, unit: str) -> str:
        x = scale * np.array(levels, float)
        lines = {"survive": (x, 100 * np.array(survival)), "needed": (x, np.full_like(x, 100 * SURVIVING))}
        return line_chart(lines, title, unit, "% of flights", _SIZE)

    delay, noise, heavier, lighter = (margins[name] for name in ("delay", "noise", "heavier", "lighter"))
    yield chart(delay.levels, delay.survival, 1000, "Delay", "ms")
    masses = [-level for level in lighter.levels[:0:-1]] + heavier.levels
    yield chart(masses, lighter.survival[:0:-1] + heavier.survival, 100, "Mass error", "% heavier")
    unit = "multiples of the standard noise"
    yield chart(noise.levels, noise.survival, 1, "Sensor noise", unit)
    jitter = {"jitter": (noise.levels, np.array(noise.jitter, float))}
    yield line_chart(jitter, "Jitter under noise", unit, "change of an action in a step", _SIZE)
    if "wind" in margins:
        wind, centre = margins["wind"], margins["centre_of_mass"]
        yield chart(wind.levels, wind.survival, 1, "Wind", "m/s")
        yield chart(centre.levels, centre.survival, 100, "Centre of mass", "% of an arm off")
