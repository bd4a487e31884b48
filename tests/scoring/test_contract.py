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


def described(signal, history, pool, keys=None, used=None):
    keys, used = pool.keys if keys is None else keys, used or [True] * len(signal.prior)
    found = np.zeros((len(used), len(keys)), np.float32)
    with pool.among(keys) as candidates:
        signal.describe(history, candidates, used, found)
    return found


def stocked(scorer, n_items=N_ITEMS):
    return scorer.stock(catalogue(n_items), np.ones(n_items, bool))


def test_it_scores_the_same_from_its_mapped_files(model, kind, tmp_path):
    for name, array in flatten(model.signals[kind]).items():
        np.save(tmp_path / name, array, allow_pickle=False)
    loaded = restore(SIGNALS[kind], {path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()})
    scorer = Scorer(model)
    assert (described(loaded, scorer.histories.of(5), stocked(scorer)) == features(scorer, kind, 5)).all()


def test_a_feature_ignores_the_other_candidates_the_unused_features_and_earlier_queries(model, kind):
    scorer, rng = Scorer(model), np.random.default_rng(0)
    signal, pool = scorer.signals[kind], stocked(scorer)
    for user in range(6):
        keys, used = rng.permutation(N_ITEMS)[:40], rng.random(len(signal.prior)) < 0.6
        signal.propose(history := scorer.histories.of(user), pool, 10)
        assert (pool.scratch == -1).all()
        found = described(signal, history, pool, keys, used.tolist())
        assert found[used] == pytest.approx(features(Scorer(model), kind, user)[used][:, keys], abs=1e-4)


def test_it_tells_items_apart(model, kind):
    assert np.ptp(features(Scorer(model), kind, 7), axis=1).max() > 0


def test_it_copes_with_no_history_and_with_users_and_items_that_it_never_saw(model, kind):
    newer = N_ITEMS + 50
    scorer = following(model, Events.of([N_USERS + 9, N_USERS + 9, 3], [newer - 1, 2, newer + 1000], model.newest + 1))
    signal, pool = scorer.signals[kind], stocked(scorer, newer)
    for history in (History.of_guest(NO_ITEMS, 0.0), *map(scorer.histories.of, (N_USERS + 9, 3, 10**7))):
        assert np.isfinite(described(signal, history, pool)).all()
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
