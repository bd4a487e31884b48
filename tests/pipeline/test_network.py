"""When a blend gets a network, and what that learns."""

from dataclasses import replace

import numpy as np
import pytest

from multifr.data.events import Events
from multifr.models.runtime import TorchRuntime, no_tick
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline import network
from multifr.trainer.pipeline.holdout import hold_out
from multifr.trainer.pipeline.replay import examples
from tests.models.planted import DEVICE
from tests.pipeline.choices import agreement, blended, interacting, linear
from tests.scoring.planted import START, catalogue, model_of

pytestmark = pytest.mark.slow


def test_it_learns_an_interaction_that_the_linear_blend_cannot():
    found = blended(interacting, TorchRuntime.create(DEVICE))
    assert found.network_gain > 0.05
    assert agreement(found.blend, interacting) > 0.9
    assert agreement(replace(found.blend, network=None), interacting) < 0.6
    # The card is judged by networks that have not seen the user.
    assert all(each.network is not found.blend.network for each in found.by_fold)
    assert min(agreement(each, interacting) for each in found.by_fold) > 0.85


def test_none_is_kept_where_the_choices_are_linear(monkeypatch):
    monkeypatch.setattr(network, "FEWEST_CHOICES", 0)
    found = blended(linear, TorchRuntime.create(DEVICE))
    assert found.network_gain is None and not any(each.network for each in (found.blend, *found.by_fold))
    assert agreement(found.blend, linear) > 0.99


def test_a_relevant_item_that_nothing_proposed_weighs_as_a_sampled_one():
    """Or being overlooked would seem a virtue. Users choose at random here, so signals overlook most choices."""
    rng, shape, n = np.random.default_rng(0), (600, 1200), 6000
    events = Events.of(rng.integers(shape[0], size=n), rng.integers(shape[1], size=n), START + np.arange(n))
    available = np.ones(shape[1], bool)
    holdout = hold_out(events, [""], available, repeats=False)
    scorer = Scorer(model_of(holdout.past, shape, repeats=False))
    found = examples(scorer, scorer.stock(catalogue(shape[1]), available), holdout, 0, no_tick)
    overlooked = [mass == each.mass.max() for each in found for mass in each.mass[each.relevant]]
    proposed = np.mean([np.count_nonzero(each.mass == 1) for each in found]) / shape[1]
    assert proposed < 0.5 and np.mean(overlooked) == pytest.approx(1 - proposed, abs=0.05)
    assert np.mean([each.mass.sum() for each in found]) == pytest.approx(shape[1], rel=0.03)
