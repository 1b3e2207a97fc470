"""Policies that are graphs go everywhere that a chain goes."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import codegen
from codegen import CodegenError
from codegen.formats.fusion import fused_policy
from codegen.lowering import lower, planner
from codegen.lowering.fixed import FixedKernels
from codegen.lowering.ops import Op
from codegen.lowering.products import BYTES, LONG_PAIRS, OVERLAPPING_BYTES, PAIRS, WORDS
from codegen.lowering.program import Place
from codegen.lowering.real import RealKernels
from codegen.lowering.steps import flattened
from codegen.lowering.tiling import TUNINGS
from codegen.model import (
    Activate,
    Activation,
    Argmax,
    Convolution,
    Dense,
    Graph,
    GraphBuilder,
    Node,
    Policy,
    Rescale,
    Sequential,
    Value,
    Window,
)
from codegen.model.accuracy import compare
from codegen.model.probes import probes
from codegen.persist_code.c import c_files
from codegen.targets import TARGETS
from tests.support.builds import (
    CORE,
    CORE_COMPILERS,
    CXX,
    HOST,
    STRICT,
    build_and_run,
    failures,
    running,
    sources,
    suited,
)
from tests.support.command import in_this_process
from tests.support.networks import convolution, graphs, image_layers, with_every_node
from tests.support.policies import Seeded, raptor_shaped, with_every_layer
from trainer.nn.network import Network


def agrees(policy, actions, observations):
    return compare(policy.network, observations, actions, policy.run(observations)).passed


@settings(max_examples=20)
@given(graphs())
def test_any_graph_holds_when_fused_lowered_or_stepped(policy):
    observations = Seeded(9).values(5, 3, policy.input_size, scale=1.5)
    step = policy.network.stepper()
    assert agrees(policy, np.stack([step(rows) for rows in observations]), observations)
    assert agrees(policy, fused_policy([policy.actor]).run(observations), observations)
    for target in (CORE, HOST):
        assert agrees(policy, lower(policy, target, "float32").program.run(observations), observations)


@settings(max_examples=20)
@given(graphs(), st.data())
def test_a_nan_or_an_infinity_in_any_input_of_any_graph_is_refused(policy, data):
    family = data.draw(st.sampled_from([FixedKernels(), RealKernels()]))
    program, bad = (
        planner.assemble(flattened(policy), family, TUNINGS[0]),
        data.draw(st.sampled_from([np.nan, -np.inf])),
    )
    for observation in np.where(np.eye(policy.input_size), bad, 0.5):
        assert np.isnan(program.run(observation[None, None])).all()


@settings(max_examples=5)
@given(graphs(), st.sampled_from([HOST, CORE, CORE]))
def test_any_graph_compiles_to_the_same_actions(policy, target):
    with running(policy, target, target, flags=["-Os", *STRICT]) as runner:
        assert not failures(policy, runner)


@pytest.mark.parametrize(
    ("target", "precision"),
    [("host", "float32"), ("cortex-m4f", "float32"), ("cortex-m7", "int16"), ("cortex-m0plus", "int8")],
)
def test_every_node_passes_verification(target, precision):
    policy, core = with_every_node(discrete=precision != "float32"), TARGETS[target]
    with running(policy, core, files=sources(policy, core, precision=precision)) as runner:
        assert not failures(policy, runner, precision)


@pytest.mark.parametrize(
    "product", [WORDS, PAIRS, LONG_PAIRS, BYTES, OVERLAPPING_BYTES], ids=lambda p: p.name
)
def test_windows_on_integers_agree_with_the_interpreter_bit_for_bit(product):
    policy = Policy(with_every_node().actor.nodes[-4].layer)
    program = planner.assemble(flattened(policy), FixedKernels(product=product), TUNINGS[0])
    observations, files = probes(policy, 2), c_files(policy, program, "policy")
    assert [op.template for op in program.ops].count("quantise") == 1
    for on in (CORE, HOST):
        with running(policy, on, flags=["-O1", "-ffp-contract=off"], files=files) as runner:
            assert np.array_equal(runner.run(observations), program.run(observations))


def test_a_convolution_and_a_dense_layer_of_one_shape_may_differ_in_their_tiles():
    seeded = Seeded()
    spread = seeded.dense(16, 32, "RELU"), Convolution(seeded.dense(16, 16, "RELU"), Window((1, 2, 16)))
    policy = Policy(Sequential([seeded.dense(16, 16, "RELU"), *spread]))
    program = planner.assemble(flattened(policy), FixedKernels(noise=1), TUNINGS[5])
    assert program.matrices[0].tiling[0].rows != program.matrices[2].tiling[0].rows
    observations = probes(policy, 2)
    with running(policy, files=c_files(policy, program, "policy")) as core:
        assert np.array_equal(core.run(observations), program.run(observations))


def kinds_of(kind):
    return [kind, *(below for each in kind.__subclasses__() for below in kinds_of(each))]


@pytest.mark.parametrize("product", [WORDS, PAIRS], ids=lambda p: p.name)
@pytest.mark.usefixtures("afresh")
def test_calls_share_a_function_only_if_their_code_is_the_same_whatever_their_names(monkeypatch, product):
    """Some of these differ only in the weights' order, in assembly or in C, and two not at all."""
    for kind in kinds_of(Op):
        monkeypatch.setattr(kind, "kernel", "kernel")
    seeded = Seeded()
    tanh, relu = seeded.dense(16, 16, "TANH"), seeded.dense(16, 16, "RELU")
    steep = replace(tanh, weights=4 * tanh.weights)
    spread = seeded.dense(16, 32, "RELU"), Convolution(relu, Window((1, 2, 16))), seeded.dense(32, 16, "RELU")
    floats = seeded.layer_norm(16), Activate(16, Activation.TANH), Activate(16, Activation.SILU)
    policy = Policy(Sequential([relu, relu, *spread, tanh, tanh, tanh, steep, tanh, *floats]))
    program = planner.assemble(flattened(policy), FixedKernels(noise=1, product=product), TUNINGS[5])
    observations, files = probes(policy, 2), c_files(policy, program, "policy")
    assert files["policy.h"].count("\nPOLICY_APART ") < len(program.matrices)
    for on in (CORE, HOST):
        with running(policy, on, flags=["-O1", "-ffp-contract=off"], files=files) as runner:
            assert np.allclose(runner.run(observations), program.run(observations), rtol=0, atol=1e-6)


