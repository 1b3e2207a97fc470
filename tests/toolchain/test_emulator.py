"""The emulator and the cost model, on hand-written assembly."""

import signal
from threading import Timer

import numpy as np
import pytest

from codegen import CodegenError
from codegen.toolchain.bench import count_cycles
from codegen.toolchain.verify import check_runner
from tests.support.builds import CORE, HOST, assembled, failures, running, sources
from tests.support.policies import raptor


def cycles(*lines):
    with assembled(*lines) as core:
        counter = count_cycles(core, CORE.core, np.zeros(8))
        return counter.core, counter.stalls


@pytest.mark.parametrize(
    "access",
    [
        "ldm r0, {r2, r3}",
        "ldm r0!, {r2, r3}",
        "ldrd r2, r3, [r0]",
        "strd r2, r3, [r0], #8",
        "vldr s0, [r0]",
        "vstm r0, {s0-s1}",
        "cmp r0, r0; it eq; vstreq s0, [r0, #4]",
    ],
)
def test_an_unaligned_access_that_silicon_faults_on_is_a_failure(access):
    with assembled("adds r0, #2", access) as core, pytest.raises(CodegenError, match="hard fault on silicon"):
        core.step(np.zeros(8))


def test_an_unaligned_single_load_is_allowed():
    with assembled("ldr r2, [r0, #2]", "str r2, [r1]") as core:
        assert core.step(np.frombuffer(b"\0\0\0\0\x80\x3f".ljust(32, b"\0"), "<f4")).action == [1]


def test_an_odd_number_is_no_fault_where_it_is_not_an_address():
    table = ("adr r2, 1f", "adds r2, #1", "movs r3, #0", "tbb [r2, r3]", "bx lr", ".align 2", "1: .byte 0, 0")
    with assembled(
        "adds r0, #1", "vmov d0, r0, r0", "cmp r0, r0", "it ne", "vldrne s0, [r0]", *table
    ) as core:
        core.step(np.zeros(8))


def test_an_endless_loop_is_a_failure(monkeypatch):
    monkeypatch.setattr("codegen.toolchain.emulator._MOST_SECONDS", 0.05)
    with assembled("1: b 1b") as core, pytest.raises(CodegenError, match="never returned"):
        core.step(np.zeros(8))


def test_reading_past_the_observation_is_a_failure():
    with assembled("ldr r2, [r0, #32]") as core, pytest.raises(CodegenError, match="faulted"):
        core.step(np.zeros(8))


def test_ctrl_c_stops_a_watched_core():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with assembled("1: ldr r2, [r0]", "b 1b") as core, pytest.raises(KeyboardInterrupt):
        Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        core.step(np.zeros(8))
    assert signal.signal(signal.SIGINT, usual) is signal.default_int_handler


@pytest.mark.parametrize("is_watching", [False, True])
def test_a_traced_load_in_an_it_block_does_not_skip_later_instructions(is_watching):
    loop = [
        "1: adds r3, #1",
        "b 2f",
        "2: subs r2, #1",
        "cmp r2, r2",
        "it le",
        "vldrle s0, [r12]",
        "cmp r2, #0",
        "bne 1b",
    ]
    swap = ("ldr r2, [r1, #4]", "strd r2, r3, [r1]")  # so a step also shows the count of the one before
    start = ("mov r12, #0x08000000", "movs r3, #0", "movs r2, #3", "b 1f")
    with assembled(*start, *loop, *swap, outputs=2) as core:
        core.is_watching = is_watching
        core.trace(np.zeros(8), line_bytes=4)
        assert core.step(np.zeros(8)).action.view(np.int32).tolist() == [3, 3]


# From the timing tables of the Cortex-M4 Technical Reference Manual.
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["smmlar r2, r3, r3, r2"], 1),
        (["ldm r0, {r2, r3, r12}"], 4),
        (["push {r4-r7}", "pop {r4-r7}"], 10),
        (["vldm r0, {d0-d1}"], 5),
        (["ldr r2, [r0]"], 2),
        (["ldr r2, [r0]", "ldr r3, [r0, #4]"], 3),
        (["ldrd r2, r3, [r0]"], 3),
        (["str r2, [r1]"], 1),
        (["vmul.f32 s0, s1, s2", "vadd.f32 s3, s3, s4"], 2),
        (["vmul.f32 s0, s1, s2", "vadd.f32 s3, s3, s0"], 3),
        (["vfma.f32 s0, s1, s2"], 3),
        (["vdiv.f32 s0, s1, s2"], 14),
        (["b 1f", "nop", "1:"], 3),
        (["cmp r0, r0", "ite ne", "movne r2, #1", "moveq r2, #2"], 3),
    ],
    ids=str,
)
def test_instructions_cost_what_the_manual_says(lines, expected):
    assert cycles("nop.w", *lines, "nop.w")[0] - cycles("nop.w", "nop.w")[0] == expected


def test_each_new_line_of_flash_stalls_for_its_wait_states():
    def stalls(offset):
        return cycles("mov r2, #0x08000000", "ldr.w r3, [r2]", f"ldr.w r3, [r2, #{offset}]")[1]

    assert stalls(16) - stalls(12) >= 5


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [
        ("sum_0 &= ~(sum_0 >> 31);", "", {"example", "usual inputs", "extreme inputs", "self-test"}),
        ("if (peak == 255)", "if (0)", {"guards"}),
        ("segment < segments ? segment : segments - 1", "segment % segments", {"extreme inputs"}),
    ],
    ids=["no ReLU", "no guard", "no saturation"],
)
def test_verification_catches_a_broken_header(old, new, failing):
    policy = raptor()
    header = (
        sources(policy)["policy.h"]
        .replace(old, new)
        .replace("shift > ", "0 > " if "peak" in old else "shift > ")
    )
    with running(policy, HOST, files={"policy.h": header}) as runner:
        assert failing <= {check.name for check in check_runner(policy, runner) if not check.passed}
        assert failures(policy, runner), "the tests' own judge must catch it too"
