import shutil
from contextlib import contextmanager

import h5py

from tests.support.policies import checkpoint


@contextmanager
def edited(name, path):
    """A copy of a checkpoint, open for changes."""
    shutil.copyfile(checkpoint(name), path)
    with h5py.File(path, "r+") as file:
        yield file


def put(file, path, values=None, **options):
    del file[path]
    return file.create_dataset(path, data=values, **options)
