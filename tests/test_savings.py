"""The tests' shortcut through RotorPy gives what RotorPy gives."""

from importlib.util import module_from_spec

import numpy as np
from rotorpy.vehicles import multirotor
from rotorpy.vehicles.hummingbird_params import quad_params


def test_rotorpy_gives_its_own_derivatives():
    untouched = module_from_spec(multirotor.__spec__)
    multirotor.__spec__.loader.exec_module(untouched)
    assert untouched.Rotation is not multirotor.Rotation
    ours, theirs = (module.Multirotor(quad_params | {"k_flap": 1e-5}) for module in (multirotor, untouched))
    for state in np.random.default_rng(0).normal(size=(20, 20)):
        state[16:] = 500 + 50 * state[16:]
        arguments = 0, state, np.full(4, 500)
        assert np.allclose(ours._s_dot_fn(*arguments), theirs._s_dot_fn(*arguments), 1e-12, 1e-12)
