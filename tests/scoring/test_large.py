"""Catalogues that are too large to score whole."""

import numpy as np
import pytest

from benchmarks.synthetic import generate, with_times
from multifr.data.events import Events
from multifr.scoring import scorer as scoring
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals.blocks import BLOCK, Blocks
from multifr.scoring.signals.index import _HEAD_CHOICES, BlockIndex, StockedBlocks
from tests.scoring.planted import catalogue, following, model_of

pytestmark = pytest.mark.slow

SHAPE = 6000, 30_000


@pytest.fixture(scope="module")
def large():
    return model_of(with_times(generate(*SHAPE, 200_000, clusters=5), repeats=0.1), SHAPE)


def score(scorer, queries, n_items=SHAPE[1]):
    pool = scorer.stock(catalogue(n_items), np.ones(n_items, bool))
    return [scorer.score(query, pool) for query in queries]


def best(scored, k=20):
    places = np.argsort(-scored.chances)[:k]
    return scored.keys[places], scored.chances[places]


@pytest.mark.parametrize("every", [None, 2, 40], ids=["open", "a wide filter", "a narrow filter"])
def test_proposals_hold_the_best_items_at_their_true_chances(large, every, monkeypatch):
    scorer, allowed = Scorer(large), every and np.arange(SHAPE[1]) % every == 0
    queries = [Query(scorer.histories.of(user), allowed=allowed) for user in range(-1, 40)]
    proposed = score(scorer, queries)
    assert large.factors.index is not None and max(len(each.keys) for each in proposed) < SHAPE[1] / 10
    monkeypatch.setattr(scoring, "FEW_ITEMS", 10**9)
    pairs = [(best(ours), best(exact)) for ours, exact in zip(proposed, score(scorer, queries), strict=True)]
    assert np.mean([np.isin(ours[0], exact[0]) for ours, exact in pairs]) > 0.95
    assert np.median([ours[1][0] / exact[1][0] for ours, exact in pairs]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(8))
def test_there_are_always_k_candidates_where_k_are_eligible(large, seed):
    rng, scorer = np.random.default_rng(seed), Scorer(large)
    allowed = rng.random(SHAPE[1]) < rng.choice([0.0002, 0.03, 0.5, 1])
    query = Query(scorer.histories.of(seed), int(rng.choice([1, 20, 500])), allowed=None if allowed.all() else allowed)
    query.excluded = best(score(scorer, [query])[0], 1000)[0][: rng.choice([0, 1000])]
    (scored,) = score(scorer, [query])
    eligible = np.setdiff1d(np.flatnonzero(allowed), np.append(query.excluded, query.history.chosen))
    found = scored.keys[scored.chances >= 0]
    assert len(np.unique(scored.keys)) == len(scored.keys)
    assert np.isin(found, eligible).all() and len(found) >= min(query.k, len(eligible))


def test_a_new_item_that_trends_is_found(large):
    new = SHAPE[1]
    scorer = following(large, Events.of(np.arange(3000), np.full(3000, new), large.newest + np.arange(3000)))
    assert new in best(score(scorer, [Query(scorer.histories.of(-1))], new + 1)[0])[0]


def test_the_index_holds_every_item_once(large):
    index, keys = large.factors.index, large.factors.index.blocks.keys
    assert sorted([*index.head, *keys[keys >= 0]]) == np.flatnonzero(large.factors.positives).tolist()


def test_the_head_grows_where_length_and_not_direction_makes_the_best_items():
    rng = np.random.default_rng(0)
    factors = (rng.standard_normal((60_000, 32)) * rng.lognormal(0, 0.6, (60_000, 1))).astype(np.float32)
    users = rng.standard_normal((300, 32), np.float32)
    index = BlockIndex.build(factors, np.arange(len(factors)), users[:200], rng)
    assert len(index.head) > min(_HEAD_CHOICES)
    assert index.probes <= 32
    found, wanted = [], []
    for user in users[200:]:
        read = index.blocks.keys[np.argsort(-user @ index.centres)[: index.probes]]
        found.append(np.sort(factors[np.append(index.head, read[read >= 0])] @ user)[-20:])
        wanted.append(np.sort(factors @ user)[-20:])
    assert np.mean(found) >= 0.995 * np.mean(wanted)


@pytest.mark.parametrize("stocked", [1, 0.5, 0.01, 0])
def test_passing_over_short_centres_loses_no_promising_block(stocked):
    rng, n_blocks = np.random.default_rng(0), 9000
    centres = np.float32(rng.standard_normal((16, n_blocks)) * rng.lognormal(0, 0.3, n_blocks))
    keys = np.arange(n_blocks * BLOCK)
    index = BlockIndex(keys[:0], Blocks.of(keys, np.zeros((len(keys), 1), np.float32)), centres, 200)
    held = rng.random(n_blocks) < stocked
    blocks = StockedBlocks(index, held.repeat(BLOCK))
    for vector in rng.standard_normal((10, 16), np.float32):
        expected = np.flatnonzero(held)[np.argsort(-vector @ centres[:, held])[:200]]
        assert sorted(blocks.promising(vector, 0, by_angle=False)) == sorted(expected)
