"""What every header promises beside its actions."""

import io
import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings

import codegen
from codegen.model import Activation, Clip, Policy, Rescale, Sequential
from codegen.model.containers import widest
from codegen.model.probes import probes
from codegen.persist_code.c import WEIGHTS_SYMBOL
from codegen.toolchain.bench import count_cycles
from codegen.toolchain.runner import Status
from tests.support.builds import (
    CC,
    CORE,
    CORE_CC,
    CORE_COMPILERS,
    HOST,
    HOST_COMPILERS,
    STRICT,
    build_and_run,
    running,
    sources,
    suited,
)
from tests.support.policies import Seeded, checkpoint, raptor, shapes, with_every_layer

CALLS_ALL = """#include "policy.h"
int run(policy_state *s, const float *o, float *a);
int run(policy_state *s, const float *o, float *a)
{
    policy_reset(s);
    return policy_step(s, o, a) || policy_peek(s, o, a) || policy_self_test(s);
}
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)


def compiled_object(folder, files, *flags, compiler=CORE_CC):
    write(folder, {**files, "main.c": CALLS_ALL})
    compiler.run([*flags, "-c", folder / "main.c", "-o", "main.o"], folder)
    return ELFFile(io.BytesIO((folder / "main.o").read_bytes()))


@pytest.mark.parametrize("layer", [Clip([-1.0], [1.0]), Rescale([2.0], [1.0])], ids=["clip", "rescale"])
def test_a_layer_alone_compiles_without_a_warning(tmp_path, layer):
    compiled_object(tmp_path, sources(Policy(layer)), *STRICT)


@pytest.mark.parametrize("level", ["-O0", "-Os", "-O3"])
@pytest.mark.parametrize("tuned_for", [CORE, HOST], ids=["core", "host"])
def test_it_needs_no_library_and_has_no_mutable_global(tmp_path, tuned_for, level):
    files = sources(with_every_layer(), tuned_for)
    assert re.findall(r"#include <(.*)>", files["policy.h"]) == ["stddef.h", "stdint.h"]
    assert "double" not in files["policy.h"]
    for kernels in ("-UPOLICY_PORTABLE", "-DPOLICY_PORTABLE"):
        with compiled_object(tmp_path, files, level, kernels) as elf:
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            assert not [
                s.name for s in symbols if s["st_shndx"] == "SHN_UNDEF" and s.name and "unwind" not in s.name
            ]
            assert not [s.name for s in elf.iter_sections() if s["sh_flags"] & 1 and s["sh_size"]]


def test_the_weights_go_where_the_macro_says(tmp_path):
    with compiled_object(
        tmp_path, sources(raptor()), "-Os", '-DPOLICY_WEIGHTS_SECTION=".ccmram"', *STRICT
    ) as elf:
        assert elf.get_section_by_name(".ccmram")["sh_size"] >= 4 * 2048


@pytest.mark.parametrize(("version", "tuned"), [(7, 0), (8, 1)])
def test_a_gcc_that_would_keep_values_in_the_kernels_registers_gets_plain_c(tmp_path, version, tuned):
    header = f"{sources(raptor())['policy.h']}\n#if POLICY_TUNED != {tuned}\n#error\n#endif\n"
    write(tmp_path, {"main.c": header})
    older = ["-w", "-U__clang__", "-U__GNUC__", f"-D__GNUC__={version}"]
    CORE_CC.run([*older, "-c", tmp_path / "main.c", "-o", "main.o"], tmp_path)


def test_two_policies_share_a_file_and_one_policy_spans_two(tmp_path):
    first, second = (codegen.load(checkpoint(name)) for name in ("gru.h5", "ppo.h5"))
    write(tmp_path, sources(first, name="a") | sources(second, name="b"))
    other = '#include "a.h"\nint other(void);\nint other(void) { a_state s; return (int)a_self_test(&s); }\n'
    main = """#include <stdio.h>
        #include "a.h"
        #include "b.h"
        #include "a.h"
        int other(void);
        int main(void) {
            a_state a; b_state b;
            printf("%d%d%d", (int)a_self_test(&a), (int)b_self_test(&b), other());
        }
    """
    write(tmp_path, {"main.c": main, "other.c": other})
    assert build_and_run(CC, tmp_path, "-std=c99", *STRICT, "main.c", "other.c") == "000"


def test_every_name_carries_the_prefix():
    for tuned_for in (CORE, HOST):
        header = sources(with_every_layer(), tuned_for, name="hover")["hover.h"]
        assert "policy" not in re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL).lower()


@pytest.mark.parametrize("compiler", HOST_COMPILERS)
def test_the_guard_survives_a_nan_that_the_optimiser_can_see(tmp_path, compiler):
    main = """#include <stdio.h>
        #include "policy.h"
        int main(void) {
            static policy_state state;
            union { uint32_t bits[POLICY_INPUT_DIM]; float values[POLICY_INPUT_DIM]; } in = {{0x7fc00000}};
            float action[POLICY_OUTPUT_DIM] = {7};
            policy_reset(&state);
            const int status = (int)policy_step(&state, in.values, action);
            printf("%d %d", status, (int)action[0]);
        }
    """
    # The second is guarded only after its normaliser, which ignores the input that is NaN.
    normalised = Policy(Sequential([Rescale([0, 2], [0, 1]), Seeded().dense(2, 40, "TANH")]))
    for policy, tuned_for in product((with_every_layer(), normalised), (CORE, HOST)):
        write(tmp_path, {**sources(policy, tuned_for), "main.c": main})
        assert build_and_run(HOST_COMPILERS[compiler], tmp_path, "-O3", "-ffast-math", "main.c") == "1 7"


@pytest.mark.parametrize("compiler", CORE_COMPILERS)
@pytest.mark.parametrize("tuned_for", [CORE, HOST], ids=["core", "host"])
def test_a_flipped_bit_in_any_word_fails_the_self_test(compiler, tuned_for):
    policy = Policy(Seeded().chain(3, (4, "RELU"), (2, "GRU")))
    files = sources(policy, tuned_for)
    words = sum(
        map(
            int,
            re.findall(
                r"\[(\d+)\];", files["policy.h"].split("} policy_constants")[0].split("typedef struct")[-1]
            ),
        )
    )
    with running(
        policy, compiler=CORE_COMPILERS[compiler], flags=suited(["-Ofast"], compiler), files=files
    ) as core:
        assert core.self_test() is Status.OK and words > 60
        for word in range(words):
            address = core.symbols[WEIGHTS_SYMBOL] + 4 * word + word % 4
            original = bytes(core.cpu.mem_read(address, 1))
            core.cpu.mem_write(address, bytes([original[0] ^ 1 << word // 4 % 8]))
            assert core.self_test() is Status.SELF_TEST_FAILED
            core.cpu.mem_write(address, original)


@pytest.mark.parametrize("compiler", HOST_COMPILERS)
@pytest.mark.parametrize(
    ("old", "new"),
    [(r"(/\* layer_0 \*/\n\s+-?\d+)(\d)", lambda m: m[1] + str(int(m[2]) ^ 1)), (r"sum_0 &= .*;", "")],
    ids=["a weight's last bit", "a kernel"],
)
def test_an_edited_header_fails_the_self_test_at_ofast(compiler, old, new):
    policy = raptor()
    header, edits = re.subn(old, new, sources(policy)["policy.h"], count=1)
    flags = suited(["-Ofast", "-flto"], compiler)
    with running(
        policy, HOST, compiler=HOST_COMPILERS[compiler], flags=flags, files={"policy.h": header}
    ) as runner:
        assert edits == 1 and runner.self_test() is Status.SELF_TEST_FAILED


def test_the_self_test_leaves_the_state_reset():
    policy = raptor()
    with running(policy) as core:
        core.self_test()
        assert (
            np.abs(core.step(policy.example.observations[0, 0]).action - policy.example.actions[0, 0]).max()
            < 1e-5
        )


@pytest.mark.parametrize(
    "policy", [raptor, lambda: Policy(Seeded().chain(700, (8, "TANH"), (300, "IDENTITY")))]
)
def test_the_self_test_costs_under_2_kb_and_nothing_unless_called(policy):
    policy = policy()
    files = sources(policy)
    self_test = r"(?s)POLICY_API policy_status policy_self_test\(policy_state \*state\)\n\{.*?\n\}\n"
    without = {"policy.h": re.sub(self_test, "", files["policy.h"])}
    assert without != files
    sizes = []
    for text, checks in ((without, False), (files, False), (files, True)):
        with running(policy, files=text, checks=checks) as core:
            sizes.append(core.flash_bytes)
    assert sizes[0] == sizes[1] < sizes[2] < sizes[1] + 2048


@pytest.mark.parametrize(
    "policy",
    [
        with_every_layer(),
        Policy(Seeded().chain(3, *((5, activation) for activation in reversed(Activation)))),
    ],
    ids=["layers", "activations"],
)
def test_the_cycles_do_not_depend_on_the_data(policy):
    with running(policy) as core:
        core.reset()
        assert (
            len({count_cycles(core, CORE.core, observation).core for observation in probes(policy, 1)[0]})
            == 1
        )


@settings(max_examples=14)
@given(shapes())
def test_any_shape_keeps_within_flash_ram_and_stack(policy):
    for level in ("-Os", "-O2"):
        with running(policy, flags=[level], checks=False) as core:
            core.run(probes(policy, 1)[:, :1])
            assert core.flash_bytes <= 1.2 * 4 * policy.parameter_count + 4096
            assert core.ram_bytes <= 512 + 32 * widest(policy.network)
            assert core.stack_bytes <= 256


@pytest.mark.parametrize(
    "text", ["*/ int x = ; /*", "a\\\n#error", "??/\n*??/\n/", "\r#error\0\u202e\ud800", "{{ 1/0 }}"]
)
def test_text_from_the_file_stays_in_its_comment(tmp_path, text):
    meta = '{"environment": {"observation": "*/ }\\n#error.Position"}}'
    policy = replace(Policy(Seeded().dense(2, 2)), name=text, action_meaning=text, meta=meta)
    header = sources(policy)["policy.h"]
    assert (
        header.isascii()
        and header.split("*/", 1)[1] == sources(Policy(policy.actor))["policy.h"].split("*/", 1)[1]
    )
    compiled_object(tmp_path, {"policy.h": header}, "-std=c99", *STRICT).close()
