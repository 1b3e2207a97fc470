"""The machines that code is tuned for, and the boards that carry them. Each is one row."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from codegen.errors import CodegenError

_KB, _MB = 1024, 1024 * 1024


class Family(Enum):
    """The kernels that suit a machine."""

    VECTOR = auto()  # plain C, shaped for a vectorising compiler
    DSP = auto()  # assembly that loads in bursts, or in runs of single loads
    BURSTS = auto()  # the same, for a core that gains nothing from runs
    DUAL_ISSUE = auto()  # the same, with a load beside each multiply-add
    INTEGER = auto()  # plain C that keeps away from floats
    THUMB_1 = auto()  # the same, with its inner loops in assembly

    @property
    def lacks_fpu(self) -> bool:
        return self in (Family.INTEGER, Family.THUMB_1)

    @property
    def has_assembly(self) -> bool:
        return self in (Family.DSP, Family.BURSTS, Family.DUAL_ISSUE)


class Tools(NamedTuple):
    """How an instruction set is compiled and emulated."""

    gcc: str
    unicorn: str  # the name of the instruction set there


ARM, RISCV = Tools("arm-none-eabi-gcc", "arm"), Tools("riscv64-unknown-elf-gcc", "riscv")


@dataclass(frozen=True)
class Core:
    tools: Tools
    flags: tuple[str, ...]
    zig_flags: tuple[str, ...]
    unicorn_model: str
    timing: str  # its cost table, in toolchain/timings.py
    counter: str  # its cycle counter, in templates/harness/count_cycles.c.jinja
    loads_unaligned: bool = True  # whether a single integer load or store may be

    @property
    def board(self) -> Board:
        """The one that times are modelled on, unless the user names another."""
        return next(board for board in BOARDS.values() if board.target.core is self)


@dataclass(frozen=True)
class Target:
    name: str
    family: Family
    core: Core | None = None


def _cortex(
    cpu: str, family: Family, fpu: str = "", zig_fpu: str = "", *, suffix: str = "", baseline: bool = False
) -> Target:
    floats = ("-mfloat-abi=hard", f"-mfpu={fpu}") if fpu else ("-mfloat-abi=soft",)
    triple = "thumb-freestanding-eabihf" if fpu else "thumb-freestanding-eabi"
    core = Core(
        ARM,
        flags=(f"-mcpu=cortex-{cpu}", "-mthumb", *floats),
        zig_flags=("-target", triple, f"-mcpu=cortex_{cpu}{zig_fpu}"),
        unicorn_model=f"UC_CPU_ARM_CORTEX_{cpu.removesuffix('plus').upper()}",
        timing=cpu,
        counter="systick" if baseline else "dwt",
        loads_unaligned=not baseline,
    )
    return Target(f"cortex-{cpu}{suffix}", family, core)


TARGETS = {
    target.name: target
    for target in (
        Target("host", Family.VECTOR),
        _cortex("m0plus", Family.THUMB_1, baseline=True),
        _cortex("m3", Family.INTEGER),
        _cortex("m4", Family.DSP, "fpv4-sp-d16", "+vfp4d16sp", suffix="f"),
        _cortex("m7", Family.DUAL_ISSUE, "fpv5-sp-d16", "+fp_armv8d16sp"),
        _cortex("m33", Family.BURSTS, "fpv5-sp-d16", "+dsp+fp_armv8d16sp"),
        Target(
            "rv32imc",
            Family.INTEGER,
            Core(
                RISCV,
                flags=("-march=rv32imc", "-mabi=ilp32"),
                zig_flags=("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+c"),
                unicorn_model="UC_CPU_RISCV32_SIFIVE_E31",
                timing="rv32",
                counter="esp32",
                loads_unaligned=False,
            ),
        ),
    )
}


class Flash(NamedTuple):
    """What a core waits for a line that no cache holds."""

    wait_cycles: int
    line_bytes: int
    code_lines: int
    data_lines: int
    prefetches: bool = False  # the next line of code, while one runs
    open_cycles: int = 0  # how long a serial read stays open, so that the next line needs no address
    next_line_cycles: int = 0  # the wait for that line


class Board(NamedTuple):
    name: str
    chip: str
    target: Target
    clock_hz: int
    flash_bytes: int  # what its usual linker script offers, as for the RAM
    ram_bytes: int
    flash: Flash


BOARDS = {
    name: Board(name, chip, TARGETS[target], megahertz * 1_000_000, flash_bytes, ram_bytes, flash)
    for name, chip, target, megahertz, flash_bytes, ram_bytes, flash in (
        ("crazyflie", "STM32F405", "cortex-m4f", 168, 1008 * _KB, 128 * _KB, Flash(5, 16, 64, 8, True)),
        ("pixhawk-6c", "STM32H743", "cortex-m7", 480, 1920 * _KB, 512 * _KB, Flash(10, 32, 512, 512)),
        ("pixhawk-4", "STM32F765", "cortex-m7", 216, 2016 * _KB, 368 * _KB, Flash(7, 32, 512, 512)),
        # A Teensy runs code and constants from its tightly coupled memory, so that is what they must fit.
        ("teensy-4", "i.MX RT1062", "cortex-m7", 600, 512 * _KB, 512 * _KB, Flash(0, 32, 1, 1)),
        ("pico-2", "RP2350", "cortex-m33", 150, 4 * _MB, 512 * _KB, Flash(56, 8, 1024, 1024, False, 64, 32)),
        ("naze32", "STM32F103", "cortex-m3", 72, 126 * _KB, 20 * _KB, Flash(2, 8, 2, 1, True)),
        ("pico", "RP2040", "cortex-m0plus", 125, 2 * _MB, 256 * _KB, Flash(56, 8, 1024, 1024)),
        ("esp32-c3", "ESP32-C3", "rv32imc", 160, 4 * _MB, 384 * _KB, Flash(304, 32, 256, 256)),
    )
}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        raise CodegenError(f"unknown target {name!r}; known ones are {', '.join(TARGETS)}")
    return TARGETS[name]
