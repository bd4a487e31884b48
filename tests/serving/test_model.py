from dataclasses import replace

import numpy as np
import pytest

from multifr.errors import Conflict
from multifr.fairness.policy import Policy
from multifr.fairness.preview import preview
from multifr.fairness.simulation import spread
from multifr.ranking.model import FORMAT, ServingModel


def test_a_stored_model_maps_its_arrays_and_serves_the_same_lists(shop, tmp_path):
    for name, array in shop.model.to_arrays().items():
        np.save(tmp_path / name, array, allow_pickle=False)
    mapped = {path.stem: np.load(path, mmap_mode="r") for path in tmp_path.iterdir()}
    model = ServingModel.from_arrays(mapped)
    for name, array in model.to_arrays().items():
        assert array.size <= 1 or np.shares_memory(array, mapped[name]), name
    assert (replace(shop, model=model).lists(Policy())[0] == shop.lists(Policy())[0]).all()
    with pytest.raises(Conflict, match="Upgrade"):
        ServingModel.from_arrays(mapped | {"format": np.array([FORMAT + 1])})


def test_a_model_without_some_users_holds_nothing_of_them_and_all_of_the_others(shop):
    model, moments = shop.model, shop.model.fairness.held_out.moments
    rows = np.argsort(-moments.history_lengths)[:2]
    gone = np.append(moments.users[rows], 10**6)
    left = ServingModel.from_arrays(model.without_users(gone).to_arrays())
    stored = b"".join(array.tobytes() for array in left.to_arrays().values())
    for row, user in zip(rows, gone, strict=False):
        traces = model.scoring.factors.users[user], shop.scorer.histories.of(user).items, moments.candidates.of(row)
        assert user not in left.fairness.users and not any(trace.tobytes() in stored for trace in traces)
    assert (left.fairness.held_out.ndcg == np.delete(model.fairness.held_out.ndcg, rows)).all()
    assert left.without_users(gone) is left


def test_a_preview_foretells_live_traffic(shop):
    policy = Policy(targets=[{"attribute": "seller", "group": "independent", "min_share": 0.5}])
    expected = preview(shop.model.fairness, shop.catalogue, policy, None, np.ones(shop.data.n_users, bool))
    live = shop.lists(policy, passes=4)[-1]
    assert (expected.ndcg_kept, expected.hits_kept) == pytest.approx(shop.kept(live), abs=0.06)
    assert expected.exposure_gini == pytest.approx(spread(live, shop.data.available)["exposure_gini"], abs=0.04)
    assert [(target.status, round(target.share, 1)) for target in expected.targets] == [("met", 0.5)]
