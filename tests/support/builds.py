"""Compilers and flags. Pip alone gives Zig's clang; CI must also have Debian's gcc and clang."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from importlib.metadata import distribution

import numpy as np

from codegen.lowering import lower
from codegen.model import Clip, Standardize, TD3Sampling
from codegen.persist_code.c import c_files
from codegen.targets import ARM, TARGETS
from codegen.toolchain.building import compiled
from codegen.toolchain.compilers import Compiler, zig
from tests.support.savings import remembered

HOST, CORE = TARGETS["host"], TARGETS["cortex-m4f"]
IN_CI = bool(os.environ.get("CI"))

STRICT = [
    "-Wall",
    "-Wextra",
    "-Werror",
    "-pedantic",
    "-Wshadow",
    "-Wconversion",
    "-Wdouble-promotion",
    "-Wundef",
]
FIRMWARE = {
    "crazyflie": "-std=gnu11 -Os -Wall -Werror -Wdouble-promotion -Wmissing-braces",
    "px4": "-x c++ -std=gnu++14 -Os -nostdinc++ -fno-exceptions -fno-rtti -freciprocal-math -fno-signed-zeros"
    " -Wall -Wextra -Werror -Wfloat-equal -Wshadow -Wdouble-promotion -Wcast-align -Wlogical-op"
    " -Wframe-larger-than=2048",
    **{
        f"betaflight{level}": f"-std=gnu17 {level} -Wall -Wextra -Werror -Wdouble-promotion"
        " -Wunsafe-loop-optimizations -Wold-style-definition -ffast-math -flto=auto"
        for level in ("-O2", "-Ofast", "-Os")
    },
}


def has(*programs):
    return IN_CI or all(map(shutil.which, programs))


def available(**candidates):
    return {
        name: compiler for name, (compiler, *needs) in candidates.items() if has(compiler.command[0], *needs)
    }


# Debian's clang 14 cannot link with LTO for arm-none-eabi. This triple gives the same instructions.
CLANG_FOR_CORE = ("clang", "--target=thumbv7em-linux-gnueabihf", "-fno-pic", *CORE.core.flags)
CORE_COMPILERS = available(
    gcc=[Compiler(("arm-none-eabi-gcc", *CORE.core.flags), ("-nostdlib",))],
    clang=[Compiler((*CLANG_FOR_CORE, "-ffreestanding"), ("-nostdlib", "-static", "-fuse-ld=lld")), "ld.lld"],
) | {"zig": zig(CORE)}
HOST_COMPILERS = available(gcc=[Compiler(("gcc",))], clang=[Compiler(("clang",))]) or {"zig": zig(HOST)}
CXX_COMPILERS = available(gcc=[Compiler(("g++",))], clang=[Compiler(("clang++",))]) or {
    "zig": zig(HOST, "c++")
}
# Unoptimised, so that no faulty access is dropped unseen; it also compiles in a third of the time.
_SANITISERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
SANITISED = ["-O0", *_SANITISERS * ("zig" not in HOST_COMPILERS)]
CC, CXX, CORE_CC = (next(iter(found.values())) for found in (HOST_COMPILERS, CXX_COMPILERS, CORE_COMPILERS))


def suited(flags, compiler_name):
    """Clang does not know gcc's own warnings, and Zig spells two flags differently."""
    spelling = {"-Ofast": "-O3 -ffast-math", "-flto=auto": "-flto"} if compiler_name == "zig" else {}
    spelt = " ".join(spelling.get(flag, flag) for flag in flags).split()
    return spelt if compiler_name == "gcc" else [*spelt, "-Wno-unknown-warning-option"]


def sources(policy, tuned_for=CORE, name="policy", split=False, precision="float32"):
    return c_files(policy, lower(policy, tuned_for, precision).program, name, split=split)


@contextmanager
def running(policy, on=CORE, tuned_for=CORE, compiler=None, flags=None, files=None, checks=True):
    files = files or sources(policy, tuned_for)
    with compiled(
        files, (policy.input_size, policy.output_size), on, compiler, flags, checks=checks
    ) as runner:
        yield runner


ASSEMBLED = """typedef char policy_state;
#define policy_reset(state) (void)state
#define policy_step(state, observation, action) (code(observation, action), 0)
__attribute__((naked)) static void code(const float *observation, float *action) { __asm__("%s"); }
"""


def assembled(*lines, on=CORE, outputs=1):
    """Runs lines of assembly as the step of a policy with eight inputs."""
    lines = (".syntax unified", *lines, "bx lr") if on.core.tools is ARM else (*lines, "ret")
    return compiled({"policy.h": ASSEMBLED % "\\n".join(lines)}, (8, outputs), on, checks=False)


# As docs/accuracy.md states them: the tolerance, and the spreads from which it grows with the input.
TOLERANCES = {"float32": (1e-5, 128), "int16": (2e-3, 2), "int8": (0.1, 2)}
GAINS = np.array([1, 1, 1, 0, 1e-3, 4, 16, 128, 2048, 65536])


def failures(policy, runner, precision="float32"):
    """What is wrong with the compiled code. Its inputs, tolerances and comparison are not the product's."""
    inputs, expected, allowed = remembered((policy, precision), lambda: _cases(policy, precision))
    shares = (np.abs(runner.run(inputs) - expected) / allowed).max(axis=(0, 2))
    wrong = ~(shares <= 1)
    found = [f"{shares[wrong]} tolerances at {GAINS[wrong]} spreads"] if wrong.any() else []
    for poison in (np.nan, np.inf):
        if runner.step(np.array([*inputs[0, 0, 1:], poison])).status != 1:
            found.append(f"{poison} is not refused")
    if runner.self_test() != 0:
        found.append("the self-test fails")
    return found


def _cases(policy, precision):
    (tolerance, far), rng = TOLERANCES[precision], np.random.default_rng(7)
    centre, spread = _usual_inputs(policy)
    noise = rng.normal(size=(5, len(GAINS), policy.input_size)) * GAINS[:, None]
    inputs = (centre + spread * noise).astype(np.float32)
    expected, distance = policy.run(inputs), np.abs(noise).max(axis=(0, 2), keepdims=True)
    size = np.maximum(1, np.abs(expected).max(axis=2, keepdims=True))
    allowed = tolerance * np.maximum(size, distance / far)
    # Where sums cancel, the last bit of the largest input moves the action by more than that.
    moved = [policy.run(inputs + 2e-7 * spread * distance * rng.normal(size=noise.shape)) for _ in range(4)]
    rounding = np.abs(moved - expected).max(axis=(0, 1, 3))[:, None]
    return inputs, expected, np.clip(8 * rounding, allowed, 100 * allowed)


def _usual_inputs(policy):
    for layer, agents in policy.actor.leaves():
        if isinstance(layer, Standardize):
            return np.tile(layer.mean, agents), np.tile(1 / np.abs(layer.factor).clip(min=1e-30), agents)
        if not isinstance(layer, Clip | TD3Sampling):
            break
    return 0, np.sqrt(np.mean(policy.example.observations**2, axis=(0, 1))) if policy.example else 1


def build_and_run(compiler, folder, *arguments):
    located = [folder / name if (folder / name).is_file() else name for name in arguments]
    compiler.run([*located, "-o", "program"], folder)
    return subprocess.run([folder / "program"], capture_output=True, text=True, check=True).stdout


def rltools_headers(package):
    inside = {
        "hyperlux": "hyperlux/_vendor/rl-tools/include",
        "rltools": "rltools/external/rl_tools/include",
    }
    return distribution(package).locate_file(inside[package])
