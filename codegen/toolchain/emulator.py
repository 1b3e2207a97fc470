"""Runs generated code on an emulated Cortex-M, and faults where silicon would."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const, unicorn_const
from unicorn.unicorn_py3.unicorn import Uc, UcError

from codegen.errors import CodegenError
from codegen.model.arrays import Floats
from codegen.persist_code.rendering import render
from codegen.targets import Core
from codegen.toolchain.instructions import Instruction, decode
from codegen.toolchain.runner import Answer, Build, Runner, Status

FLASH, RAM = 0x0800_0000, 0x2000_0000
_STACK, _OBSERVATION, _ACTION, _RETURN = 0x3000_0000, 0x3100_0000, 0x3200_0000, 0x0700_0000
_REGION, _PAGE = 0x1_0000, 0x1000
_PAINT = b"\xcd"
_THUMB = 1 << 24
_MOST_INSTRUCTIONS = 20_000_000_000

Executed = Callable[[Instruction], None]
Accessed = Callable[[int], None]


class Emulator(Runner):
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
        self.cpu: Any = Uc(
            unicorn_const.UC_ARCH_ARM, unicorn_const.UC_MODE_THUMB | unicorn_const.UC_MODE_MCLASS
        )
        self.cpu.ctl_set_cpu_model(getattr(arm_const, core.unicorn_model))
        for address in (_STACK, _OBSERVATION, _ACTION, _RETURN):
            self.cpu.mem_map(address, _REGION)
        self.cpu.mem_write(_STACK, _PAINT * _REGION)
        self._load()
        self._instructions: dict[int, Instruction] = {}
        self._has_stepped = False

    def _load(self) -> None:
        with self.image.open("rb") as stream:
            elf: Any = ELFFile(stream)
            sections = [s for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_size"]]
            self.symbols = {s.name: s["st_value"] for s in elf.get_section_by_name(".symtab").iter_symbols()}
            read_only = unicorn_const.UC_PROT_READ | unicorn_const.UC_PROT_EXEC
            for start, end, rights in ((FLASH, RAM, read_only), (RAM, _STACK, unicorn_const.UC_PROT_ALL)):
                ends = [s["sh_addr"] + s["sh_size"] for s in sections if start <= s["sh_addr"] < end]
                self.cpu.mem_map(start, (max(ends, default=start) - start) // _PAGE * _PAGE + _PAGE, rights)
            for section in sections:
                self.cpu.mem_write(section["sh_addr"], section.data())
        self.flash_bytes = sum(s["sh_size"] for s in sections if s["sh_type"] != "SHT_NOBITS")
        self.ram_bytes = sum(s["sh_size"] for s in sections if s["sh_addr"] >= RAM)

    @property
    def stack_bytes(self) -> int:
        """The deepest that the stack has been in any call so far."""
        return len(bytes(self.cpu.mem_read(_STACK, _REGION)).lstrip(_PAINT))

    def reset(self) -> None:
        with self._alignment_checked():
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
        with self._alignment_checked():
            status = Status(self._call(entry, source, target))
        self._has_stepped |= entry == "step" and status is Status.OK
        return Answer(status, np.frombuffer(self.cpu.mem_read(target, 4 * self._outputs), "<f4"))

    def _alignment_checked(self) -> AbstractContextManager[None]:
        """Watching is slow, and alignment never depends on the data, so one whole step is enough."""
        accesses = unicorn_const.UC_HOOK_MEM_READ | unicorn_const.UC_HOOK_MEM_WRITE
        return nullcontext() if self._has_stepped else self._watched(accesses, self._check)

    def _call(self, entry: str, *arguments: int) -> int:
        registers = {
            "sp": _STACK + _REGION,
            "lr": _RETURN | 1,
            **dict(zip(("r0", "r1"), arguments, strict=False)),
        }
        for name, value in registers.items():
            self.cpu.reg_write(getattr(arm_const, f"UC_ARM_REG_{name.upper()}"), value)
        try:
            self.cpu.emu_start(self.symbols[entry] | 1, _RETURN, count=_MOST_INSTRUCTIONS)
        except UcError as error:
            raise CodegenError(
                f"the compiled policy faulted in {entry}, at {self._position:#x}: {error}"
            ) from None
        if self._position != _RETURN:
            raise CodegenError(f"the compiled policy never returned from {entry}")
        return int(self.cpu.reg_read(arm_const.UC_ARM_REG_R0))

    @property
    def _position(self) -> int:
        return int(self.cpu.reg_read(arm_const.UC_ARM_REG_PC))

    def _check(self, address: int, size: int) -> None:
        if address % min(size, 4) and (instruction := self.instruction(self._position)).needs_alignment:
            raise CodegenError(
                f"`{instruction.text}` uses the unaligned address {address:#x}: a hard fault on silicon"
            )

    def instruction(self, address: int) -> Instruction:
        if address not in self._instructions:
            self._instructions[address] = decode(bytes(self.cpu.mem_read(address, 4)), address)
        return self._instructions[address]

    @contextmanager
    def traced(self, executed: Executed, read: Accessed) -> Iterator[None]:
        """Reports each instruction, and the address of each read."""
        with (
            self._hooked(
                unicorn_const.UC_HOOK_CODE, lambda _cpu, address, *_: executed(self.instruction(address))
            ),
            self._watched(unicorn_const.UC_HOOK_MEM_READ, lambda address, _: read(address)),
        ):
            yield

    def _watched(self, kind: int, accessed: Callable[[int, int], None]) -> AbstractContextManager[None]:
        def hook(cpu: Any, _kind: int, address: int, size: int, _value: int, _data: Any) -> None:
            accessed(address, size)
            # Before a memory hook Unicorn 2.1 stores the state of an IT block, and it never clears that,
            # so later instructions would be skipped. The running block does not need it.
            cpu.reg_write(arm_const.UC_ARM_REG_EPSR, _THUMB)

        return self._hooked(kind, hook)

    @contextmanager
    def _hooked(self, kind: int, callback: Callable[..., None]) -> Iterator[None]:
        """Hooks are compiled into translated code, so that is dropped on both sides."""
        hook = self.cpu.hook_add(kind, callback)
        self.cpu.ctl_flush_tb()
        try:
            yield
        finally:
            self.cpu.hook_del(hook)
            self.cpu.ctl_flush_tb()
