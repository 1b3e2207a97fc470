"""What one Thumb instruction costs on a Cortex-M4, by the core's Technical Reference Manual."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import capstone
from capstone import arm_const

_CYCLES = {
    **dict.fromkeys(("ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "vldr", "vstr", "tbb", "tbh"), 2),
    **dict.fromkeys(("ldrd", "strd", "vfma", "vfms", "vfnma", "vfnms", "vmla", "vmls", "vnmla", "vnmls"), 3),
    **dict.fromkeys(("sdiv", "udiv"), 7),  # 2 to 12
    **dict.fromkeys(("vdiv", "vsqrt"), 14),
}
_MULTIPLE = ("ldm", "stm", "push", "pop", "vldm", "vstm", "vpush", "vpop")  # 1, and 1 for each word
_FLOAT_ARITHMETIC = ("vadd", "vsub", "vmul", "vnmul", "vcvt", "vdiv", "vsqrt", "vf", "vml", "vnml")
_SINGLE_LOADS = ("ldr", "ldrb", "ldrh", "ldrsb", "ldrsh", "vldr")
_SINGLE_STORES = ("str", "strb", "strh")


@dataclass(frozen=True, slots=True)
class Instruction:
    address: int
    size: int
    text: str
    cycles: int
    reads: frozenset[str]
    slow_result: frozenset[str]  # the next instruction waits a cycle for these
    loaded: frozenset[str]  # set for a single load that can pipeline with its neighbour
    is_if_then: bool
    branches: bool
    needs_alignment: bool


@cache
def _decoder() -> Any:
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    decoder.detail = True
    return decoder


def decode(code: bytes, address: int) -> Instruction:
    raw = next(_decoder().disasm(code, address, 1))
    name: str = raw.insn_name()
    registers = [raw.reg_name(o.reg) for o in raw.operands if o.type == arm_const.ARM_OP_REG]
    memory = [operand.mem for operand in raw.operands if operand.type == arm_const.ARM_OP_MEM]
    is_multiple = name.startswith(_MULTIPLE)
    is_store = name.lstrip("v").startswith(("st", "push"))
    listed = registers if name.endswith(("push", "pop")) else registers[1:]

    cycles = _CYCLES.get(name, 1)
    if is_multiple:
        cycles += len(_words(listed))
    elif name in _SINGLE_STORES:
        cycles += bool(memory[0].index)  # only an immediate offset overlaps the next instruction
    elif name in ("vldr", "vstr"):
        cycles += len(_words(registers)) - 1
    elif name == "vmov":
        cycles += len(registers) > 2

    sources = registers if is_store or name.startswith("vcmp") else registers[1:]
    addressing = [raw.reg_name(register) for m in memory for register in (m.base, m.index) if register]
    pipelines = name in _SINGLE_LOADS and cycles == 2 and not raw.writeback
    return Instruction(
        address=address,
        size=raw.size,
        text=f"{raw.mnemonic} {raw.op_str}",
        cycles=cycles,
        reads=frozenset(_words(sources) + addressing),
        slow_result=frozenset(registers[:1] if name.startswith(_FLOAT_ARITHMETIC) else ()),
        loaded=frozenset(registers[:1] if pipelines else ()),
        is_if_then=name == "it",
        branches=name in ("b", "bl", "bx", "blx", "cbz", "cbnz", "tbb", "tbh") or "pc" in registers,
        needs_alignment=is_multiple or name in ("ldrd", "strd", "vldr", "vstr"),
    )


def _words(registers: list[str]) -> list[str]:
    """d3 is s6 and s7."""
    halves = (
        (f"s{2 * int(name[1:])}", f"s{2 * int(name[1:]) + 1}") if name[0] == "d" else (name,)
        for name in registers
    )
    return [word for half in halves for word in half]
