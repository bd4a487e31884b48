"""Whole jobs on three processes, of which one has no users."""

import multiprocessing
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as distributed

from benchmarks.public_data import split
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.flat import flatten
from multifr.data.groups import Grouping
from multifr.data.ranks import ALONE
from multifr.measurement import metrics
from multifr.models.backbones import BACKBONES
from multifr.models.backbones.ngcf import Graph, normalised_graph, propagate
from multifr.models.ranks import TorchRanks
from multifr.models.runtime import TorchRuntime
from multifr.models.sequence import training
from multifr.models.sequence.plan import SequencePlan
from multifr.models.sequence.stream import Sequences
from multifr.models.sparse import Sparse
from multifr.scoring.scorer import Scorer
from multifr.trainer.distributed import in_turn
from multifr.trainer.gate import clearly_worse
from tests.models.planted import small_data, small_recipe, train_briefly
from tests.pipeline.choices import agreement, blended, interacting
from tests.scoring.planted import HOUR, N_ITEMS, N_USERS, START, chances, model_of

SHARES = range(0, 150), range(150, 150), range(150, 400)
BRIEF = {"steps": 4, "checkpoints": 1, "accuracy_floors": [0.5]}
FIXED = {"factors": 8, "regularisation": 5, "confidence": 3}
EXTRA = [{"kind": "mean_matching", "attribute": "segment"}, {"kind": "value_unfairness", "attribute": "segment"}]
FORMS = {
    "groups": {},
    "groups_and_burden": {"extra_objectives": [{"kind": "pairwise", "attribute": "seller"}]},
    "vectors": {"extra_objectives": EXTRA},
}
DATA = small_data()
LIKED, TEST = split(DATA.liked, 0)


def everything(users, ranks):
    rows = slice(users.start, users.stop)
    groups = {name: Grouping(each.labels, each.membership[rows]) for name, each in DATA.user_groups.items()}
    data, found = replace(DATA, liked=LIKED[rows], seen=LIKED[rows], user_groups=groups), {}
    for name, backbone in BACKBONES.items():
        scores = iter(range(1000))
        fitting = backbone(small_recipe(wrmf=FIXED))
        found[name] = fitting.fit(
            data.liked, lambda _, s=scores: next(s), TorchRuntime.create("cpu", 0, ranks)
        ).factors.to_numpy()
    runtime, rng = TorchRuntime.create("cpu", 0, ranks), np.random.default_rng(0)
    graph = Graph(Sparse.upload(normalised_graph(data.liked, ranks), runtime), len(users), runtime)
    vectors, weights = (torch.tensor(rng.normal(size=size)).float() for size in ((sum(LIKED.shape), 3), (2, 2, 3, 3)))
    own = torch.cat([vectors[rows], vectors[DATA.n_users :]]).requires_grad_()
    losses = propagate(graph, own, weights / 2).square().sum(1)
    (losses[: len(users)].sum() + losses[len(users) :].sum() / ranks.size).backward()
    found["graph"] = own.grad.numpy()
    events = Events.from_matrices(data.liked, data.seen)
    events = replace(events, values=(events.items % 3 == 0) + np.float32(1))
    for form, more in FORMS.items():
        recipe = small_recipe(wrmf=FIXED, accuracy_budget=0.5, multi_fr=BRIEF | {"trains": form}, **more)
        found[form] = train_briefly(data, recipe, events, device="cpu", ranks=ranks).card
    # Only the last rank's users walk through the upper items.
    walks = np.array([user % 20 + np.arange(8) + 30 * (user >= 150) for user in users], np.int32).reshape(-1)
    sequences = Sequences(np.arange(len(users) + 1) * 8, walks, 60, None, ranks)
    plan = replace(SequencePlan.choose(sequences, 1e9), steps=80)
    found["sequence"] = training.fit(sequences, plan, TorchRuntime.create("cpu", 0, ranks)).model
    return found


def dated(users, ranks):
    """Baskets are sets of three items. The active version lacks the later events, and the last hundred users."""
    rng, rows = np.random.default_rng(0), []
    for user, _ in np.ndindex(DATA.n_users, 4):
        time, chosen = START + rng.random() * 1000 * HOUR, rng.integers(10) * 4 + user % 4
        rows += [(user, 3 * chosen + piece, time) for piece in range(3)]
    events = Events.of(*zip(*rows, strict=True))
    known = (events.times < START + 800 * HOUR) & (events.users < N_USERS)
    own = replace(events, users=events.users - users.start, positions=(~known).astype(np.int64))
    own = own[(own.users >= 0) & (own.users < len(users))]
    data = Dataset(*own.matrices((len(users), N_ITEMS)), np.ones(N_ITEMS, bool))
    trained = train_briefly(data, small_recipe(wrmf=FIXED, multi_fr=BRIEF), own, device="cpu", ranks=ranks)
    blind = replace(trained.judged.everything, weights=trained.judged.everything.weights * 0)
    versions = trained, replace(trained, judged=replace(trained.judged, everything=blind))
    active = model_of(events[known]).of_users(np.array(users))
    on_page = chances(Scorer(trained.model.scoring), -1, repeats=True, context=np.array([30]))
    return trained.card["judged_on"], [clearly_worse(each, active, 0, {}) for each in versions], on_page