@settings(max_examples=40)
@given(image_layers(Seeded()).filter(lambda layers: layers.layers[0].parameters))
def test_any_windows_on_16_bits_are_only_rounded(layers):
    program = planner.assemble(flattened(Policy(layers)), FixedKernels(product=LONG_PAIRS), TUNINGS[0])
    observations = Seeded(1).values(1, 8, layers.input_size)
    assert np.abs(program.run(observations) - layers.run(observations)).max() < 2e-3


@pytest.mark.parametrize("compiler", CORE_COMPILERS)
def test_every_compiler_takes_the_kernels_of_graphs(compiler):
    policy = with_every_node()
    with running(policy, compiler=CORE_COMPILERS[compiler], flags=suited(["-O2", *STRICT], compiler)) as core:
        observations = Seeded().values(3, 1, policy.input_size)
        assert agrees(policy, core.run(observations), observations)


def test_channels_of_very_different_scales_keep_their_accuracy():
    layer, scales = convolution(Seeded(), Window((3, 4, 2), (2, 2)), 5), np.array([1e-4, 1e4])
    policy = Policy(layer.with_parameters({"weights": layer.dense.weights / np.tile(scales, 4)}))
    observations = (Seeded(1).values(1, 20, 24) * np.tile(scales, 12)).astype(np.float32)
    program = planner.assemble(flattened(policy), FixedKernels(), TUNINGS[0])
    assert np.abs(program.run(observations) - policy.run(observations)).max() < 2e-6


def test_a_convolution_gives_the_sums_that_were_worked_out_by_hand():
    layer = Convolution(Dense([[1, 10, 100, 1000]], [0.5]), Window((2, 3, 1), (2, 2), (1, 2), (0, 1, 0, 0)))
    assert Policy(layer).run([[[1, 2, 3, 4, 5, 6]]]).tolist() == [[[4010.5, 6532.5]]]


def test_code_does_not_grow_with_the_image_and_scratch_is_reused():
    def lowered(side, depth):
        window = Window((side, side, 4), (3, 3), padding=(1, 1, 1, 1))
        layers = [convolution(Seeded(), window, 4) for _ in range(depth)]
        policy = Policy(Sequential([*layers, Argmax(4 * side * side)]))
        return planner.assemble(flattened(policy), RealKernels(), TUNINGS[-1])

    small, large, deep = lowered(6, 2), lowered(12, 2), lowered(6, 4)
    assert large.flash_bytes <= small.flash_bytes + 64 and deep.ram_bytes == small.ram_bytes


