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


@pytest.fixture(scope="session", autouse=True)
def savings():
    from codegen.flight import preflight
    from tests.support.savings import hasten_rotorpy, remembering

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(preflight, "_fly", remembering(preflight._fly))
        if multirotor := sys.modules.get("rotorpy.vehicles.multirotor"):
            hasten_rotorpy(multirotor, patch)
        yield
