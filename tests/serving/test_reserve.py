"""`max_per` in a catalogue of which the scorer only proposes a part."""

import numpy as np
import pytest

from multifr.data.groups import Grouping
from multifr.fairness.lists import ListQuery, MaxPer
from multifr.scoring.scorer import FEW_ITEMS
from tests.serving.fitting import ranker_of, with_copies

N_COPIES = 25_000


@pytest.fixture(scope="module")
def ranker(shop):
    """The copies are new, so nothing proposes most of them."""
    ranker = ranker_of(shop, with_copies(ranker_of(shop).pool.catalogue, np.zeros(N_COPIES, int)))
    assert len(ranker.pool.keys) > FEW_ITEMS
    return ranker


@pytest.mark.parametrize("fair", [False, True])
@pytest.mark.parametrize(("rare", "k", "filtered"), [(5, 20, False), (60, 20, False), (60, 20, True), (900, 500, True)])
def test_a_list_is_as_long_as_the_limits_allow(ranker, fair, rare, k, filtered):
    n_items, rng = len(ranker.pool.mask), np.random.default_rng(0)
    authors, allowed = np.zeros(n_items, int), np.arange(n_items) % 3 > 0 if filtered else None
    authors[n_items - 1 - rng.choice(N_COPIES, rare, replace=False)] = 1 + np.arange(rare)
    max_per = MaxPer.of([(Grouping.from_codes(list(map(str, range(rare + 1))), authors), 2)])
    excluded = np.flatnonzero(authors == 1).astype(np.int32)
    room = 2 + np.count_nonzero((authors > 1) & (allowed if filtered else True))
    history = ranker.scorer.histories.of(3)
    query = ListQuery(history, k, excluded=excluded, allowed=allowed, fair=fair, narrowed=True, max_per=max_per)
    for items in (ranker.rank([query])[0].items, ranker.similar(5, k, excluded, allowed, max_per)[0]):
        assert len(set(items.tolist())) == min(k, room) and np.bincount(authors[items]).max() <= 2
        assert 1 not in authors[items] and (not filtered or allowed[items].all())


def test_two_limits_hold_together(ranker):
    keys = np.arange(len(ranker.pool.mask))
    brands, colours = np.maximum(30 - keys[::-1], 0), keys % 7
    limits = [(Grouping.from_codes(list(map(str, range(31))), codes), n) for codes, n in ((colours, 2), (brands, 1))]
    query = ListQuery(ranker.scorer.histories.of(3), 20, narrowed=True, max_per=MaxPer.of(limits))
    items = ranker.rank([query])[0].items
    assert np.bincount(colours[items]).tolist() == [2] * 7 and np.bincount(brands[items]).max() == 1


@pytest.mark.parametrize(("n_colours", "n_brands"), [(10, 25), (7, 400), (21, 21), (12, 9)])
def test_a_fair_list_under_two_limits_is_short_only_where_no_other_item_fits(ranker, n_colours, n_brands):
    rng, n_items = np.random.default_rng(0), len(ranker.pool.mask)
    codes = [np.minimum(rng.zipf(1.6, n_items), n) - 1 for n in (n_colours, n_brands)]
    limits = [(Grouping.from_codes(list(map(str, range(400))), each), n) for each, n in zip(codes, (2, 1), strict=True)]
    max_per = MaxPer.of(limits)
    for user in range(30):
        history = ranker.scorer.histories.of(user)
        items = ranker.rank([ListQuery(history, 20, user=user, narrowed=True, max_per=max_per)])[0].items
        colours, brands = (np.bincount(each[items], minlength=400) for each in codes)
        fits = (colours[codes[0]] < 2) & (brands[codes[1]] < 1)
        fits[history.done] = False
        assert colours.max() <= 2 and brands.max() == 1 and (len(items) == 20 or not fits.any())
