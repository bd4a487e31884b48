import pytest

from benchmarks.policy import trial
from benchmarks.synthetic import generate
from multifr.recipe import Recipe


@pytest.fixture(scope="session")
def shop():
    """Synthetic: 600 users and 400 items, with a `category` and a `seller`."""
    return trial(generate(600, 400, 20_000, clusters=8), Recipe(wrmf={"factors": 32}), left_out=0)
