from dataclasses import replace

import numpy as np
import pytest
from multifr.ranking.building import build_model
from multifr.ranking.calibration import calibrate
from multifr.ranking.preview import preview
from multifr.ranking.simulation import serve_passes

from multifr.data.arrays import NO_ITEMS, indicator
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.groups import Grouping
from multifr.errors import Conflict
from multifr.fairness.budget import BudgetCurve
from multifr.fairness.policy import Policy
from multifr.ranking.model import ServingModel

LINEAR = np.linspace(0, 0.5, 501)
CURVE = BudgetCurve(10 * LINEAR, LINEAR, LINEAR, LINEAR, LINEAR, LINEAR, top_k_ndcg=0.3, training_loss=0.0)


def test_a_stored_model_maps_its_arrays_and_serves_the_same_lists(shop, tmp_path):
    for name, array in shop.model.to_arrays().items():
        np.save(tmp_path / name, array, allow_pickle=False)
    mapped = {path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()}
    model = ServingModel.from_arrays(mapped)
    for name, array in model.to_arrays().items():
        assert array.size <= 1 or np.shares_memory(array, mapped[name]), name
    assert (replace(shop, model=model).lists(Policy())[0] == shop.lists(Policy())[0]).all()
    with pytest.raises(Conflict, match="Upgrade"):
        ServingModel.from_arrays(mapped | {"format": np.array([2])})


def test_a_model_without_some_users_holds_nothing_of_them_and_all_of_the_others(shop):
    model, sample = shop.model, shop.model.calibration.sample
    gone, other = np.append(sample.users[:2], 10**6), int(sample.users[2])
    left = ServingModel.from_arrays(model.without_users(gone).to_arrays())
    stored = b"".join(array.tobytes() for array in left.to_arrays().values())
    for row, user in enumerate(gone[:2]):
        traces = model.user_factors[user], sample.vectors[row], model.seen.of(user), sample.seen.of(row)
        assert not left.knows(user) and not any(trace.tobytes() in stored for trace in traces)
    assert (left.user_vector(other, NO_ITEMS) == model.user_vector(other, NO_ITEMS)).all()
    assert (left.seen.of(other) == model.seen.of(other)).all()
    assert (left.calibration.sample.relevant.of(0) == sample.relevant.of(2)).all()
    assert left.without_users(gone) is left


def test_only_positives_that_are_new_and_known_move_a_vector(shop):
    model, user = shop.model, int(shop.users[0])
    history, too_new = model.liked.of(user), np.array([model.n_items + 3])
    fresh = np.setdiff1d(np.flatnonzero(model.positives > 20), history)[:1]
    trained = model.user_vector(user, NO_ITEMS)
    assert (model.user_vector(user, np.append(history, too_new)) == trained).all()
    moved = model.user_vector(user, fresh)
    assert (model.user_vector(user, np.concatenate([fresh, history, fresh])) == moved).all()
    assert (model.item_factors[fresh] @ (moved - trained)).item() > 0
    for unknown in (-1, 10**6):
        assert not model.knows(unknown)
        assert model.user_vector(unknown, NO_ITEMS) is model.user_vector(unknown, too_new) is None
        assert model.user_vector(unknown, fresh).shape == trained.shape


def test_training_s_loss_comes_out_of_the_budget_but_its_gain_is_not_spent():
    assert CURVE.beta(0.05) == pytest.approx(0.5)
    assert replace(CURVE, training_loss=0.02).beta(0.05) == pytest.approx(10 * (1 - 0.95 / 0.98), rel=1e-3)
    assert replace(CURVE, training_loss=0.02).beta(0.01) == 0
    assert replace(CURVE, training_loss=-0.02).beta(0.05) == pytest.approx(0.5)


def shared_betas(means, sizes):
    codes = np.repeat(np.arange(len(sizes)), sizes)
    ndcg = np.array(means)[codes] + np.resize([-0.2, 0.2], len(codes))
    return CURVE.shared(0.05, np.arange(len(codes)), ndcg, Grouping.from_codes("ABC", codes)).group_betas


def test_the_better_served_group_bears_the_burden_down_to_a_common_level():
    assert shared_betas([0.4, 0.2, 0.9], [3000, 1000, 4]) == pytest.approx({"a": 10 * 70 / 1200, "b": 0}, abs=0.01)
    close = shared_betas([0.31, 0.3], [90_000, 90_000])
    assert 0.31 * (1 - close["a"] / 10) == pytest.approx(0.3 * (1 - close["b"] / 10), abs=0.001)


def test_a_gap_that_could_be_noise_shifts_no_burden():
    assert shared_betas([0.32, 0.3], [50, 50]) == pytest.approx({"a": 0.5, "b": 0.5})


def test_a_preview_foretells_live_traffic(shop):
    policy = Policy(targets=[{"attribute": "seller", "group": "independent", "min_share": 0.5}])
    everyone = np.ones(shop.data.n_users, bool)
    expected = preview(shop.model, shop.catalogue, policy, None, everyone)
    live, plain = shop.lists(policy, passes=4)[-1], shop.lists(policy, fair=False)[0]
    assert expected.ndcg_kept == pytest.approx(shop.ndcg(live).mean() / shop.ndcg(plain).mean(), abs=0.05)
    assert expected.gini == pytest.approx(shop.gini(live), abs=0.05)
    assert [(target.status, round(target.share, 1)) for target in expected.targets] == [("met", 0.5)]
    assert sum(group.share for group in expected.shares["category"]) == pytest.approx(1)


def test_a_preview_leaves_out_erased_users(shop):
    sampled, live = shop.model.calibration.sample.users, np.ones(shop.data.n_users, bool)
    live[sampled[100:]] = False
    assert preview(shop.model, shop.catalogue, Policy(), None, live).users == 100
    with pytest.raises(Conflict, match="erased"):
        preview(shop.model, shop.catalogue, Policy(), None, live[:0])


@pytest.mark.parametrize("scale", [0, 1])
def test_tiny_data_and_flat_scores_calibrate_and_serve(scale):
    liked, held_out = (indicator(np.arange(2), np.array(items), (2, 3)) for items in ([0, 1], [1, 2]))
    factors = [scale * np.random.default_rng(n).random((n, 4), np.float32) for n in (2, 3)]
    data = Dataset(liked, liked, np.ones(3, bool))
    model = build_model(*factors, data, calibrate(*factors, data, held_out))
    lists = serve_passes(model, Catalogue(data.available, {}), Policy(), np.arange(2), k=5)[0]
    assert [sorted(row[row >= 0]) for row in lists] == [[1, 2], [0, 2]]
    assert np.isfinite(list(model.calibration.figures(0.05).values())).all()
