"""What a quadrotor's run tells its user: what it practised, and what would help if it failed."""

from collections.abc import Iterator

from codegen.flight.aircraft import Aircraft
from trainer.environments.quadrotor.differentiable import curriculum
from trainer.environments.quadrotor.presets import presets
from trainer.settings import Settings

_WEAK = 1.45  # thrust over weight
_LATE, _SLOW = 0.04, 0.12  # seconds: of delay, and of the motors' rise


def practised(aircraft: Aircraft, settings: Settings) -> str:
    much, (shortest, longest) = settings.randomisation, curriculum.delays(aircraft, settings)
    load = "" if aircraft.family else f" a mass {curriculum.mass_share(aircraft, much):.0%} off,"
    return f"{1000 * shortest:.0f} to {1000 * longest:.0f} ms of delay,{load} {disturbances(much)}"


def disturbances(randomisation: float) -> str:
    return (
        f"moving targets, wind of {randomisation * curriculum.WIND:g} m/s,"
        f" and a centre of mass {randomisation * curriculum.CENTRE_OF_MASS:.0%} of an arm off"
    )


def remedies(aircraft: Aircraft, settings: Settings) -> list[str]:
    """The likeliest first."""
    return list(_remedies(aircraft, settings)) or ["try another --seed"]


def _remedies(aircraft: Aircraft, settings: Settings) -> Iterator[str]:
    frame = aircraft.airframe
    chosen = {"algorithm": settings.algorithm, "aircraft": aircraft, "control_hz": settings.control_hz}
    usual = presets(chosen, built_in=True)["steps"]
    if settings.steps < usual / 2:
        yield f"leave out --steps, for the usual {usual:,}"
    if frame.thrust_to_weight < _WEAK:
        yield f"lighten it: a thrust of {frame.thrust_to_weight:.2f} times the weight leaves little spare"
    if settings.delay > _LATE:
        yield f"shorten the delay of {1000 * settings.delay:g} ms, with lighter filters or a faster link"
    if frame.rise_time > _SLOW:
        yield f"check motor_time_constant: motors of {frame.rise_time:g} s are slow to catch a fall"
    if settings.noise > 1 or settings.randomisation > 1:
        yield "lower --noise and --randomisation to 1"
    if max(vars(aircraft.uncertainty).values()) > 0.25:
        yield "measure the airframe with codegen identify, so that training has less to allow for"
    if settings.algorithm != "bptt":
        yield "use --algorithm bptt, unless it needs a reward or an observation of its own"
