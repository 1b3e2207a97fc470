"""Rounds narrow weights such that their errors cancel on sample inputs.

A layer's inputs are correlated, so the columns that are not yet rounded can make up for much of the error
of those that are (Frantar and others, GPTQ).
"""

from dataclasses import replace

import numpy as np

from codegen.lowering.fixed_ops import Block, FixedDense, GruSums
from codegen.lowering.interpreter import interpret
from codegen.lowering.ops import Array
from codegen.lowering.products import Product
from codegen.lowering.program import Call, Program, calls_in
from codegen.model.arrays import Floats

_DAMPING = 0.03  # the weight of inputs that are unlike the sample
_WIDEST = 1024  # the time grows with the cube of the inputs


def with_errors_cancelled(program: Program, samples: list[Floats]) -> Program:
    layers = {
        str(call.constant): op
        for call in calls_in(program.body)
        for op in call.op.parts
        if isinstance(op, FixedDense | GruSums) and op.product.is_narrow and _widest(op) <= _WIDEST
    }
    moments = {name: np.zeros((op.inputs, op.inputs)) for name, op in layers.items()}
    of_memory = {name: np.zeros((op.size, op.size)) for name, op in layers.items() if isinstance(op, GruSums)}

    def watch(call: Call, value: Block, memory: Array | None) -> None:
        if call.constant in layers:
            x = layers[call.constant].unpacked(value) * 2.0**value.shift
            moments[call.constant] += x.T @ x
            if memory is not None:
                of_memory[call.constant] += memory.T @ memory.astype(np.float64)

    for sample in samples:
        interpret(program, sample, watch)
    constants = dict(program.constants)
    for name, op in layers.items():
        if isinstance(op, FixedDense):
            op = replace(op, weights=cancelling(op.exact_weights, moments[name], op.product))
        else:
            op = replace(op, weights_input=cancelling(op.exact_input, moments[name], op.product))
            op = replace(op, weights_hidden=cancelling(op.exact_hidden, of_memory[name], op.product))
        constants[name] = constants[name]._replace(values=op.constants)
    return replace(program, constants=constants)


def _widest(op: FixedDense | GruSums) -> int:
    return op.inputs if isinstance(op, FixedDense) else max(op.inputs, op.size)


def cancelling(exact: Floats, moments: Floats, product: Product) -> Array:
    """No row errs by more than half a unit on average, which is all that a sum leaves room for."""
    if not 0 < np.trace(moments) < np.inf:
        return product.rounded(exact)
    damped = moments + _DAMPING * np.trace(moments) / len(moments) * np.eye(len(moments))
    factor = np.linalg.cholesky(np.linalg.inv(damped), upper=True)
    factor /= np.diag(factor)[:, None]
    wanted, largest = exact.T.copy(), product.largest_weight
    rounded, errors = np.zeros(wanted.shape, np.int64), np.zeros(wanted.shape)
    for column in range(len(wanted)):
        aim = (wanted[column] - factor[:column, column] @ errors[:column]).clip(-largest, largest)
        before = rounded[column - 1] if column % 2 else None
        rounded[column], read = product.rounded_column(aim, before)
        errors[column] = aim - read
    is_within = np.abs(product.as_read(rounded.T) - exact).mean(axis=1).max() <= 0.5
    return rounded.T if is_within else product.rounded(exact)
