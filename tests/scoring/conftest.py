import pytest

from tests.scoring.planted import model_of, shop_events


@pytest.fixture(scope="session")
def model():
    return model_of(shop_events())
