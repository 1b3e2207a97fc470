"""What a cost model must know of one Thumb or RISC-V instruction."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

import capstone
from capstone import arm_const, riscv_const


class Kind(Enum):
    SIMPLE = auto()
    SHIFTED = auto()  # with a shifted operand
    PACKED = auto()  # on bit fields or on parts of a register
    IF_THEN = auto()
    BRANCH = auto()
    CALL = auto()
    MULTIPLY = auto()
    MULTIPLY_ADD = auto()
    LONG_MULTIPLY = auto()
    LONG_MULTIPLY_ADD = auto()
    DIVIDE = auto()
    LOAD = auto()
    STORE = auto()
    BURST = auto()  # a load or store of a list, a pair or a double
    FLOAT = auto()
    FLOAT_SIMPLE = auto()  # moves, signs and comparisons
    FLOAT_MULTIPLY_ADD = auto()
    FLOAT_DIVIDE = auto()


_THUMB_KINDS = {
    Kind.IF_THEN: "it",
    Kind.BRANCH: "b|bx|blx|cbn?z|tb[bh]",
    Kind.CALL: "bl",
    Kind.LONG_MULTIPLY: "[su]mull",
    Kind.LONG_MULTIPLY_ADD: "[su]mlal.*|umaal",
    Kind.MULTIPLY: "mul|smm?u.*",
    Kind.MULTIPLY_ADD: "ml[as]|smm?l[as].*",
    Kind.DIVIDE: "[su]div",
    Kind.BURST: "v?(ldm.*|stm.*|push|pop)|ldrd|strd",
    Kind.LOAD: "v?ldr.*",
    Kind.STORE: "v?str.*",
    Kind.PACKED: "[su](xt|sat|bfx|add|sub).*|pkh..|bf[ci]|sel|clz|rev.*|rbit",
    Kind.FLOAT_MULTIPLY_ADD: "v(fn?m|n?ml)[as]",
    Kind.FLOAT_DIVIDE: "vdiv|vsqrt",
    Kind.FLOAT: "v(add|sub|n?mul|cvt.*|rint.|m..nm)",
    Kind.FLOAT_SIMPLE: "v.*|fmstat",
}
_RISCV_KINDS = {
    Kind.BRANCH: "b.*|j.*|ret",
    Kind.LONG_MULTIPLY: "mulh.*",
    Kind.MULTIPLY: "mul",
    Kind.DIVIDE: "divu?|remu?",
    Kind.LOAD: "l[bhw].*",
    Kind.STORE: "s[bhw](sp)?",
}
_ACCUMULATING = (Kind.MULTIPLY_ADD, Kind.LONG_MULTIPLY_ADD, Kind.FLOAT_MULTIPLY_ADD)


@dataclass(frozen=True, slots=True)
class Instruction:
    address: int
    size: int
    text: str
    kind: Kind
    writes: frozenset[str]
    operands: frozenset[str]
    addresses: frozenset[str] = frozenset()  # the registers that it forms an address from
    addends: frozenset[str] = frozenset()  # the registers that a multiply-add adds to
    words: int = 1  # that it moves
    is_float: bool = False
    is_indexed: bool = False
    updates_base: bool = False
    loops: bool = False  # whether it branches back on a condition

    @property
    def reads(self) -> frozenset[str]:
        return self.operands | self.addresses | self.addends


@cache
def _decoder(architecture: int, mode: int) -> Any:
    decoder = capstone.Cs(architecture, mode)
    decoder.detail = True
    return decoder


def _kind(name: str, patterns: dict[Kind, str]) -> Kind:
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, name)), Kind.SIMPLE)


def _thumb_decoder() -> Any:
    mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8
    return _decoder(capstone.CS_ARCH_ARM, mode)


def decode_thumb(code: bytes, address: int) -> Instruction:
    raw = next(_thumb_decoder().disasm(code, address, 1))
    name: str = raw.insn_name()
    kind = _kind(name, _THUMB_KINDS)
    registers = _words([raw.reg_name(o.reg) for o in raw.operands if o.type == arm_const.ARM_OP_REG])
    memory = [operand.mem for operand in raw.operands if operand.type == arm_const.ARM_OP_MEM]
    addresses = [raw.reg_name(register) for m in memory for register in (m.base, m.index) if register]
    if kind is Kind.BURST and not memory and not name.endswith(("push", "pop")):
        addresses = [registers.pop(0)]
    if kind in (Kind.LOAD, Kind.STORE) and len(registers) > 1 and name.startswith("v"):
        kind = Kind.BURST
    if kind is Kind.SIMPLE and raw.op_str.count(",") > 1 and re.search(r", (ls[lr]|asr|ror) ", raw.op_str):
        kind = Kind.SHIFTED

    moves_pair = name == "vmov" and len(registers) > 2
    if re.match(r"v?(st|push|cmp)|cmn|tst|teq|b.?x|cb|tb", name):
        results = 0
    elif kind is Kind.BURST:
        results = len(registers)
    else:
        results = 2 if moves_pair or kind in (Kind.LONG_MULTIPLY, Kind.LONG_MULTIPLY_ADD) else 1
    writes, operands = registers[:results], registers[results:]
    addends = [operands.pop()] if kind is Kind.MULTIPLY_ADD else writes if kind in _ACCUMULATING else []
    if raw.size == 2 and len(raw.operands) == 2 and re.match("ad[dc]|s[ub][bc]|and|[eo].r|bic|[al]s.", name):
        operands = registers  # the short forms overwrite an operand
    is_conditional = name == "b" and raw.cc != arm_const.ARM_CC_AL
    return Instruction(
        address,
        raw.size,
        f"{raw.mnemonic} {raw.op_str}",
        kind,
        frozenset(writes),
        frozenset(operands),
        frozenset(addresses),
        frozenset(addends),
        words=len(registers) if kind is Kind.BURST else 1 + moves_pair,
        is_float=name.startswith("v"),
        is_indexed=any(m.index for m in memory),
        updates_base=raw.writeback,
        loops=is_conditional and raw.operands[0].imm <= address,
    )


def accesses_in_it_block(code: bytes) -> bool:
    """Whether a load or a store may be conditional. It looks at every halfword, so it errs towards yes."""
    for start in range(0, len(code), 2):
        ends_branch = code[start - 2 : start] == b"\xff\xf7"  # a short way back looks like an IT
        if code[start + 1 : start + 2] == b"\xbf" and (mask := code[start] & 0xF) and not ends_branch:
            length = 5 - (mask & -mask).bit_length()
            block = _thumb_decoder().disasm(code[start + 2 : start + 18], 0, length)
            if any(re.match("v?(ld|st|push|pop)|tb[bh]", raw.mnemonic) for raw in block):
                return True
    return False


def aligned_accesses(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    """The address and base register of each access to a list, a pair or a float, which must be aligned.

    Their offsets are whole words, so the base decides. Places that are no instruction never run.
    """
    for index, (half,) in enumerate(struct.iter_unpack("<H", code)):
        if half & 0xF000 == 0xC000:  # the short ldm and stm
            yield start + 2 * index, half >> 8 & 7
        elif half & 0xF600 == 0xB400:  # the short push and pop
            yield start + 2 * index, 13
        # The long ones and the FPU's; but not tbb or a vmov of a pair, and a literal's address is rounded.
        elif half & 0xFA00 == 0xE800 and half & 0xFFE0 not in (0xE8C0, 0xEC40) and half & 15 != 15:
            yield start + 2 * index, half & 15


def decode_riscv(code: bytes, address: int) -> Instruction:
    mode = capstone.CS_MODE_RISCV32 | capstone.CS_MODE_RISCVC
    raw = next(_decoder(capstone.CS_ARCH_RISCV, mode).disasm(code, address, 1))
    kind = _kind(raw.mnemonic.removeprefix("c."), _RISCV_KINDS)
    registers = [
        raw.reg_name(o.reg if o.type == riscv_const.RISCV_OP_REG else o.mem.base)
        for o in raw.operands
        if o.type != riscv_const.RISCV_OP_IMM
    ]
    results = int(kind not in (Kind.STORE, Kind.BRANCH))
    overwrites = raw.size == 2 and not raw.mnemonic.startswith(("c.l", "c.mv"))
    return Instruction(
        address,
        raw.size,
        f"{raw.mnemonic} {raw.op_str}",
        kind,
        writes=frozenset(registers[:results]),
        operands=frozenset(registers if overwrites else registers[results:]),
    )


def _words(registers: list[str]) -> list[str]:
    """d3 is s6 and s7."""
    halves = (
        (f"s{2 * int(name[1:])}", f"s{2 * int(name[1:]) + 1}") if name[0] == "d" else (name,)
        for name in registers
    )
    return [word for half in halves for word in half]
