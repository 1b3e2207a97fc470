"""Savings on work that hundreds of tests repeat. None changes a result."""

import pickle
from dataclasses import astuple
from types import SimpleNamespace

import numpy as np

_HAT = np.cross(np.eye(3)[:, None], np.eye(3)).transpose(2, 1, 0)  # (a x b)[i] = [i, j, k] b[j] a[k]


def remembering(fly):
    """The flight before export is seeded, and most exports of firmware fly the same few policies."""
    trials = {}

    def remembered(interface, policy, program):
        if program and program.weight_bits < 32:
            return fly(interface, policy, program)
        meaning = interface.inputs, interface.action, interface.hz, interface.error_limits
        key = pickle.dumps((repr(meaning), astuple(interface.airframe), policy.network))
        if key not in trials:
            trials[key] = fly(interface, policy, program)
        return trials[key]._replace(interface=interface)

    return remembered


def hasten_rotorpy(multirotor, patch):
    """Half of RotorPy's time goes to building two kinds of 3 by 3 matrix. Its equations stay its own."""
    patch.setattr(multirotor.Multirotor, "hat_map", staticmethod(lambda vectors: _HAT @ vectors.T))
    patch.setattr(multirotor, "Rotation", SimpleNamespace(from_quat=_rotation))


def _rotation(quaternion):
    x, y, z, w = quaternion.tolist()
    rows = [
        [w * w + x * x - y * y - z * z, 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), w * w - x * x + y * y - z * z, 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), w * w - x * x - y * y + z * z],
    ]
    return SimpleNamespace(as_matrix=lambda: np.array(rows) / (quaternion @ quaternion))
