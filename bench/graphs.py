"""Modelled cycles of four policies that are no chains, beside emx-onnx-cgen, which reads the same ONNX file.

Usage: python bench/graphs.py [--target NAME] [POLICY ...]
It prints the table in docs/graphs.md, and needs what bench/side_by_side.py needs.
"""

import json
import re
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from peers import emx_sources, fastest
from side_by_side import CORES, ours

import codegen
from codegen.model import Example
from codegen.targets import TARGETS

# The inputs, the nodes, and the shape of each layer's weights. Each gives four actions.
GRAPHS = {
    "residual": (
        22,
        """a = Gemm<transB=1>(x, w0, b0) h = Relu(a)
        b = Gemm<transB=1>(h, w1, b1) c = Relu(b) d = Gemm<transB=1>(c, w2, b2) i = Add(h, d)
        e = Gemm<transB=1>(i, w3, b3) f = Relu(e) g = Gemm<transB=1>(f, w4, b4) j = Add(i, g)
        y = Gemm<transB=1>(j, w5, b5)""",
        [(64, 22), *[(64, 64)] * 4, (4, 64)],
    ),
    "history": (
        18 + 16 * 12,
        """now, past = Split<axis=1>(x, {[18, 192]}) frames = Reshape(past, {[1, 16, 12]})
        t = Transpose<perm=[0, 2, 1]>(frames) a = Conv<strides=[2]>(t, w0, b0) b = Relu(a)
        c = Conv(b, w1, b1) d = Relu(c) e = Flatten(d) j = Concat<axis=1>(now, e)
        f = Gemm<transB=1>(j, w2, b2) g = Relu(f) y = Gemm<transB=1>(g, w3, b3)""",
        [(16, 12, 4), (16, 16, 3), (64, 18 + 80), (4, 64)],
    ),
    "neighbours": (
        18 + 6 * 6,
        """own, others = Split<axis=1>(x, {[18, 36]}) each = Reshape(others, {[6, 6]})
        a = Gemm<transB=1>(each, w0, b0) b = Relu(a) c = Gemm<transB=1>(b, w1, b1) d = Relu(c)
        m = ReduceMean<axes=[0]>(d) j = Concat<axis=1>(own, m)
        e = Gemm<transB=1>(j, w2, b2) f = Relu(e) y = Gemm<transB=1>(f, w3, b3)""",
        [(32, 6), (32, 32), (64, 18 + 32), (4, 64)],
    ),
    "depth": (
        12 + 16 * 16,
        """state, pixels = Split<axis=1>(x, {[12, 256]}) image = Reshape(pixels, {[1, 1, 16, 16]})
        a = Conv<pads=[1, 1, 1, 1]>(image, w0, b0) b = Relu(a)
        p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b) c = Conv<strides=[2, 2]>(p, w1, b1) d = Relu(c)
        e = Flatten(d) j = Concat<axis=1>(state, e)
        f = Gemm<transB=1>(j, w2, b2) g = Relu(f) y = Gemm<transB=1>(g, w3, b3)""",
        [(8, 1, 3, 3), (16, 8, 3, 3), (32, 12 + 144), (4, 32)],
    ),
}


def model(name: str) -> onnx.ModelProto:
    """Braces in the nodes hold a constant list of integers."""
    (inputs, nodes, shapes), rng, constants = GRAPHS[name], np.random.default_rng(0), {}
    for index, shape in enumerate(shapes):
        constants[f"w{index}"] = np.float32(rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])))
        constants[f"b{index}"] = np.float32(rng.normal(size=shape[0]) / 5)
    for index, numbers in enumerate(re.findall(r"\{(.*?)\}", nodes)):
        constants[f"n{index}"], nodes = (
            np.array(json.loads(numbers)),
            nodes.replace(f"{{{numbers}}}", f"n{index}"),
        )
    signature = f"model (float[1, {inputs}] x) => (float[1, 4] y)"
    result = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {signature} {{{nodes}}}')
    result.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in constants.items())
    return result


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("policies", nargs="*", default=GRAPHS)
    parser.add_argument("--target", choices=CORES, default="cortex-m4f")
    given = parser.parse_args()
    target = TARGETS[given.target]
    print("| policy | multiply-adds | emx-onnx-cgen | `float32` | `int16` | RAM, bytes | stack, bytes |")
    print("| --- |", *["---: |"] * 6)
    for name in given.policies:
        with TemporaryDirectory() as folder:
            sources = emx_sources(model(name), [], Path(folder))
            policy = codegen.load(Path(folder) / "model.onnx", normalizer="none")
            observations = policy.example.observations[:2, :1]
            policy = replace(policy, example=Example(observations, policy.run(observations)))
            peer = fastest(sources, policy, target, Path(folder))
        figures = [ours(policy, target, precision) for precision in ("float32", "int16")]
        work = sum(agents * leaf.multiply_adds for leaf, agents in policy.network.leaves())
        cycles = " | ".join(f"{own.core:,} ({peer.core / own.core:.2f}x)" for own in figures)
        memory = f"{figures[0].ram:,} | {max(own.stack for own in figures)}"
        print(f"| {name} | {work:,} | {peer.core:,} | {cycles} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
