"""From flight logs to an airframe file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from codegen.errors import CodegenError, at
from codegen.extras import require_extra
from codegen.flight.aircraft import Aircraft
from codegen.outputs import replace_outputs, require_replaceable
from codegen.persist_code.rendering import render
from codegen.tables import checked_value
from trainer.identification.logs import read_log

type PathName = str | PathLike[str]


@dataclass(frozen=True)
class Identification:
    aircraft: Aircraft = field(repr=False)
    held_out_r2: dict[str, float]  # by axis: vertical, roll, pitch and yaw
    assumed: tuple[str, ...]  # what the flight did not show, and why
    text: str = field(repr=False)  # the airframe file
    files: tuple[Path, ...]


def identify(
    logs: PathName | Iterable[PathName],
    *,
    mass: float,
    arm_length: float,
    out: PathName | None = None,
    force: bool = False,
    progress: Callable[[int], Callable[[], None]] = lambda steps: lambda: None,
) -> Identification:
    """Fits one aircraft to its logs. With `out`, writes the airframe file there and a page beside it."""
    require_extra("identify", "identifying an airframe", "scipy")
    from trainer.identification import evidence, findings, fit, flight, page

    paths = [Path(log) for log in ([logs] if isinstance(logs, str | PathLike) else logs)]
    if not paths:
        raise CodegenError("give at least one log")
    mass, arm_length = (
        checked_value(f"`{name}`", value, float, {"range": (1e-9, 10**9)})
        for name, value in {"mass": mass, "arm_length": arm_length}.items()
    )
    findings.rough_airframe(mass, arm_length)
    file = Path(out or "airframe.toml")
    if file.suffix != ".toml":
        raise CodegenError("`out` must name a .toml file")
    files = (file, file.with_suffix(".html")) if out else ()
    for path in () if force else files:
        require_replaceable(path)

    advance, flights, sources, spin = progress(len(paths) + fit.ROUNDS), [], [], 0
    for path in paths:
        with at(path):
            log = read_log(path)
            flights.append(flight.Flight.of(log))
        seconds, spin = flights[-1].free.sum() / flight.HZ, spin or log.spin
        sources.append(
            (path.name, "; ".join([f"a {log.format} log with {seconds:.0f} s of flight", *log.notes]))
        )
        advance()
    whole = flight.Flight.joined(flights)
    moved = evidence.moved_axes(whole)
    fitted = fit.fit(whole, moved, advance)
    axes = evidence.judged(fitted, moved)
    values = findings.findings_of(fitted, axes, mass, arm_length)
    values.append(findings.spin_of(whole, fitted, axes[3], spin))
    shares = findings.uncertainty_of(fitted, axes)
    with at("the fitted aircraft is not plausible"):
        aircraft = findings.aircraft_of(values, shares)

    facts = {"sources": sources, "axes": axes, "findings": values, "uncertainty": shares}
    text = render("identification/airframe.toml", file=file.name, **facts)
    if files:
        html = render(
            "identification/page.html", file=files[1].name, charts=page.charts(fitted, axes), **facts
        )
        replace_outputs({file: text.encode(), files[1]: html.encode()}, [], force)
    r2 = {axis.name: axis.held_out_r2 for axis in axes}
    assumed = tuple(f"{axis.name}, since {axis.doubt}" for axis in axes if axis.doubt)
    return Identification(aircraft, r2, assumed, text, files)
