import numpyro  # noqa: F401 (ArviZ 1.3 leaves it half imported unless it comes first)
import pytest
from hypothesis import HealthCheck, settings

import probreg as pr

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def kids():
    return pr.datasets.load("kidiq")


@pytest.fixture
def cars():
    return pr.datasets.load("mtcars")


@pytest.fixture
def diabetes():
    return pr.datasets.load("diabetes")
