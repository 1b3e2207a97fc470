"""Runs generated code on an emulated core, and faults where silicon would."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from time import monotonic
from typing import Any, NamedTuple, NoReturn

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const, riscv_const, unicorn_const
from unicorn.unicorn_py3.unicorn import Uc, UcError

from codegen.errors import CodegenError
from codegen.model.arrays import Floats
from codegen.persist_code.rendering import render
from codegen.targets import Core
from codegen.toolchain.instructions import (
    Instruction,
    accesses_in_it_block,
    aligned_accesses,
    decode_riscv,
    decode_thumb,
)
from codegen.toolchain.runner import Answer, Build, Runner, Status

FLASH, RAM = 0x0800_0000, 0x2000_0000
_STACK, _OBSERVATION, _ACTION, _RETURN = 0x3000_0000, 0x3100_0000, 0x3200_0000, 0x0700_0000
_REGION, _PAGE = 0x1_0000, 0x1000
_READ_ONLY = unicorn_const.UC_PROT_READ | unicorn_const.UC_PROT_EXEC
_WRITABLE = unicorn_const.UC_PROT_READ | unicorn_const.UC_PROT_WRITE  # executable RAM is much slower
_PAINT = b"\xcd"
_THUMB = 1 << 24
_THUMB_REGISTERS = [getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(15)]
_MOST_SECONDS = 600  # for one call


class _Architecture(NamedTuple):
    engine: tuple[int, int]
    constants: Any
    decode: Callable[[bytes, int], Instruction]
    position: int
    stack: int
    link: int
    arguments: tuple[int, int]  # the first also holds the result
    thumb: int  # the lowest bit of a function's address


_ARCHITECTURES = {
    # Asked for the M profile, Unicorn would take a Cortex-M33 whatever the model.
    "arm": _Architecture(
        (unicorn_const.UC_ARCH_ARM, unicorn_const.UC_MODE_THUMB),
        arm_const,
        decode_thumb,
        arm_const.UC_ARM_REG_PC,
        arm_const.UC_ARM_REG_SP,
        arm_const.UC_ARM_REG_LR,
        (arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R1),
        thumb=1,
    ),
    "riscv": _Architecture(
        (unicorn_const.UC_ARCH_RISCV, unicorn_const.UC_MODE_RISCV32),
        riscv_const,
        decode_riscv,
        riscv_const.UC_RISCV_REG_PC,
        riscv_const.UC_RISCV_REG_SP,
        riscv_const.UC_RISCV_REG_RA,
        (riscv_const.UC_RISCV_REG_A0, riscv_const.UC_RISCV_REG_A1),
        thumb=0,
    ),
}


@dataclass(frozen=True, eq=False)
class Block:
    """Instructions that run one after the other. Those that an IT block skips are among them."""

    instructions: tuple[Instruction, ...]


class Visit(NamedTuple):
    block: Block
    reads: list[tuple[int, int]]  # from flash: the instruction's address, and the data's


class _Hook(NamedTuple):
    kind: int
    callback: Callable[..., None]
    first: int = 0
    last: int = 2**32 - 1


class Emulator(Runner):
    """While it `is_watching`, it watches for unaligned accesses and for endless loops.

    That is slow, and neither depends on the data, so it stops after one whole step.
    """

    def __init__(self, build: Build, core: Core, *, checks: bool = True) -> None:
        self.compiler, self._inputs, self._outputs = build.compiler, build.inputs, build.outputs
        (build.folder / "core.ld").write_text(render("harness/core.ld", flash=hex(FLASH), ram=hex(RAM)))
        flags = (
            "-ffreestanding",
            "-ffunction-sections",
            "-fdata-sections",
            "-Wl,--gc-sections",
            "-Wl,-T,core.ld",
        )
        self.image = build.link(render("harness/core.c", checks=checks), "policy.elf", *flags)
        self._core, self._architecture = core, _ARCHITECTURES[core.tools.unicorn]
        self.cpu: Any = Uc(*self._architecture.engine)
        self.cpu.ctl_set_cpu_model(getattr(self._architecture.constants, core.unicorn_model))
        self.cpu.mem_map(_RETURN, _REGION, _READ_ONLY)
        for address in (_STACK, _OBSERVATION, _ACTION):
            self.cpu.mem_map(address, _REGION, _WRITABLE)
        self.cpu.mem_write(_STACK, _PAINT * _REGION)
        self._load()
        self._instructions: dict[int, Instruction] = {}
        self.is_watching = True
        self._hooks: dict[str, list[int]] = {}  # by their purpose

    def _load(self) -> None:
        with self.image.open("rb") as stream:
            elf: Any = ELFFile(stream)
            sections = [s for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_size"]]
            self.symbols = {s.name: s["st_value"] for s in elf.get_section_by_name(".symtab").iter_symbols()}
            for start, end, rights in ((FLASH, RAM, _READ_ONLY), (RAM, _STACK, _WRITABLE)):
                ends = [s["sh_addr"] + s["sh_size"] for s in sections if start <= s["sh_addr"] < end]
                self.cpu.mem_map(start, (max(ends, default=start) - start) // _PAGE * _PAGE + _PAGE, rights)
            for section in sections:
                self.cpu.mem_write(section["sh_addr"], section.data())
            text = elf.get_section_by_name(".text")
            self._code, self._code_start = text.data(), text["sh_addr"]
        self.flash_bytes = sum(s["sh_size"] for s in sections if s["sh_type"] != "SHT_NOBITS")
        self.ram_bytes = sum(s["sh_size"] for s in sections if s["sh_addr"] >= RAM)

    @property
    def stack_bytes(self) -> int:
        """The deepest that the stack has been in any call so far."""
        return len(bytes(self.cpu.mem_read(_STACK, _REGION)).lstrip(_PAINT))

    def reset(self) -> None:
        self._call("reset")

    def step(self, observation: Floats) -> Answer:
        return self._answer("step", observation)

    def peek(self, observation: Floats) -> Answer:
        return self._answer("peek", observation)

    def self_test(self) -> Status:
        return Status(self._call("self_test"))

    def _answer(self, entry: str, observation: Floats) -> Answer:
        # Both buffers end where their memory does, so that running past one faults.
        source, target = _OBSERVATION + _REGION - 4 * self._inputs, _ACTION + _REGION - 4 * self._outputs
        self.cpu.mem_write(source, observation.astype("<f4").tobytes())
        status = Status(self._call(entry, source, target))
        if self.is_watching and entry == "step" and status is Status.OK:
            self.is_watching = False
            self._unhook("watch")
        return Answer(status, np.frombuffer(self.cpu.mem_read(target, 4 * self._outputs), "<f4"))

    def _alignment_hooks(self) -> list[_Hook]:
        """Each call of a hook takes as long as a thousand instructions."""
        if not self._architecture.thumb:
            return [
                _Hook(unicorn_const.UC_HOOK_MEM_READ | unicorn_const.UC_HOOK_MEM_WRITE, self._check_access)
            ]
        if not self._core.loads_unaligned:
            return []  # like the real one, Unicorn's Armv6-M core faults on any unaligned access by itself
        return [
            _Hook(unicorn_const.UC_HOOK_CODE, partial(self._check_base, base), address, address)
            for address, base in aligned_accesses(self._code, self._code_start)
        ]

    def _call(self, entry: str, *arguments: int) -> int:
        machine = self._architecture
        if self.is_watching and "watch" not in self._hooks:
            self._hook("watch", self._alignment_hooks())
        self.cpu.reg_write(machine.stack, _STACK + _REGION)
        self.cpu.reg_write(machine.link, _RETURN | machine.thumb)
        for register, value in zip(machine.arguments, arguments, strict=False):
            self.cpu.reg_write(register, value)
        try:
            self._run(partial(self.cpu.emu_start, self.symbols[entry] | machine.thumb, _RETURN))
        except UcError as error:
            raise CodegenError(
                f"the compiled policy faulted in {entry}, at {self._position:#x}: {error}"
            ) from None
        if self._position != _RETURN:
            raise CodegenError(f"the compiled policy never returned from {entry}")
        return int(self.cpu.reg_read(machine.arguments[0]))

    def _run(self, emulate: Callable[[], None]) -> None:
        """Unicorn heeds neither Ctrl-C nor the time, and a KeyboardInterrupt inside a hook would be lost."""
        if not self._hooks:
            return emulate()
        with ThreadPoolExecutor(1) as beside:
            running, deadline = beside.submit(emulate), monotonic() + _MOST_SECONDS
            try:
                while monotonic() < deadline and not wait([running], 0.1).done:
                    pass
            finally:
                while not wait([running], 0).done:
                    self.cpu.emu_stop()
        return running.result()

    @property
    def _position(self) -> int:
        return int(self.cpu.reg_read(self._architecture.position))

    def _check_access(self, _cpu: Any, _kind: int, address: int, size: int, _value: int, _data: Any) -> None:
        if address % min(size, 4):
            self._refuse(self._position, address)

    def _check_base(self, base: int, cpu: Any, position: int, _size: int, _data: Any) -> None:
        if (address := cpu.reg_read(_THUMB_REGISTERS[base])) % 4:
            self._refuse(position, address)

    def _refuse(self, position: int, address: int) -> NoReturn:
        text = self.instruction(position).text
        raise CodegenError(f"`{text}` uses the unaligned address {address:#x}: a hard fault on silicon")

    def instruction(self, address: int) -> Instruction:
        if address not in self._instructions:
            self._instructions[address] = self._architecture.decode(
                bytes(self.cpu.mem_read(address, 4)), address
            )
        return self._instructions[address]

    def trace(self, observation: Floats, line_bytes: int) -> list[Visit]:
        """Takes one step, and gives its path. Of successive reads from one line, it keeps the first."""
        visits: list[Visit] = []
        block, line = cache(self._block), None
        guards_it_blocks = self._architecture.thumb and accesses_in_it_block(self._code)

        def entered(_cpu: Any, address: int, size: int, _data: Any) -> None:
            visits.append(Visit(block(address, size), []))

        def read(cpu: Any, _kind: int, address: int, _size: int, _value: int, _data: Any) -> None:
            nonlocal line
            if address // line_bytes != line:
                line = address // line_bytes
                visits[-1].reads.append((self._position, address))
            # Before a memory hook Unicorn 2.1 stores the state of an IT block, and it never clears that,
            # so later instructions would be skipped. The running block does not need it.
            if guards_it_blocks:
                cpu.reg_write(arm_const.UC_ARM_REG_EPSR, _THUMB)

        callbacks: dict[int, Callable[..., None]] = {
            unicorn_const.UC_HOOK_BLOCK: entered,
            unicorn_const.UC_HOOK_MEM_READ: read,
        }
        self._hook("trace", [_Hook(*hook, FLASH, RAM - 1) for hook in callbacks.items()])
        try:
            self.step(observation)
        finally:
            self._unhook("trace")
        return visits

    def _block(self, address: int, size: int) -> Block:
        instructions = [self.instruction(address)]
        while (following := instructions[-1].address + instructions[-1].size) < address + size:
            instructions.append(self.instruction(following))
        return Block(tuple(instructions))

    def _hook(self, purpose: str, hooks: Sequence[_Hook]) -> None:
        """Hooks are compiled into translated code, so that is dropped whenever they change."""
        self._hooks[purpose] = [self.cpu.hook_add(kind, call, None, *span) for kind, call, *span in hooks]
        self.cpu.ctl_flush_tb()

    def _unhook(self, purpose: str) -> None:
        for handle in self._hooks.pop(purpose):
            self.cpu.hook_del(handle)
        # A deleted hook lingers until a run ends, and code translated meanwhile is ten times slower.
        self.cpu.emu_start(_RETURN | self._architecture.thumb, _RETURN)
        self.cpu.ctl_flush_tb()
