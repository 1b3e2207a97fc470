import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    from tests.support.savings import share_results

    share_results()


@pytest.fixture(scope="session", autouse=True)
def savings():
    from tests.support.savings import hasten_rotorpy

    gc.set_threshold(100_000)  # a search for garbage crosses all the libraries that the tests import
    with pytest.MonkeyPatch.context() as patch:
        if multirotor := sys.modules.get("rotorpy.vehicles.multirotor"):
            hasten_rotorpy(multirotor, patch)
        yield


@pytest.fixture
def afresh(monkeypatch):
    """Shares no results, for a test that changes the product, or that has it do the same thing twice."""
    monkeypatch.setattr("tests.support.savings.KEPT", 0)


@pytest.fixture
def brief_trials(monkeypatch):
    """For tests of `evaluate` that read neither its margins nor its trials, which are most of its time."""
    from codegen.evaluation import margins

    monkeypatch.setattr(margins, "COUNT", margins.COUNT // margins.FLIGHTS)
    monkeypatch.setattr(margins, "FLIGHTS", 1)
    monkeypatch.setattr("codegen.evaluation.trials.SECONDS", 1.1)
