"""Small ONNX graphs, written in ONNX's text form, and ONNX Runtime to run them."""

import numpy as np
import onnx
import onnxruntime

import codegen


def write_graph(path, signature, body, opset=17, **constants):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}]> policy {signature} {{{body}}}'
    )
    for name, values in constants.items():
        array = np.asarray(values)
        stored = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(stored, name))
    onnx.save(model, path)
    return path


def runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def load_raw(path, **options):
    return codegen.load(path, normalizer="none", **options)
