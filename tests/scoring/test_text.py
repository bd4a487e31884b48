"""The text signal on a synthetic shop whose users keep to a brand, and pay no heed to colours."""

from dataclasses import replace

import numpy as np
import pytest

from multifr.data.catalogue import Catalogue
from multifr.data.contents import Contents
from multifr.data.events import Events
from multifr.data.groups import Grouping
from multifr.scoring.history import History
from multifr.scoring.model import arrange
from multifr.scoring.pool import Pool
from multifr.scoring.signals import Text
from multifr.scoring.signals.base import Past
from multifr.scoring.signals.terms import Postings

BRANDS = ["acme", "bolt", "cairn", "dune", "elm", "fjord"]
COLOURS = ["red", "green", "blue", "grey", "pink", "gold"]
OLD, USERS = 72, 240
TITLES = [f"no{key} {BRANDS[key % 6]} x{key} {COLOURS[key // 6 % 6]}" for key in range(OLD)]


def catalogue(titles, descriptions=None, vectors=(), groups=None):
    contents = Contents.of(titles, descriptions, vectors)
    return Catalogue(np.ones(len(titles), bool), groups or {}, contents=contents)


def fit(items):
    rng = np.random.default_rng(0)
    chosen = [6 * rng.choice(OLD // 6, 4, replace=False) + user % 6 for user in range(USERS)]
    return Text.fit(Past(arrange(Events.of(np.arange(USERS).repeat(4), np.concatenate(chosen)), USERS)[0], items))


def pool_of(text, items):
    return Pool(items, items.available, {text.kind: text.prepare(items, None)})


def scores(text, items, *liked, weights=(1, 0)):
    pool, found = pool_of(text, items), np.zeros((2, len(items.available)), np.float32)
    with pool.among(pool.keys) as candidates:
        text.describe(History.of_guest(np.array(liked), 0.0), candidates, list(map(bool, weights)), found)
    return weights @ found


@pytest.fixture(scope="module")
def text():
    return fit(catalogue(TITLES))


def test_behaviour_teaches_which_words_matter(text):
    brand, colour, neither = scores(text, catalogue([*TITLES, "a acme", "a red", "a bolt"]), 0)[OLD:]
    assert brand > colour + 1 and colour > neither


def test_the_first_feature_is_the_cold_items_and_the_second_the_others(text):
    items = catalogue([*TITLES, "a acme", None])
    assert np.flatnonzero(scores(text, items, 0)).tolist() == [OLD]
    proven = scores(text, items, 0, weights=(0, 1))
    assert not proven[OLD:].any() and set(np.argsort(-proven)[:12]) == set(range(0, OLD, 6))


def test_text_does_not_lift_the_average_item(text):
    lifts = scores(replace(text, strengths=np.float32([1, 0])), catalogue(TITLES), 0, 7, weights=(1, 1))
    assert np.exp(lifts).mean() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("field", ["title", "description", "label", "vector"])
def test_each_field_works_although_training_saw_none(field):
    untaught, size = fit(catalogue([None] * OLD)), OLD + 6
    names, blank = [BRANDS[key % 6] for key in range(size)], [None] * size
    items = {
        "title": catalogue(names),
        "description": catalogue(blank, [f"Made by {name}." for name in names]),
        "label": catalogue(
            blank, groups={"brand": Grouping.from_pairs(BRANDS, np.arange(size), np.arange(size) % 6, size)}
        ),
        "vector": catalogue(blank, vectors=list(np.eye(6)[np.arange(size) % 6] + 5)),
    }[field]
    assert [scores(untaught, items, brand)[OLD:].argmax() for brand in range(6)] == list(range(6))


def test_vectors_count_as_far_as_they_predict_choices():
    noise = np.random.default_rng(0).normal(size=(OLD, 6))
    telling = fit(catalogue([None] * OLD, vectors=list(np.eye(6)[np.arange(OLD) % 6] + noise / 10)))
    assert telling.strengths[1] > 1 and fit(catalogue(TITLES, vectors=list(noise))).strengths[1] < 0.2


def test_the_cosines_are_those_of_dense_vectors(text):
    items = catalogue([*TITLES, "red acme thing", "thing"])
    likeness, keys = text.prepare(items, None), np.arange(OLD + 2, dtype=np.int32)
    postings = Postings.of(items)
    has = postings.items.toarray().T
    counts = has.sum(axis=0)
    dense = has * np.cbrt(text.loyalties.of(postings.terms)) / np.sqrt(np.where(counts > 1, counts - 1, 4))
    dense /= np.linalg.norm(dense, axis=1, keepdims=True)
    for item in (0, 5, OLD):
        others = keys != item
        assert likeness.cosines(item, keys)[others] == pytest.approx((dense @ dense[item])[others], abs=1e-5)


def test_a_reason_names_the_most_alike_item_of_the_history(text):
    pool = pool_of(text, catalogue([*TITLES, "a cairn"]))
    assert text.reasons(History.of_guest(np.array([0, 2, 3]), 0.0), np.array([OLD]), pool, 0.0)[0].item == 2


def test_new_items_are_proposed(text):
    pool = pool_of(text, catalogue([*TITLES, "a cairn", "a dune"]))
    proposed = text.propose(History.of_guest(np.array([2]), 0.0), pool, 8)
    assert OLD in proposed and OLD + 1 not in proposed and len(proposed) <= 10


def test_a_change_of_stock_costs_nothing(text):
    items = catalogue(TITLES)
    before = text.prepare(items, None)
    assert text.prepare(replace(items, available=~items.available), before) is before
    assert text.prepare(catalogue(TITLES[::-1]), before) is not before
