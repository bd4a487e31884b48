"""What every signal keeps to. A new entry in `SIGNALS` is tested here at once."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from multifr.data.arrays import NO_ITEMS
from multifr.data.events import Events
from multifr.data.flat import ENTRY, flatten, restore
from multifr.models.runtime import TorchRuntime
from multifr.models.sequence.network import Shape, Weights
from multifr.scoring.blend import prior_blend
from multifr.scoring.history import History
from multifr.scoring.model import ScoringModel
from multifr.scoring.scorer import Scorer
from multifr.scoring.signals import SIGNALS, NextItem
from tests.scoring.planted import N_ITEMS, N_USERS, catalogue, features, following

pytestmark = pytest.mark.parametrize("kind", sorted(SIGNALS))


@pytest.fixture(scope="module")
def model(model):
    """With a sequence model too, for which its random start will do."""
    start = Weights.initial(N_ITEMS, Shape(8, 1, 2, 10), TorchRuntime.create("cpu")).export(10)
    signals = {**model.signals, NextItem.kind: NextItem.of(start, np.ones(N_ITEMS))}
    return replace(model, signals=signals, discovery=prior_blend(signals), everything=prior_blend(signals))


def scores_of(signal, histories, candidates, weights):
    scores = np.zeros((len(histories), len(candidates.keys)), np.float32)
    signal.add_scores(histories, candidates, weights.astype(np.float32), scores)
    return scores


def stocked(scorer, n_items=N_ITEMS):
    return scorer.stock(catalogue(n_items), np.ones(n_items, bool))


def test_it_scores_the_same_from_its_mapped_files(model, kind, tmp_path):
    for name, array in flatten(model.signals[kind]).items():
        np.save(tmp_path / name, array, allow_pickle=False)
    loaded = restore(SIGNALS[kind], {path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()})
    scorer, weights = Scorer(model), np.eye(len(loaded.prior))
    histories = [scorer.histories.of(5)] * len(weights)
    assert (scores_of(loaded, histories, stocked(scorer).whole, weights) == features(scorer, kind, 5)).all()


def test_scores_are_added_are_linear_and_ignore_the_other_queries_and_candidates(model, kind):
    scorer, rng = Scorer(model), np.random.default_rng(0)
    signal, users, keys = scorer.signals[kind], range(6), rng.permutation(N_ITEMS)[:40].astype(np.int32)
    weights = rng.normal(size=(len(users), len(signal.prior))).astype(np.float32)
    scores = np.ones((len(users), len(keys)), np.float32)
    with stocked(scorer).among(keys) as candidates:
        signal.add_scores([scorer.histories.of(user) for user in users], candidates, weights, scores)
    expected = [1 + weights[user] @ features(scorer, kind, user)[:, keys] for user in users]
    assert scores == pytest.approx(np.array(expected), abs=1e-3)


def test_it_tells_items_apart(model, kind):
    assert np.ptp(features(Scorer(model), kind, 7), axis=1).max() > 0


def test_it_copes_with_no_history_and_with_users_and_items_that_it_never_saw(model, kind):
    newer = N_ITEMS + 50
    scorer = following(model, Events.of([N_USERS + 9, N_USERS + 9, 3], [newer - 1, 2, newer + 1000], model.newest + 1))
    signal, pool = scorer.signals[kind], stocked(scorer, newer)
    for history in (History.of_guest(NO_ITEMS, 0.0), *map(scorer.histories.of, (N_USERS + 9, 3, 10**7))):
        assert np.isfinite(scores_of(signal, [history], pool.whole, np.ones((1, len(signal.prior))))).all()
        assert signal.propose(history, pool, 10).dtype.kind == "i"
        items = np.array([2, 40, 7, newer - 1])
        for item, reason in zip(items, signal.reasons(history, items, pool, scorer.now), strict=True):
            assert [reason] == signal.reasons(history, np.array([item]), pool, scorer.now)
            assert reason.words and ("{}" in reason.words) == (reason.item is not None)


def test_live_events_leave_the_version_alone(model, kind):
    before = {name: array.copy() for name, array in flatten(model.signals[kind]).items()}
    following(model, Events.of(np.arange(50) % 7, np.arange(50), model.newest + np.arange(50)))
    assert all((array == before[name]).all() for name, array in flatten(model.signals[kind]).items())


@pytest.fixture(scope="module")
def loaded_modules():
    code = "import sys, multifr.scoring.signals; print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_it_loads_without_torch(kind, loaded_modules):
    assert SIGNALS[kind].__module__ in loaded_modules and "torch" not in loaded_modules


def test_a_version_keeps_it_even_if_it_has_no_arrays(model, kind):
    stored = flatten(model)
    assert kind in restore(ScoringModel, stored, kinds=SIGNALS).signals
    assert f"signals-{kind}{ENTRY}" in stored
