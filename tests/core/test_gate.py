import pytest

from multifr.trainer.gate import clearly_worse


def metrics(ndcg, popularity, error=0.002):
    return {"ndcg": ndcg, "popularity_ndcg": popularity, "ndcg_standard_error": error}


def test_a_version_that_lost_its_lead_over_popularity_is_held_back():
    assert "1.10 times popularity's; the active version's is 2.00" in clearly_worse(
        metrics(0.33, 0.3), metrics(0.3, 0.15)
    )


@pytest.mark.parametrize(
    "new",
    [metrics(0.29, 0.15), metrics(0.1, 0.05), metrics(0.24, 0.15, error=0.03), metrics(0.1, 0)],
    ids=["slightly worse", "harder data", "within noise", "nothing to compare with"],
)
def test_others_pass(new):
    assert clearly_worse(new, metrics(0.3, 0.15)) is None
