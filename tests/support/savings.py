"""Savings on work that hundreds of tests repeat. None changes a result."""

import pickle
from collections import OrderedDict
from dataclasses import fields, is_dataclass
from hashlib import sha256
from io import BytesIO
from types import SimpleNamespace

import numpy as np

from codegen import lowering
from codegen.lowering.program import Program
from codegen.persist_code import c
from codegen.toolchain.runner import Build

KEPT = 400  # results; those that were used longest ago go first
_RESULTS = OrderedDict()
_HAT = np.cross(np.eye(3)[:, None], np.eye(3)).T.reshape(9, 3)  # (a x b)[i] = [3 i + j, k] b[j] a[k]


class _Fingerprint(pickle.Pickler):
    """Takes a dataclass by its fields, without what it has cached, and a program by its identity."""

    def reducer_override(self, value):
        if isinstance(value, Program):
            return int, (id(value),)
        if is_dataclass(value) and not isinstance(value, type):
            return tuple, ([type(value), *(getattr(value, field.name) for field in fields(value))],)
        return NotImplemented


def remembered(given, compute):
    """`given` must hold all that the result depends on. A failure is not remembered."""
    _Fingerprint(pickled := BytesIO()).dump(given)
    key = compute.__code__, sha256(pickled.getbuffer()).digest()
    if not KEPT:
        return compute()
    # Keeping `given` keeps another program from taking its identity.
    result, _ = _RESULTS[key] = _RESULTS.pop(key, None) or (compute(), given)
    if len(_RESULTS) > KEPT:
        _RESULTS.popitem(last=False)
    return result


def share_results():
    """Most tests lower, render, compile and fly the same few policies. Call this before they import those."""
    real_lower, real_files, real_link = lowering.lower, c.c_files, Build.link

    def lower(policy, target, precision, tolerance=None):
        numbers = policy.actor, policy.before, policy.after, policy.example, policy.observations
        given = numbers, target, str(precision), tolerance
        return remembered(given, lambda: real_lower(policy, target, precision, tolerance))

    def c_files(*given, **options):
        return dict(remembered((given, options), lambda: real_files(*given, **options)))

    def link(build, main, output, *flags):
        sources = {path.name: path.read_bytes() for path in sorted(build.folder.iterdir())}
        given, program = (sources, main, flags, build.compiler, build.flags), build.folder / output
        program.write_bytes(remembered(given, lambda: real_link(build, main, output, *flags).read_bytes()))
        program.chmod(0o700)
        return program

    lowering.lower, c.c_files, Build.link = lower, c_files, link

    from codegen.flight import preflight

    real_fly = preflight._fly

    def fly(interface, policy, program):
        meaning = repr((interface.inputs, interface.action, interface.hz, interface.error_limits))
        given = meaning, interface.airframe, policy.network, program and program.weight_bits < 32 and program
        return remembered(given, lambda: real_fly(interface, policy, program))._replace(interface=interface)

    preflight._fly = fly


def hasten_rotorpy(multirotor, patch):
    """Half of RotorPy's time goes to building two kinds of 3 by 3 matrix. Its equations stay its own."""
    patch.setattr(multirotor.Multirotor, "hat_map", staticmethod(_hat))
    patch.setattr(multirotor, "Rotation", SimpleNamespace(from_quat=_rotation))


def _hat(vectors):
    return _HAT.dot(vectors.T).reshape((3, 3, *vectors.shape[:-1]))


def _rotation(quaternion):
    x, y, z, w = quaternion.tolist()
    rows = [
        [w * w + x * x - y * y - z * z, 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), w * w - x * x + y * y - z * z, 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), w * w - x * x - y * y + z * z],
    ]
    return SimpleNamespace(as_matrix=lambda: np.array(rows) / (quaternion @ quaternion))
