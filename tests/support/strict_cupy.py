"""A stand-in for CuPy that computes with NumPy, and is as strict as CuPy about the two kinds of array.

It refuses to mix them or to convert silently, and counts each copy to the host.
"""

from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

downloads = []


def unwrapped(value):
    if isinstance(value, list | tuple):
        return type(value)(map(unwrapped, value))
    if isinstance(value, np.ndarray):
        raise TypeError("a host array met a device array")
    return value.data if isinstance(value, DeviceArray) else value


def wrapped(value):
    if isinstance(value, tuple):
        return tuple(map(wrapped, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function):
    def call(*arguments, **options):
        return wrapped(function(*unwrapped(arguments), **{name: unwrapped(v) for name, v in options.items()}))

    return call


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, data):
        self.data = data

    def __array__(self, *arguments, **options):
        raise TypeError("implicit conversion to a host array")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        assert "where" not in options
        return on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        return on_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "T"):
            return wrapped(getattr(self.data, name))
        if name in "all any astype copy dot fill max mean ravel reshape sum swapaxes take var view".split():  # noqa: SIM905
            return on_device(getattr(self.data, name))
        raise AttributeError(name)

    def __getitem__(self, index):
        return wrapped(self.data[unwrapped(index)])

    def __setitem__(self, index, value):
        self.data[unwrapped(index)] = unwrapped(value)

    def __len__(self):
        return len(self.data)

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.get())

    def get(self):
        downloads.append(self.shape)
        return self.data.copy()


def default_rng(seed):
    rng = np.random.default_rng(seed)
    return SimpleNamespace(
        **{n: on_device(getattr(rng, n)) for n in ("integers", "random", "standard_normal")}
    )


module = SimpleNamespace(
    __spec__=ModuleSpec("cupy", None),
    array=lambda *arguments, **options: DeviceArray(np.array(*arguments, **options)),
    zeros=on_device(np.zeros),
    full=on_device(np.full),
    random=SimpleNamespace(default_rng=default_rng),
)
