import pytest

from tests.fairness.market import plant


@pytest.fixture(scope="session")
def market():
    return plant()
