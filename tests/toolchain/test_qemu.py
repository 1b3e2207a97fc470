"""Our emulator against another: QEMU must compute the same bits on each Arm core."""

import subprocess

import numpy as np
import pytest

from codegen.model.probes import probes
from codegen.targets import TARGETS
from codegen.toolchain.compilers import find_compiler
from tests.support.builds import has, running, sources
from tests.support.policies import with_every_layer

# QEMU's machine, and where its code and its RAM start.
MACHINES = {
    "cortex-m0plus": ("microbit", 0, 0x2000_0000),
    "cortex-m3": ("mps2-an385", 0, 0x2000_0000),
    "cortex-m4f": ("mps2-an386", 0, 0x2000_0000),
    "cortex-m7": ("mps2-an500", 0, 0x2000_0000),
    "cortex-m33": ("mps2-an505", 0x1000_0000, 0x3800_0000),
}
SCRIPT = """SECTIONS { . = %#x; .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    . = %#x; .bss : { *(.bss*) } . = ALIGN(8) + 2048; stack = .; }"""
MAIN = """#include "policy.h"
static const uint32_t observations[][POLICY_INPUT_DIM] = {%s};
static policy_state state;

static void semihost(int request, const void *argument) {
    register int r0 __asm__("r0") = request;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
static void print(uint32_t word) {
    for (int shift = 28; shift >= 0; shift -= 4) semihost(3, &"0123456789abcdef"[word >> shift & 15]);
}
__attribute__((noinline)) static void replay(void) {
    print(policy_self_test(&state));
    for (size_t step = 0; step < sizeof observations / sizeof *observations; ++step) {
        union { float real[POLICY_OUTPUT_DIM]; uint32_t bits[POLICY_OUTPUT_DIM]; } action;
        policy_step(&state, (const float *)observations[step], action.real);
        for (size_t i = 0; i < POLICY_OUTPUT_DIM; ++i) print(action.bits[i]);
    }
}
static void stop(void) { semihost(0x18, (void *)0x20026); }
void start(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 = 15 << 20;
    __asm__ volatile("dsb; isb");
#endif
    replay();
    stop();
}
extern void stack(void);
__attribute__((section(".vectors"))) void (*const vectors[])(void) = {stack, start, stop, stop};
"""


@pytest.mark.skipif(not has("qemu-system-arm", "arm-none-eabi-gcc"), reason="needs Debian's QEMU and gcc")
@pytest.mark.parametrize("name", MACHINES)
def test_qemu_computes_the_same_bits(tmp_path, name):
    target, (machine, *starts), policy = TARGETS[name], MACHINES[name], with_every_layer()
    files, observations = sources(policy, target), probes(policy, 1)[0]
    rows = ", ".join(f"{{{', '.join(map(hex, row))}}}" for row in observations.view(np.uint32))
    for file, text in {**files, "main.c": MAIN % rows, "qemu.ld": SCRIPT % tuple(starts)}.items():
        (tmp_path / file).write_text(text)
    compiler = find_compiler(target)
    compiler.run(["-Os", "main.c", "-Tqemu.ld", *compiler.link_flags, "-o", "image"], tmp_path)
    command = ["qemu-system-arm", "-M", machine, "-nodefaults", "-display", "none", "-semihosting", "-kernel"]
    done = subprocess.run([*command, tmp_path / "image"], capture_output=True, text=True, timeout=60)
    self_test, *actions = np.frombuffer(bytes.fromhex(done.stderr.splitlines()[-1]), ">u4")
    with running(policy, target, files=files) as core:
        assert self_test == 0 and actions == list(core.run(observations[:, None]).view(np.uint32).ravel())
