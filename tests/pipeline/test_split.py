from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from multifr.data.arrays import indicator
from multifr.data.dataset import Dataset
from multifr.data.groups import POOLED, Grouping
from multifr.errors import InvalidInput
from multifr.trainer.pipeline import backbone, holdout
from tests.models.planted import small_data, small_problem


@given(st.integers(0, 10_000), st.integers(4, 300))
def test_held_out_positives_are_available_unseen_and_leave_every_user_one(seed, n):
    rng = np.random.default_rng(seed)
    users, items = rng.integers(12, size=n), rng.integers(30, size=n)
    liked, seen = indicator(users[::2], items[::2], (12, 30)), indicator(users, items, (12, 30))
    data = Dataset(liked, seen, rng.random(30) < 0.7)
    eligible = (liked.sum(1) > 1) & (liked @ data.available > 0)
    assume(eligible.any())
    train, held_out = backbone.hold_out_pairs(data, seed)
    for part, whole in [(train.liked, liked), (train.seen, seen)]:
        assert (part + held_out != whole).nnz == 0 and part.nnz + held_out.nnz == whole.nnz
        assert part.has_sorted_indices and part.dtype == np.float32
    assert data.available[held_out.indices].all()
    assert ((held_out.sum(1) > 0) == eligible).all() and (train.liked.sum(1)[eligible] > 0).all()


def test_only_the_judged_sample_gives_up_positives(monkeypatch):
    monkeypatch.setattr(holdout, "JUDGED_MOMENTS", 25)
    assert np.count_nonzero(backbone.hold_out_pairs(small_data())[1].sum(1)) == 25


def with_attributes():
    data = small_data()
    users, items = np.arange(data.n_users), np.arange(data.n_items)
    user_groups = {
        "town": Grouping.from_codes([f"t{n}" for n in range(20)], np.where(users < 40, 2 + users % 18, users % 2)),
        "planet": Grouping.from_codes(["earth"], users * 0),
    }
    item_groups = {"provider": Grouping.from_codes([f"p{n}" for n in range(60)], items % 60)}
    return replace(data, user_groups=user_groups, item_groups=item_groups)


def test_by_default_attributes_of_2_to_50_groups_are_balanced():
    problem = small_problem(with_attributes())
    assert list(problem.producer_groups) == ["popularity"] and list(problem.consumer_groups) == ["town"]
    assert problem.consumer_groups["town"].labels == ("t0", "t1", POOLED)


def test_named_attributes_replace_the_default():
    problem = small_problem(with_attributes(), consumer_groups=[], producer_groups=["Provider", "provider"])
    assert list(problem.producer_groups) == ["provider"] and not problem.consumer_groups


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"consumer_groups": ["gender"]}, "consumer_groups: there is no attribute 'gender'.*planet, town"),
        ({"producer_groups": ["town"]}, "producer_groups: there is no attribute 'town'.*popularity, provider"),
        ({"consumer_groups": ["planet"]}, "'planet' needs two groups"),
    ],
)
def test_an_attribute_that_cannot_be_balanced_is_refused(settings, message):
    with pytest.raises(InvalidInput, match=message):
        small_problem(with_attributes(), **settings)
