"""What is tested is what flies, and a user's edit is never lost."""

import re
import subprocess
from dataclasses import replace

import pytest

import codegen
from codegen.errors import CodegenError
from codegen.model import Policy
from tests.support.builds import CC, HOST_COMPILERS, STRICT, build_and_run
from tests.support.policies import Seeded, raptor

SMALL = Policy(Seeded().chain(3, (4, "RELU"), (2, "GRU")))
# The step's source file damages the weights that it reads; the other one runs the self-test.
STEPPER = """#include <sys/mman.h>
#include "policy.h"
void damage(void);
void damage(void)
{
    void *page = (void *)((uintptr_t)&policy_weights & ~(uintptr_t)4095);
    mprotect(page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    *(volatile char *)(uintptr_t)&policy_weights ^= 1;
}
"""
TESTER = """#include <stdio.h>
#include "policy.h"
void damage(void);
int main(void)
{
    policy_state state;
    printf("%d", (int)policy_self_test(&state));
    damage();
    printf("%d", (int)policy_self_test(&state));
}
"""


def reported(folder):
    return re.search(r"#define POLICY_HASH 0x(\w+)u", (folder / "policy.h").read_text())[1]


@pytest.mark.parametrize("compiler", HOST_COMPILERS)
def test_the_self_test_checks_the_weights_of_every_source_file(tmp_path, compiler):
    codegen.export(SMALL, tmp_path)
    (tmp_path / "stepper.c").write_text(STEPPER)
    (tmp_path / "tester.c").write_text(TESTER)
    assert build_and_run(HOST_COMPILERS[compiler], tmp_path, "-O2", "tester.c", "stepper.c") == "02"


def test_two_exports_of_one_name_keep_their_own_weights(tmp_path):
    for seed in (0, 1):
        codegen.export(Policy(Seeded(seed).dense(3, 4)), tmp_path / str(seed))
        body = "{ policy_state state; return (int)policy_self_test(&state); }"
        source = f'#include "{seed}/policy.h"\nint test{seed}(void);\nint test{seed}(void) {body}\n'
        (tmp_path / f"{seed}.c").write_text(source)
    main = 'int test0(void), test1(void);\nint main(void) { printf("%d%d", test0(), test1()); }\n'
    (tmp_path / "main.c").write_text(f"#include <stdio.h>\n{main}")
    assert build_and_run(CC, tmp_path, *STRICT, "main.c", "0.c", "1.c") == "00"


@pytest.mark.parametrize(("file", "language"), [("policy.c", "c"), ("policy.hpp", "c++")])
def test_files_of_two_exports_do_not_compile_together(tmp_path, file, language):
    def compiled():
        command = ["gcc", "-x", language, "-fsyntax-only", tmp_path / file]
        return subprocess.run(command, capture_output=True, text=True)

    codegen.export(SMALL, tmp_path, split=True)
    codegen.export(SMALL, tmp_path / "other", split=True, precision="int16")
    assert compiled().returncode == 0
    (tmp_path / "other" / "policy.h").replace(tmp_path / "policy.h")
    assert "from another export" in compiled().stderr


@pytest.mark.usefixtures("afresh")
def test_the_hash_tells_precisions_targets_and_meanings_apart(tmp_path):
    variants = [{}, {"precision": "int16"}, {"target": "cortex-m7"}, {"policy_hz": 100}, {"policy_hz": 50}]
    hashes = []
    for options in [*variants, {}]:
        hashes.append(codegen.export(raptor(), tmp_path, **options).hash)
        assert reported(tmp_path) == hashes[-1]
    assert len(set(hashes)) == len(variants) and hashes[0] == hashes[-1]


def test_an_edited_header_is_replaced_only_by_force(tmp_path):
    codegen.export(SMALL, tmp_path)
    header = tmp_path / "policy.h"
    original = header.read_text()
    header.write_text(f"{original}/* mine */\n")
    with pytest.raises(CodegenError, match=r"policy\.h was edited"):
        codegen.export(SMALL, tmp_path)
    assert header.read_text().endswith("/* mine */\n")
    codegen.export(SMALL, tmp_path, force=True)
    assert header.read_text() == original


def test_other_line_endings_are_no_edit(tmp_path):
    for path in codegen.export(SMALL, tmp_path).files:
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert codegen.export(SMALL, tmp_path, precision="int16").hash == reported(tmp_path)


def test_an_edited_file_is_not_removed_as_stale(tmp_path):
    codegen.export(SMALL, tmp_path, split=True)
    with (tmp_path / "policy.hpp").open("a") as stream:
        stream.write("// mine\n")
    assert codegen.export(SMALL, tmp_path, format="c").removed == [tmp_path / "policy.c"]
    assert (tmp_path / "policy.hpp").is_file()


@pytest.mark.parametrize("force", [False, True])
def test_the_sketch_is_renewed_until_it_is_edited(tmp_path, force):
    [sketch] = [
        path for path in codegen.export(SMALL, tmp_path, firmware="arduino").files if path.suffix == ".ino"
    ]
    assert sketch in codegen.export(SMALL, tmp_path, firmware="arduino").files
    sketch.write_text(edited := f"{sketch.read_text()}// mine\n")
    result = codegen.export(SMALL, tmp_path, firmware="arduino", precision="int16", force=force)
    assert result.kept == [sketch] and sketch.read_text() == edited


def test_a_name_keeps_its_accents(tmp_path):
    codegen.export(replace(SMALL, name="fusée"), tmp_path)
    assert "Checkpoint: fusée\n" in (tmp_path / "policy.h").read_text()