def as_rank(rank, meeting):
    os.environ.update(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo", LOCAL_RANK=str(rank))
    distributed.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=len(SHARES))
    ranks, download = TorchRanks(), meeting.with_name("download")

    def fetch():
        there = download.exists()
        download.touch()
        return there

    users = SHARES[rank]
    found = {"was_there": in_turn(ranks, fetch), "dated": dated(users, ranks), **everything(users, ranks)}
    return found | {"blend": blended(interacting, TorchRuntime.create("cpu", 0, ranks), users).blend}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    meeting = tmp_path_factory.mktemp("ranks") / "meeting"
    context = multiprocessing.get_context("forkserver")
    # Adam imports torch's compiler, which would take each rank as long as a job.
    context.set_forkserver_preload([__name__, "torch._dynamo"])
    with context.Pool(len(SHARES)) as pool:
        together = pool.starmap_async(as_rank, [(rank, meeting) for rank in range(len(SHARES))], 1)
        return everything(range(DATA.n_users), ALONE), together.get(900)


def ndcg(users, items):
    return metrics.ndcg(np.argsort(LIKED.toarray() * 1e9 - users @ items.T)[:, :20], TEST).mean()


@pytest.mark.slow
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_backbone_is_as_accurate_and_a_rank_holds_only_its_users(results, backbone):
    alone, together = results
    users, items = zip(*(each[backbone] for each in together), strict=True)
    assert list(map(len, users)) == list(map(len, SHARES))
    np.testing.assert_allclose(items[0], items[2], atol=1e-5)
    # The others sample their pairs, and these data are few.
    assert ndcg(np.vstack(users), items[0]) > (0.998 if backbone == "wrmf" else 0.92) * ndcg(*alone[backbone])


@pytest.mark.slow
def test_messages_pass_through_the_whole_graph_and_back(results):
    alone, together = results[0]["graph"], [each["graph"] for each in results[1]]
    np.testing.assert_allclose(
        np.vstack([each[: -DATA.n_items] for each in together]), alone[: -DATA.n_items], atol=1e-4
    )
    np.testing.assert_allclose(sum(each[-DATA.n_items :] for each in together), alone[-DATA.n_items :], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_multi_fr_takes_the_same_turns_on_every_rank(results, form):
    alone, (first, *others) = results[0][form], [each[form] for each in results[1]]
    assert (alone["processes"], first["processes"]) == (1, 3)
    assert all(first[name] == other[name] for other in others for name in ("pareto", "metrics", "data", "signals"))
    assert first["data"] == alone["data"]
    assert len(first["event_worth"]) == 2 and all(first["event_worth"] == other["event_worth"] for other in others)
    assert first["alpha_history"][0]["alpha"].keys() == alone["alpha_history"][0]["alpha"].keys()
    # Each holds out other pairs.
    error = np.hypot(first["metrics"]["ndcg_standard_error"], alone["metrics"]["ndcg_standard_error"])
    assert first["metrics"]["ndcg"] == pytest.approx(alone["metrics"]["ndcg"], abs=2 * error)
    assert first["metrics"]["fair_exposure_gini"] < first["metrics"]["exposure_gini"] - 0.1


@pytest.mark.slow
def test_a_dated_job_learns_its_baskets_and_all_ranks_judge_it_alike(results):
    (judged_on, (good, blind), on_page), *others = (each["dated"] for each in results[1])
    assert judged_on == "future" and good is None and "on the same held-out events" in blind
    assert set(np.argsort(-on_page)[:2]) == {31, 32} and on_page[31] > 0.3
    for _, objections, theirs in others:
        assert objections == [good, blind]
        np.testing.assert_allclose(theirs, on_page, atol=1e-5)


@pytest.mark.slow
def test_only_a_machines_first_rank_has_to_download(results):
    assert [each["was_there"] for each in results[1]] == [False, True, True]


@pytest.mark.slow
def test_the_sequence_model_learns_from_every_rank(results):
    first, *others = (each["sequence"] for each in results[1])
    for other in others:
        np.testing.assert_array_equal(first.items, other.items)
    for start in (5, 35):
        vector = first.encode(np.arange(start, start + 4, dtype=np.int32), np.arange(4.0))
        assert np.delete(first.items @ vector, range(start, start + 4)).argmax() == start


@pytest.mark.slow
def test_all_ranks_get_the_same_network_although_one_has_no_moments(results):
    first, *others = (each["blend"] for each in results[1])
    assert first.network and agreement(first, interacting) > 0.9
    for other in others:
        np.testing.assert_equal(flatten(other), flatten(first))
