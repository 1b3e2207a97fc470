"""Graphs written for one question each, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import codegen
from codegen import CodegenError
from codegen.formats import activations
from codegen.model import Activation
from tests.support.command import in_this_process
from tests.support.graphs import load_raw, runtime, write_graph
from tests.support.policies import Seeded

PLAIN = "(float[1, 3] x) => (float[1, 3] y)"
LOOPING = "(float[1, 1, 3] x, float[1, 1, 3] h) => (float[1, 1, 1, 3] y, float[1, 1, 3] next)"
SEEDED = Seeded()
CONSTANTS = {
    "w": SEEDED.values(3, 3),
    "v": SEEDED.values(3),
    "wi": SEEDED.values(1, 9, 3),
    "wh": SEEDED.values(1, 9, 3),
}


def agrees(path, shape, tolerance=1e-5):
    x, policy = 3 * Seeded(1).values(*shape), load_raw(path)
    expected = runtime(path).run(None, {"x": x})[0]
    return (
        np.abs(policy.run(x.reshape(1, -1, policy.input_size)).ravel() - expected.ravel()).max() < tolerance
    )


@pytest.mark.parametrize("bias", [None, (), (1,), (5,), (1, 5), (1, 1)], ids=str)
@pytest.mark.parametrize(("on_left", "turn_a", "turn_b"), list(product((0, 1), repeat=3)))
def test_gemm_in_all_its_forms(tmp_path, on_left, turn_a, turn_b, bias):
    """The input is first turned so that the product is always x W' or W x'."""
    turn_x, turn_w = (turn_a, not turn_b) if on_left else (not turn_b, turn_a)
    weights = Seeded().values(5, 3)
    constants = {"w": weights.T if turn_w else weights}
    if bias is not None:
        biases = Seeded(2).values(*bias) if bias else np.float32(0.4)
        constants["c"] = biases if on_left or not bias else biases.reshape(-1, 1)
    body = f"""
        a = {"Transpose" if turn_x else "Identity"}(x)
        g = Gemm<alpha=0.7, beta=-1.5, transA={turn_a}, transB={turn_b}>
            ({"a, w" if on_left else "w, a"}{"" if bias is None else ", c"})
        y = {"Identity" if on_left else "Transpose"}(g)"""
    assert agrees(
        write_graph(tmp_path / "g.onnx", "(float[2, 3] x) => (float[2, 5] y)", body, **constants), (2, 3)
    )


STEPS = [
    "Add({}, v)", "Sub({}, v)", "Sub(v, {})", "Mul(v, {})", "Mul({}, sparse)", "Div({}, v)", "Neg({})",
    "Clip({}, low, high)", 'Clip({}, "", high)', "Clip({}, low)", "Max({}, v)", "Min(v, {})",
    "MatMul({}, w)", "Gemm({}, w, v)", "Tanh({})", "Elu<alpha=0.5>({})", "LeakyRelu({})",
    "LayerNormalization<epsilon=0.1>({}, v)",
]  # fmt: skip


@given(st.lists(st.sampled_from(STEPS), max_size=5), st.lists(st.sampled_from(STEPS), max_size=5))
def test_constants_in_any_order_around_and_between_layers(tmp_path_factory, before, after):
    steps = [*before, "MatMul({}, w)", *after]
    names = ["x", *(f"t{index}" for index in range(len(steps) - 1)), "y"]
    body = "\n".join(f"{names[index + 1]} = {step.format(names[index])}" for index, step in enumerate(steps))
    constants = {
        "w": CONSTANTS["w"] / 2,
        "v": [-0.7, 1.3, 0.9],
        "sparse": [1, 0, -1.0],
        "low": -0.5,
        "high": 0.8,
    }
    path = tmp_path_factory.getbasetemp() / "steps.onnx"
    write_graph(path, "(float[n, 3] x) => (float[n, 3] y)", body, **constants)
    try:
        assert agrees(path, (30, 3))
    except CodegenError as refusal:
        assert "the same for every observation" in str(refusal)
        assert np.ptp(runtime(path).run(None, {"x": 3 * Seeded(1).values(30, 3)})[0], axis=0).max() < 1e-6


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("g = MatMul(x, w) y = Clip<min=-0.5>(g)", 9),
        ("g = MatMul(x, w) y = Gelu(g)", 20),
        ("g = MatMul(x, w) s = Sigmoid(g) y = Mul(s, g)", 17),
        # What Stable-Baselines3's SAC leaves: the mean is broadcast to the shape of the spread.
        ("g = MatMul(x, w) e = Exp(g) s = Shape(e) z = ConstantOfShape(s) y = Add(z, g)", 17),
        # What PyTorch leaves to squeeze a dynamic dimension.
        (
            """g = MatMul(x, w) s = Size(g) three = Constant<value_int=3>() c = Equal(s, three)
            y = If<then_branch = a () => (float[1, 3] p) {p = Tanh(g)},
                   else_branch = b () => (float[1, 3] q) {q = Sin(g)}>(c)""",
            17,
        ),
    ],
)
def test_what_exporters_leave(tmp_path, body, opset):
    assert agrees(write_graph(tmp_path / "g.onnx", PLAIN, body, opset, w=CONSTANTS["w"]), (1, 3))


GRAPHS = {
    "skip and gate": "g = MatMul(x, w) t = Tanh(g) p = Mul(g, t) d = Sub(p, x) y = Add(d, g)",
    "shuffle": "s = Gather<axis=-1>(x, order) g = MatMul(s, w) r = Relu(s) y = Concat<axis=-1>(r, g, x)",
    "mean and max": "g = MatMul(x, w) a = ReduceMean<axes=[1]>(g) b = ReduceMax<axes=[2]>(g) y = Add(a, b)",
    "attention": "g = MatMul(x, w) s = Softmax<axis=1>(g) p = Mul(s, x) y = ReduceSum(p, one)",
    "l2 norm": "g = MatMul(x, w) f = Flatten(g) n = ReduceL2<axes=[1]>(f) c = Max(n, least) y = Div(f, c)",
    "norms of rows": "g = MatMul(x, w) n = LayerNormalization(g, v) y = LpNormalization(n)",
    "argmax": "g = MatMul(x, w) f = Flatten(g) s = Softmax(f) i = ArgMax<axis=1>(s) y = Cast<to=1>(i)",
    "of logs": "g = MatMul(x, w) f = Flatten(g) s = LogSoftmax(f) i = ArgMax<axis=1>(s) y = Cast<to=1>(i)",
    "constants": "g = MatMul(x, w) p = Pad(g, past, half) m = Where(mask, p, half) y = Tile(m, twice)",
    "of two values": "g = MatMul(x, w) a = Abs(g) m = Min(a, x) p = PRelu(m, v) y = HardSwish(p)",
    "self-attention": "g = MatMul(x, w) t = Transpose<perm=[0, 2, 1]>(x) p = MatMul(g, t) y = Softmax(p)",
    "layer norm of rows": """g = MatMul(x, w) m = ReduceMean<axes=[2]>(g) d = Sub(g, m) p = Pow(d, two)
        s = ReduceMean<axes=[2]>(p) e = Add(s, half) r = Sqrt(e) y = Div(d, r)""",
    "rms norm": """g = MatMul(x, w) p = Mul(g, g) s = ReduceMean<axes=[1, 2]>(p) e = Add(s, half)
        r = Sqrt(e) i = Reciprocal(r) y = Mul(g, i)""",
    "causal": "p = Pad(x, past) c = Conv<dilations=[2]>(p, taps) y = Add(c, x)",
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", GRAPHS)
def test_graphs_over_four_vectors(tmp_path, name, batch):
    numbers = {"order": [2, 0, 0], "one": [1], "least": 1e-12, "past": [0, 0, 2, 0, 0, 0]}
    numbers |= {"half": 0.5, "two": 2.0, "twice": [1, 2, 1], "mask": [True, False, True, True, False]}
    signature, taps = f"(float[{batch}, 4, 3] x) => (y)", Seeded().values(4, 4, 2)
    path = write_graph(tmp_path / "g.onnx", signature, GRAPHS[name], **CONSTANTS, **numbers, taps=taps)
    assert agrees(path, (batch, 4, 3))


@settings(max_examples=30)
@given(st.data())
def test_any_convolution_and_pooling(tmp_path_factory, data):
    def numbers(least, most, count=1):
        return data.draw(st.lists(st.integers(least, most), min_size=count * rank, max_size=count * rank))

    rank, groups = data.draw(st.integers(1, 2)), data.draw(st.integers(1, 2))
    same = data.draw(st.sampled_from([None, None, "SAME_UPPER", "SAME_LOWER"]))
    padding = f'auto_pad="{same}"' if same else f"pads={numbers(0, 1, 2)}, dilations={numbers(1, 2)}"
    pooling = data.draw(st.sampled_from(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "]))
    body = f"""c = Conv<group={groups}, strides={numbers(1, 2)}, {padding}>(x, w, b)
        n = BatchNormalization(c, b, b, b, spread) r = Elu(n)
        y = {pooling}kernel_shape={[2] * rank}, strides={numbers(1, 2)}, pads={numbers(0, 1, 2)}>(r)"""
    shape, weights = (1, 2, *numbers(7, 8)), Seeded().values(4, 2 // groups, *numbers(1, 3), scale=0.2)
    path, constants = (
        tmp_path_factory.getbasetemp() / "windows.onnx",
        {"b": SEEDED.values(4), "spread": np.ones(4)},
    )
    assert agrees(write_graph(path, f"(float{list(shape)} x) => (y)", body, w=weights, **constants), shape)


def test_several_inputs_lie_in_the_observation_in_the_files_order(tmp_path):
    signature = "(float[n, 2] b, float[n, 1] unused, float[n, 1] a) => (float[n, 3] y)"
    path = write_graph(
        tmp_path / "g.onnx", signature, "j = Concat<axis=1>(a, b) y = MatMul(j, w)", w=np.eye(3)
    )
    assert load_raw(path).run([[[1, 2, 3]]]).tolist() == [[[3, 1, 2]]]


def test_normalisers_of_slices_become_the_policys_one(tmp_path):
    body = """a, b = Split<axis=1>(x, sizes) c = Sub(a, mean) d = Clip(c, low) e = Div(b, spread)
        j = Concat<axis=1>(d, e) y = MatMul(j, w)"""
    constants = {"sizes": [1, 2], "mean": 5.0, "low": -1.0, "spread": [2.0, 4.0], "w": CONSTANTS["w"]}
    policy = codegen.load(path := write_graph(tmp_path / "g.onnx", PLAIN, body, **constants))
    assert agrees(path, (1, 3)) and policy.observation_clip.low.tolist() == [4, -np.inf, -np.inf]
    assert (policy.normaliser.mean.tolist(), policy.normaliser.precision.tolist()) == (
        [5, 0, 0],
        [1, 0.5, 0.25],
    )


def test_sampling_noise_is_taken_as_zero_and_export_says_so(tmp_path, capsys):
    body = "g = MatMul(x, w) s = Softplus(g) n = RandomNormalLike(g) p = Mul(n, s) y = Add(g, p)"
    path = write_graph(tmp_path / "g.onnx", PLAIN, body, w=np.eye(3))
    assert load_raw(path).run([[[1, 2, 3]]]).tolist() == [[[1, 2, 3]]]
    in_this_process("export", path, "--normalizer", "none", "--out", tmp_path / "out")
    assert "taken as zero" in capsys.readouterr().out


CELLS = {
    "h": """a = Gemm(h, w, x) z = Sigmoid(a) b = Gemm(x, w, h) n = Tanh(b)
        d = Sub(h, n) k = Mul(d, z) h_next = Add(k, n)""",
    "h c": """a = Gemm(h, w, x) f = Sigmoid(a) g = Tanh(a) k = Mul(f, c) c_next = Add(k, g)
        t = Tanh(c_next) h_next = Mul(f, t)""",
}


LSTM_CELL = """a = Gemm(x, wide, biases) b = Gemm(h, other, biases) s = Add(a, b)
    i, f, g, o = Split<axis=1>(s)
    si = Sigmoid(i) sf = Sigmoid(f) tg = Tanh(g) so = Sigmoid(o) k = Mul(sf, c) n = Mul(si, tg)
    c_next = Add(k, n) t = Tanh(c_next) h_next = Mul(so, t)"""


@pytest.mark.parametrize(
    ("states", "cell", "is_whole"),
    [
        *((states, cell, False) for states, cell in CELLS.items()),
        ("h c", LSTM_CELL, True),
        ("c h", LSTM_CELL, True),
        ("h c", LSTM_CELL.replace("i, f, g, o", "f, i, g, o"), False),
    ],
    ids=["gate", "two states", "lstm", "cell first", "other gate order"],
)
def test_a_cell_that_is_spelt_out_keeps_its_state(tmp_path, states, cell, is_whole):
    names, seeded = states.split(), Seeded(3)
    matrices = {"wide": seeded.values(3, 12), "other": seeded.values(3, 12), "biases": seeded.values(12)}
    given, following = (", ".join(f"float[1, 3] {name}{end}" for name in names) for end in ("", "_next"))
    signature = f"(float[1, 3] x, {given}) => ({following}, float[1, 3] y)"
    path = write_graph(
        tmp_path / "g.onnx", signature, f"{cell} y = MatMul(h_next, w)", w=CONSTANTS["w"], **matrices
    )
    observations, session = Seeded().values(9, 1, 3), runtime(path)
    memory, expected = [np.zeros((1, 3), np.float32)] * len(names), []
    for step in observations:
        *memory, action = session.run(None, {"x": step, **dict(zip(names, memory, strict=True))})
        expected.append(action)
    assert np.abs(load_raw(path).run(observations) - expected).max() < 1e-5
    assert ("lstm" in repr(load_raw(path))) == is_whole
    with pytest.raises(CodegenError, match="'h_next' is a recurrent state"):
        load_raw(path, output="h_next")


@pytest.mark.parametrize("biases", ['""', "b"])
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_recurrent_nodes_with_omitted_inputs_and_a_fixed_batch(tmp_path, kind, biases):
    seeded, states, rows = Seeded(), ["h", "c"][: 1 + (kind == "LSTM")], 4 * (3 + (kind == "LSTM"))
    given, following = (", ".join(f"float[1, 2, 4] {name}{end}" for name in states) for end in ("", "_next"))
    options = "hidden_size=4" + ", linear_before_reset=1" * (kind == "GRU")
    path = write_graph(
        tmp_path / "g.onnx",
        f"({given}, float[1, 2, 3] x) => ({following}, float[1, 1, 2, 4] y)",
        f'y, {"_next, ".join(states)}_next = {kind}<{options}>(x, w, r, {biases}, "", {", ".join(states)})',
        w=seeded.values(1, rows, 3),
        r=seeded.values(1, rows, 4),
        b=seeded.values(1, 2 * rows),
    )
    observations, session = seeded.values(9, 2, 3), runtime(path)
    memory, expected = [np.zeros((1, 2, 4), np.float32)] * len(states), []
    for step in observations:
        *memory, action = session.run(None, {"x": step[None], **dict(zip(states, memory, strict=True))})
        expected.append(action[0, 0])
    assert np.abs(load_raw(path).run(observations) - expected).max() < 1e-5


@pytest.mark.parametrize(
    ("signature", "body", "message"),
    [
        (PLAIN, "g = MatMul(x, w) [last] y = Sin(g)", r"node 'last' \(Sin\): this operator is not"),
        (PLAIN, "g = MatMul(x, w) [odd] y = mine.Relu(g)", r"node 'odd' \(Relu\): this operator is not"),
        (PLAIN, "g = MatMul(x, w) [ratio] y = Div(g, x)", r"node 'ratio' \(Div\): it is only supported on"),
        (PLAIN, "g = MatMul(x, w) [bare] y = Erf(g)", r"node 'bare' \(Erf\): it is only supported on"),
        (PLAIN, "g = MatMul(x, w) y = Cast<to=7>(g)", "only a cast to float32"),
        (PLAIN, "z = Sub(v, v) d = Div(x, z) y = MatMul(d, w)", "divides value 0 by zero"),
        (PLAIN, "z = Log(v) y = Gemm(x, w, z)", r"biases\[.\] is nan"),
        (PLAIN, "y = Gemm(x, w, w)", r"do not fit its result, \[1, 3\]"),
        (PLAIN, "t = Transpose(x) y = Gemm(x, w, t)", r"do not fit its result, \[1, 3\]"),
        (
            "(float[3, 3] x) => (y)",
            "g = MatMul(x, w) y = Add(g, empty)",
            "each observation of the batch alike",
        ),
        (PLAIN, "y = Tanh(x)", "has no weights"),
        (PLAIN, "y = MatMul(x, absent)", "nothing gives the tensor 'absent'"),
        (PLAIN, "z = ConstantOfShape(huge) y = Add(x, z)", "over the limit"),
        ("(float[1, 4] x) => (float[1, 3] y)", "y = Gemm(x, w)", r"\(Gemm\)"),
        ("(float16[1, 3] x) => (float16[1, 3] y)", "y = Tanh(x)", "export the model in float32"),
        ("(float[1, n] x) => (float[1, 3] y)", "y = MatMul(x, w)", "make only the batch dynamic"),
        ("(float[3, 3] x) => (float[3, 3] y)", "y = MatMul(w, x)", "each observation of the batch alike"),
        ("(float[3, 3] x) => (y)", "s = Softmax<axis=0>(x) y = MatMul(s, w)", "gives other actions"),
        (PLAIN, "g = MatMul(x, w) i = ArgMax<axis=1>(g) y = Gather(w, i)", "must be constant"),
        ("(float[3, 3] x) => (float[3, 3] y)", "y = Gemm(x, w, w)", "each observation of the batch alike"),
        (
            "(float[1, 3] x, float[1, 3] h_in) => (float[1, 3] y, float[1, 3] h_out)",
            "s = Gemm(h_in, w, x) h_out = Tanh(s) y = MatMul(h_out, w)",
            "look like a recurrent state",
        ),
        (LOOPING, 'y, next = GRU<hidden_size=3>(x, wi, wh, "", "", h)', "linear_before_reset=1"),
        (LOOPING, "y, next = GRU<hidden_size=3, linear_before_reset=1>(x, wi, wh)", "would forget"),
        (
            LOOPING,
            'y, next = GRU<hidden_size=3, linear_before_reset=1, clip=1.0>(x, wi, wh, "", "", h)',
            "attribute clip",
        ),
        (
            LOOPING,
            'y, n = GRU<hidden_size=3, linear_before_reset=1>(x, wi, wh, "", "", h) next = Tanh(n)',
            "no output holds its next value",
        ),
        (
            LOOPING.replace("[1, 1, 3] x", "[1, 5, 3] x"),
            """t = Transpose<perm=[1, 0, 2]>(x)
            y, next = GRU<hidden_size=3, linear_before_reset=1>(t, wi, wh, "", "", h)""",
            "export one step",
        ),
        (
            LOOPING.replace("[1, 1, 3] x", "[5, 1, 3] x"),
            'y, next = GRU<hidden_size=3, linear_before_reset=1>(x, wi, wh, "", "", h)',
            "another batch size",
        ),
    ],
)
def test_anything_else_is_refused_by_name(tmp_path, signature, body, message):
    numbers = {"zero": [0], "one": [1], "two": [2], "huge": [2**20, 2**20], "empty": np.zeros((0, 1, 1))}
    path = write_graph(tmp_path / "g.onnx", signature, body, **CONSTANTS, **numbers)
    with pytest.raises(CodegenError, match=message):
        load_raw(path, output="y")


def test_an_unsupported_node_that_the_action_does_not_need_is_ignored(tmp_path):
    signature = "(float[1, 3] x, float[1, 3] secret) => (float[1, 3] y, float[1, 3] value)"
    path = write_graph(tmp_path / "g.onnx", signature, "y = MatMul(x, w) value = Sin(secret)", w=np.eye(3))
    assert load_raw(path, output="y").run([[[1, 2, 3]]]).tolist() == [[[1, 2, 3]]]


def test_statistics_that_were_never_filled_in_are_no_normaliser(tmp_path):
    body = "c = Sub(x, mean) n = Div(c, std) y = MatMul(n, w)"
    path = write_graph(tmp_path / "g.onnx", PLAIN, body, mean=np.zeros(3), std=np.full(3, 1.01), w=np.eye(3))
    with pytest.raises(CodegenError, match="no normaliser"):
        codegen.load(path)


def test_onnxs_evaluator_catches_a_wrong_reading(tmp_path, monkeypatch):
    path = write_graph(tmp_path / "g.onnx", PLAIN, "g = MatMul(x, w) y = Gelu(g)", 20, w=CONSTANTS["w"])
    monkeypatch.setitem(activations._NAMES, "gelu", Activation.GELU_TANH)
    with pytest.raises(CodegenError, match="evaluator gives other actions"):
        load_raw(path)
