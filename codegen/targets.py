"""The machines that code is tuned for. A target is one row."""

from dataclasses import dataclass

from codegen.errors import CodegenError


@dataclass(frozen=True)
class Core:
    """A microcontroller: how to compile for it, and the board that its times are modelled on."""

    flags: tuple[str, ...]
    zig_flags: tuple[str, ...]
    unicorn_model: str
    board: str
    clock_hz: int
    flash_wait_states: int


@dataclass(frozen=True)
class Target:
    name: str
    core: Core | None = None


TARGETS = {
    target.name: target
    for target in (
        Target("host"),
        Target(
            "cortex-m4f",
            Core(
                flags=("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
                zig_flags=("-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp"),
                unicorn_model="UC_CPU_ARM_CORTEX_M4",
                board="STM32F405",
                clock_hz=168_000_000,
                flash_wait_states=5,
            ),
        ),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise CodegenError(f"unknown target {name!r}; known ones are {', '.join(TARGETS)}")
    return TARGETS[name]
