import numpy as np
import pytest
from hypothesis import given, settings

import codegen
from codegen import CodegenError
from codegen.model import Dense, Policy
from codegen.model.accuracy import compare
from codegen.model.containers import cast
from codegen.toolchain.bench import count_cycles
from tests.support.builds import CORE, CXX, CXX_COMPILERS, STRICT, build_and_run, running
from tests.support.policies import (
    WRITTEN_BY_RLTOOLS,
    Seeded,
    checkpoint,
    policies,
    raptor,
    with_every_layer,
    with_imported_layers,
)

EMBEDDED = [
    "-nostdinc++",
    "-fno-exceptions",
    "-fno-rtti",
    "-Wfloat-equal",
    "-Wno-unused-command-line-argument",
    *STRICT,
]
PRINTF = 'extern "C" int printf(const char *, ...);\n'


def braces(values):
    return "{{" + ", ".join(f"{value:#.9g}f" for value in values) + "}}"


def asserts_its_first_step(observation, action, name="policy"):
    lines = [f"constexpr {name}::Action {name}_first = {name}::evaluate({braces(observation)});"]
    for i, value in enumerate(action):
        found = f"{name}_first.values[{i}]"
        lines.append(f'static_assert({found} > {value - 1e-5:#.9g}f && {found} < {value + 1e-5:#.9g}f, "");')
    return "\n".join(lines) + "\n"


@pytest.fixture(scope="module")
def asserted(tmp_path_factory):
    """A folder whose main.cpp asserts the first step of every checkpoint."""
    folder, source = tmp_path_factory.mktemp("asserted"), ""
    for path in WRITTEN_BY_RLTOOLS:
        policy = codegen.load(path)
        codegen.export(policy, folder, name=path.stem)
        source += f'#include "{path.stem}.hpp"\n'
        source += asserts_its_first_step(
            policy.example.observations[0, 0], policy.example.actions[0, 0], path.stem
        )
    observation = Seeded().values(1, 1, 10)
    for name, policy in {"policy": with_every_layer(), "imported": with_imported_layers()}.items():
        codegen.export(policy, folder, name=name)
        source += f'#include "{name}.hpp"\n'
        source += asserts_its_first_step(observation[0, 0], policy.run(observation)[0, 0], name)
    (folder / "main.cpp").write_text(source + "int main() { return policy::Policy().self_test(); }\n")
    return folder


@pytest.mark.parametrize("compiler", CXX_COMPILERS)
@pytest.mark.parametrize("standard", ["c++14", "c++17", "c++20"])
def test_every_checkpoint_evaluates_at_compile_time(asserted, compiler, standard):
    assert build_and_run(CXX_COMPILERS[compiler], asserted, f"-std={standard}", *EMBEDDED, "main.cpp") == ""


@settings(max_examples=20)
@given(policies(widest=9))
def test_the_class_and_the_plain_maths_follow_any_policy(tmp_path_factory, policy):
    folder, observations = tmp_path_factory.mktemp("cpp"), Seeded(5).values(4, 1, policy.input_size, scale=2)
    codegen.export(policy, folder)
    memory = ("auto memory = policy::initial_memory();", ", memory") if policy.recurrent else ("", "")
    (folder / "main.cpp").write_text(f"""#include "policy.hpp"
        {PRINTF}
        const policy::Observation steps[] = {{{", ".join(map(braces, observations[:, 0]))}}};
        int main() {{
            policy::Policy tuned;
            {memory[0]}
            for (const auto &observation : steps) {{
                policy::Action all[3] = {{policy::evaluate(observation{memory[1]})}};
                if (tuned.peek(observation, all[1]) || tuned.step(observation, all[2])) return 1;
                for (auto &action : all) for (float a : action.values) printf("%.9g ", double(a));
            }}
        }}""")
    output = build_and_run(CXX, folder, "-std=c++14", *EMBEDDED, "main.cpp")
    for actions in np.array(output.split(), float).reshape(4, 3, 1, -1).transpose(1, 0, 2, 3):
        assert compare(policy.network, observations, actions, policy.run(observations)).passed


