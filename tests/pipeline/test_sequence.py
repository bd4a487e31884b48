"""When a job trains the sequence model, and what it adds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.models.runtime import TorchRuntime
from multifr.models.sequence.plan import FULL_WORK
from multifr.recipe import Recipe
from multifr.scoring.query import Query
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline import sequence
from multifr.trainer.pipeline.scoring import past_of
from tests.models.planted import train_briefly
from tests.scoring.planted import all_features
from tests.servers import FAST_RECIPE

USERS, ITEMS, LENGTH = 1000, 30, 3


def walks(users=USERS, length=LENGTH, dated=True):
    """Each user walks round a ring, up or down, so that it takes the order of two items to tell the next."""
    rng, steps = np.random.default_rng(0), np.arange(length)
    items = (rng.integers(ITEMS, size=(users, 1)) + steps * (-1) ** np.arange(users)[:, None]) % ITEMS
    times = 1.6e9 + 100 * np.arange(users)[:, None] + steps
    return Events.of(np.arange(users).repeat(length), items.ravel(), times.ravel() if dated else None)


@pytest.mark.slow
def test_a_forced_sequence_model_is_served_and_follows_live_events(monkeypatch):
    monkeypatch.setattr(sequence, "_FORCED_SECONDS", 0.0)
    events = walks()
    data = Dataset(*events.matrices((USERS, ITEMS)), np.ones(ITEMS, bool))
    trained = train_briefly(data, Recipe(**FAST_RECIPE, sequence="always"), events)
    assert trained.card["sequence"].startswith("trained")
    scorer = Scorer(trained.model.scoring)
    scorer.observe(Events.of([USERS, USERS, USERS + 1, USERS + 1], [9, 10, 11, 10], scorer.now + np.arange(4)))
    pool = scorer.stock(trained.catalogue, data.available)
    for user, wanted in ((USERS, 11), (USERS + 1, 9)):
        assert all_features(scorer, user, pool)[scorer.model.spans["sequence"]].argmax() == wanted
        assert scorer.score(Query(scorer.histories.of(user)), pool).chances.argmax() == wanted


@pytest.mark.parametrize(
    ("wanted", "events", "status"),
    [
        ("never", {}, "turned off"),
        ("always", {"dated": False}, "no user has events at two different times"),
        ("auto", {}, "too few events"),
        ("auto", {"users": 10_000}, "too much work"),
    ],
)
def test_the_card_says_why_it_was_not_trained(wanted, events, status, monkeypatch):
    monkeypatch.setattr(sequence, "_SECONDS_PER_ITEM", 1e-5)
    monkeypatch.setattr(sequence, "_SECONDS_PER_EVENT", 0)
    past, _ = past_of(walks(**events), events.get("users", USERS), Catalogue(np.ones(ITEMS, bool), {}))
    model = sequence.SequenceModel(Recipe(sequence=wanted), TorchRuntime.create("cpu"))
    assert model.fit(past) == [] and model.refit(past, {"sequence"}) == [] and status in model.status


def test_a_gpu_gets_all_the_work_and_a_cpu_a_share_that_grows_with_the_data():
    cpu = TorchRuntime.create("cpu")
    on_cpu, on_gpu = (
        sequence.SequenceModel(Recipe(), each) for each in (cpu, replace(cpu, device=torch.device("cuda")))
    )
    small, large = on_cpu.work(10**5, 1000), on_cpu.work(10**6, 10_000)
    assert large == pytest.approx(10 * small) and large < on_gpu.work(10**5, 1000) == FULL_WORK


def test_beside_the_softmax_backbone_a_cpu_trains_it_only_when_asked(monkeypatch):
    monkeypatch.setattr(sequence, "_FORCED_SECONDS", 0.0)
    past, _ = past_of(walks(100), 100, Catalogue(np.ones(ITEMS, bool), {}))
    unasked, asked = (
        sequence.SequenceModel(Recipe(backbone="softmax", sequence=wanted), TorchRuntime.create("cpu"))
        for wanted in ("auto", "always")
    )
    assert unasked.fit(past) == [] and "softmax" in unasked.status and len(asked.fit(past)) == 1