@pytest.mark.parametrize("make", [with_every_layer, with_every_node])
@pytest.mark.parametrize(
    "family",
    [RealKernels(), FixedKernels(), FixedKernels(product=BYTES)],
    ids=["floats", "words", "bytes"],
)
def test_the_interpreter_reads_every_packed_constant(make, family):
    policy = make()
    program, observations = (
        planner.assemble(flattened(policy), family, TUNINGS[0]),
        Seeded().values(3, 4, policy.input_size),
    )
    actions = program.run(observations)
    for name, constant in program.constants.items():
        destroyed = program.constants | {name: constant._replace(values=0 * constant.values)}
        assert not np.array_equal(replace(program, constants=destroyed).run(observations), actions), name


@pytest.mark.parametrize("make", [raptor_shaped, with_every_node])
@pytest.mark.usefixtures("afresh")
def test_export_catches_buffers_that_overlap(make, monkeypatch, tmp_path):
    monkeypatch.setattr(planner, "lay_out", lambda _, tensors: {n: Place(t.kind) for n, t in tensors.items()})
    with pytest.raises(CodegenError, match="cannot reproduce"):
        codegen.export(make(), tmp_path)
    assert not list(tmp_path.iterdir())


def test_another_index_is_only_allowed_at_a_near_tie():
    network = Sequential([Dense(np.eye(3), np.zeros(3)), Argmax(3)])

    def allows(logits, index):
        return compare(network, np.array([[logits]]), np.array([[[index]]]), np.zeros((1, 1, 1))).passed

    assert allows([1, 0.5, 0], 0) and allows([1, 1 - 1e-6, 0], 1)
    assert not any(allows([1, 0.999, 0], index) for index in (1, 2, 3, -1, 0.5, np.nan))
    with pytest.raises(CodegenError, match="must be the policy's last layer"):
        Policy(network, action_scale=Rescale([2], [0]))


def test_a_graph_is_checked_when_it_is_built():
    x, y, z, dense = Value(2), Value(2), Value(2), Seeded().dense(2, 2)
    with pytest.raises(CodegenError, match="node 0 reads a value that nothing before it gives"):
        Graph(x, [Node(dense, (y,), z), Node(dense, (x,), y)], z)
    with pytest.raises(CodegenError, match="a node maps 4 values to 2"):
        Node(dense, (x, y), z)


@settings(max_examples=4)
@given(policy=st.just(with_every_node()) | graphs())
def test_the_plain_maths_in_cpp_is_constexpr(tmp_path_factory, policy):
    folder, observations = tmp_path_factory.mktemp("cpp"), Seeded(5).values(3, 1, policy.input_size)
    rows = ", ".join("{{" + ", ".join(f"{x:.9e}f" for x in row) + "}}" for row in observations[:, 0])
    memory = ("auto memory = policy::initial_memory();", ", memory") if policy.recurrent else ("", "")
    (folder / "main.cpp").write_text(f"""{codegen.save_code(policy, "policy")}
        extern "C" int printf(const char *, ...);
        constexpr policy::Observation steps[] = {{{rows}}};
        constexpr policy::Action last() {{
            policy::Action action{{}};
            {memory[0]}
            for (const auto &observation : steps) action = policy::evaluate(observation{memory[1]});
            return action;
        }}
        constexpr auto action = last();
        int main() {{ for (float a : action.values) printf("%.9g ", double(a)); }}""")
    printed = build_and_run(CXX, folder, "-std=c++14", *STRICT, "main.cpp").split()
    assert np.allclose(np.array(printed, float), policy.run(observations)[-1, 0], atol=1e-5)


@settings(max_examples=15)
@given(policy=st.just(with_every_node(discrete=True)) | graphs())
def test_any_graph_survives_our_own_file(tmp_path_factory, policy):
    path, observations = tmp_path_factory.mktemp("h5") / "policy.h5", Seeded().values(4, 2, policy.input_size)
    codegen.save(policy, path)
    with h5py.File(path) as file:
        assert file["policy_codegen"].attrs["version"] == "3"
    assert np.array_equal(codegen.load(path).run(observations), policy.run(observations))


def test_the_trainer_does_not_take_a_graph_for_a_chain():
    builder = GraphBuilder(2)
    hidden = builder.add(Seeded().dense(2, 2), builder.input)
    with pytest.raises(CodegenError, match="no backward pass for a layer of the kind 'graph'"):
        Network(builder.graph(builder.add(Seeded().dense(4, 2), builder.input, hidden)))


def test_the_commands_take_a_graph(tmp_path, capsys):
    codegen.save(with_every_node(), path := tmp_path / "policy.h5")
    in_this_process("inspect", path, "--json")
    assert len(json.loads(capsys.readouterr().out)["layers"]) == 15
    in_this_process("bench", path)
    assert "on each window of 3x3" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="RLtools has no such layer"):
        in_this_process("convert", path, tmp_path / "policy.tar")