def test_the_class_costs_no_more_than_the_c_calls(tmp_path):
    policy = raptor()
    header, cpp = (path.read_text() for path in codegen.export(policy, tmp_path).files)
    through_the_class = """#include "policy.hpp"
        union Unconstructed { policy::Policy policy; constexpr Unconstructed() : none() {} char none; };
        #define policy_state Unconstructed
        #define policy_reset(state) (state)->policy.reset()
        #define policy_step(state, observation, action) (state)->policy.step(observation, action)
    """
    wrapped = {"c.h": header, "policy.hpp": cpp.replace('"policy.h"', '"c.h"'), "policy.h": through_the_class}
    costs = []
    for files in ({"policy.h": header}, wrapped):
        with running(
            policy, flags=["-Os", "-x", "c++", "-std=c++14", "-fno-exceptions"], files=files, checks=False
        ) as core:
            core.reset()
            costs.append((count_cycles(core, CORE.core, np.ones(22)).core, core.flash_bytes))
    assert costs[1][0] <= costs[0][0] and costs[1][1] <= costs[0][1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_survive_bit_for_bit(tmp_path, dtype):
    drawn = np.random.default_rng(0).integers(0, 0x7F000000, 500, np.uint32).view(np.float32).astype(dtype)
    values = np.append(
        drawn / dtype(-3), np.array([0.0, -0.0, 1e-45, 7.038531e-26, 16777216], dtype)
    ).reshape(5, 101)
    (tmp_path / "values.hpp").write_text(codegen.save_code(values, "outer::values"))
    (tmp_path / "main.cpp").write_text(f"""#include "values.hpp"
        {PRINTF}
        int main() {{ for (auto &row : outer::values) for (double value : row) printf("%a ", value); }}""")
    printed = build_and_run(CXX, tmp_path, "-std=c++14", "main.cpp").split()
    assert np.array(list(map(float.fromhex, printed)), dtype).tobytes() == values.tobytes()


def test_parts_nest_in_a_callers_namespace(tmp_path):
    mlp = codegen.load(checkpoint("ppo.h5")).actor.layers[1]
    doubling = cast(Dense([[2.0]], [0.0]), np.float32)
    parts = [
        codegen.save_code_split(mlp, "mlp", indent=1),
        codegen.save_code_split(mlp.log_std, "noise", indent=1),
        codegen.save_code_split(Policy(doubling), "tunable", const_declaration=False, indent=1),
    ]
    assert all(line.startswith("    ") for part in parts for line in part.body.splitlines() if line)
    merged = (
        "".join(part.header for part in parts)
        + "namespace mine {\n"
        + "".join(part.body for part in parts)
        + "}\n"
    )
    (tmp_path / "parts.hpp").write_text(merged)
    (tmp_path / "main.cpp").write_text(f"""#include "parts.hpp"
        {PRINTF}
        static_assert(sizeof mine::mlp::hidden_layer_0::weights == 16 * 16 * 4, "");
        static_assert(sizeof mine::mlp::input_layer::biases == 16 * 4, "");
        static_assert(sizeof mine::mlp::output_layer::biases == 3 * 4, "");
        static_assert(sizeof mine::mlp::log_std == sizeof mine::noise, "");
        int main() {{
            mine::tunable::biases[0] = 1;
            printf("%g", double(mine::tunable::evaluate({{{{3}}}}).values[0]));
        }}""")
    assert build_and_run(CXX, tmp_path, "-std=c++14", *EMBEDDED, "main.cpp") == "7"
    assert codegen.save_code(mlp, "mlp") == "".join(codegen.save_code_split(mlp, "mlp"))


@pytest.mark.parametrize("compiler", CXX_COMPILERS)
@pytest.mark.parametrize("constant", [True, False])
def test_code_pasted_into_a_source_file_raises_no_warning(tmp_path, compiler, constant):
    code = codegen.save_code(with_every_layer(), "pasted", const_declaration=constant)
    (tmp_path / "main.cpp").write_text(code + "int main() {}\n")
    assert build_and_run(CXX_COMPILERS[compiler], tmp_path, "-std=c++14", "-O2", *EMBEDDED, "main.cpp") == ""


@pytest.mark.parametrize("name", ["", "a b", "class", "a::", "x{}"])
def test_a_name_that_is_no_identifier_is_refused(name):
    with pytest.raises(CodegenError, match="identifier"):
        codegen.save_code(np.ones(1), name)
