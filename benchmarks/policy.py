"""What the serving policy keeps and buys on public data, by simulation through the service's own ranker.

python -m benchmarks.policy path/to/ml-100k --splits 3
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, diags_array

from benchmarks.passes import serve_passes
from benchmarks.public_data import load, split
from multifr.data.arrays import Floats, Ints, indicator
from multifr.data.catalogue import Catalogue
from multifr.data.dataset import Dataset
from multifr.data.events import Events
from multifr.data.groups import Grouping
from multifr.fairness.lists import ListQuery, padded
from multifr.fairness.policy import Policy, Target
from multifr.fairness.simulation import spread
from multifr.fairness.targets import item_groupings
from multifr.measurement import metrics
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import Ranker
from multifr.recipe import Recipe
from multifr.scoring.scorer import Scorer
from multifr.trainer.pipeline import RunOptions, train

K = 20
WINDOW = 1000
WARM_UP = 2000
LEFT_OUT = 0.1


@dataclass(frozen=True)
class Trial:
    """A model, the data that it was trained on, and the positives that were kept from it."""

    model: ServingModel
    data: Dataset
    test: csr_array

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.data.available, self.data.item_groups)

    @property
    def users(self) -> Ints:
        return np.flatnonzero(np.diff(self.data.liked.indptr))

    def lists(self, policy: Policy, passes: int = 1, fair: bool = True) -> list[Ints]:
        groups = self.data.user_groups.get(policy.burden_sharing or "")
        return serve_passes(self.model, self.catalogue, policy, self.users, K, passes, 0, fair, groups)

    def ndcg(self, lists: Ints) -> Floats:
        return metrics.ndcg(lists, self.test[self.users])

    def kept(self, lists: Ints, rows: Ints | slice = slice(None)) -> tuple[float, float]:
        """NDCG and hits weighted by attention, over `top_k`'s."""
        test, attention = self.test[self.users], metrics.exposure_weights(K)
        ndcg, hits = (
            (self.ndcg(each)[rows].sum() for each in (lists, self.plain)),
            ((metrics.hits(each, test) @ attention)[rows].sum() for each in (lists, self.plain)),
        )
        return float(np.divide(*ndcg)), float(np.divide(*hits))

    @cached_property
    def plain(self) -> Ints:
        return self.lists(Policy(), fair=False)[0]

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.model.scoring)

    def ranker(self, policy: Policy, catalogue: Catalogue | None = None) -> Ranker:
        return Ranker(self.scorer, self.model.fairness, catalogue or self.catalogue, policy, seed=0)

    def query(self, user: int) -> ListQuery:
        return ListQuery(self.scorer.histories.of(user), K, user=user)


def trial(everything: Dataset, recipe: Recipe, left_out: float = LEFT_OUT) -> Trial:
    """Some users are left out of training, and all their positives are test data."""
    liked, test = split(everything.liked, recipe.seed)
    absent = np.random.default_rng(recipe.seed).random(everything.n_users) < left_out
    present = csr_array(diags_array(~absent, dtype=np.float32) @ liked)
    present.eliminate_zeros()
    present.sort_indices()
    data = replace(everything, liked=present, seen=present)
    return Trial(train(data, recipe, RunOptions()).model, data, test + liked - present)


def disparities(trial: Trial, lists: Ints) -> dict[str, float]:
    """Disparity_i by each item attribute, and the widest gap in NDCG by each user attribute."""
    exposure, ndcg = metrics.item_exposure(lists, trial.data.n_items), pd.Series(trial.ndcg(lists))
    found = {
        f"Disparity_i by {name}": metrics.producer_disparity(
            metrics.group_shares(exposure, grouping), metrics.group_shares(trial.data.available, grouping)
        )
        for name, grouping in item_groupings(trial.catalogue, trial.model).items()
    }
    return found | {
        f"gap by {name}": float(np.ptp(ndcg.groupby(grouping.pooled().codes[trial.users]).mean().loc[0:]))
        for name, grouping in trial.data.user_groups.items()
    }


def default_policy(trial: Trial) -> dict[str, float]:
    lightest = np.argsort(np.diff(trial.data.liked.indptr)[trial.users], kind="stable")[: len(trial.users) // 5]
    figures = {f"top_k: {name}": each for name, each in spread(trial.plain, trial.data.available).items()}
    first, _, third = trial.lists(Policy(), passes=3)
    for name, lists in (("first", first), ("third", third)):
        found = dict(zip(("NDCG kept", "hits kept"), trial.kept(lists), strict=True))
        found |= {"NDCG kept by the lightest fifth": trial.kept(lists, lightest)[0]}
        figures |= {f"{name} pass: {key}": each for key, each in (found | spread(lists, trial.data.available)).items()}
    fair, plain = disparities(trial, third), disparities(trial, trial.plain)
    return figures | {f"third pass: {name} over top_k's": fair[name] / plain[name] for name in fair}


def starting_shares(trial: Trial) -> list[tuple[str, str, float]]:
    """The groups that get 10-30% of exposure under the default policy."""
    exposure = metrics.item_exposure(trial.lists(Policy())[0], trial.data.n_items)
    return [
        (attribute, label, float(share))
        for attribute, grouping in item_groupings(trial.catalogue, trial.model).items()
        for label, share in zip(grouping.labels, grouping.totals(exposure) / exposure.sum(), strict=True)
        if 0.1 <= share <= 0.3
    ]


def membership(trial: Trial, target: Target) -> Floats:
    grouping = item_groupings(trial.catalogue, trial.model)[target.attribute]
    return grouping.membership[:, [grouping.find(target.group or "")]].toarray().ravel()


def share(lists: Ints, member: Floats) -> float:
    exposure = metrics.item_exposure(lists, len(member))
    return float(member @ exposure / exposure.sum())


def answers(ranker: Ranker, queries: Sequence[ListQuery]) -> Ints:
    return padded([each for start in range(0, len(queries), 32) for each in ranker.rank(queries[start:][:32])], K)


def worst_miss(trial: Trial, targets: Sequence[Target], traffic: Ints, ignored: int = -1) -> float:
    """The furthest that a share falls outside its bound in any 1,000 lists after the first 2,000."""
    lists = answers(trial.ranker(Policy(targets=list(targets))), [trial.query(user) for user in traffic.tolist()])
    misses = [0.0]
    for target in targets:
        member = membership(trial, target)
        for start in range(WARM_UP, len(traffic) - WINDOW + 1, WINDOW // 2):
            window = slice(start, start + WINDOW)
            got = share(lists[window][traffic[window] != ignored], member)
            misses += [(target.min_share or 0) - got, got - (target.max_share or 1)]
    return max(misses)


def targets_hold(trial: Trial, pairs: int = 4) -> dict[str, float]:
    """A floor at 1.5 times one group's share, with a ceiling at 0.7 times another's."""
    rng, groups, users = np.random.default_rng(0), starting_shares(trial), trial.users
    misses: dict[str, list[float]] = {"steady": [], "the users change": [], "one makes half the requests": []}
    for _ in range(pairs if len(groups) > 1 else 0):
        low, high = (groups[place] for place in rng.permutation(len(groups))[:2])
        floor = Target(attribute=low[0], group=low[1], min_share=1.5 * low[2])
        targets = [floor, Target(attribute=high[0], group=high[1], max_share=0.7 * high[2])]
        # The hardest cases: those who like the floor's group least arrive, or the one who likes it most never stops.
        liking = (trial.data.liked @ membership(trial, floor))[users] / np.diff(trial.data.liked.indptr)[users]
        by_liking, steady = users[np.argsort(liking)], rng.choice(users, 5000)
        changing = np.append(steady[:3000], rng.choice(by_liking[: len(users) // 5], 2000))
        busy = np.where((rng.random(5000) < 0.5) & (np.arange(5000) >= 3000), by_liking[-1], steady)
        misses["steady"].append(worst_miss(trial, targets, steady))
        misses["the users change"].append(worst_miss(trial, targets, changing))
        misses["one makes half the requests"].append(worst_miss(trial, targets, busy, by_liking[-1]))
    return {f"worst miss of a target, {case}": max(found) for case, found in misses.items() if found}


def narrowed_lists(trial: Trial) -> dict[str, float]:
    """Every fourth item is an independent's. Every other list is narrowed, or two probes fill the night."""
    rng, keys = np.random.default_rng(0), np.arange(trial.data.n_items)
    indie = keys % 4 == 0
    catalogue = Catalogue(trial.data.available, {"provider": Grouping.from_codes(("big", "indie"), indie.astype(int))})
    filters = (indie, ~indie, ~indie & (keys < 54), indie | (keys % 40 == 1), ~indie | (keys % 40 == 0))
    mixed, mornings = [], []
    for limit, aim in (("min_share", 0.35), ("max_share", 0.15)):
        policy = Policy(targets=[Target(attribute="provider", group="indie", **{limit: aim})])
        day = [trial.query(user) for user in rng.choice(trial.users, 1500).tolist()]
        for allowed in filters:
            pairs = [
                (query, replace(query, user=-2 - n, allowed=allowed, narrowed=True)) for n, query in enumerate(day)
            ]
            lists = answers(trial.ranker(policy, catalogue), [query for pair in pairs for query in pair])
            mixed.append(abs(share(lists[1000::2], indie) - aim))
        lists = answers(trial.ranker(policy, catalogue), day[:1000] + day[:2] * 3000 + day[1000:])
        mornings.append(abs(share(lists[-500:], indie) - aim))
    return {"open lists off target, among narrowed ones": max(mixed), "and after a night of probes": max(mornings)}


def reserved_slots(ranked: Ints, member: Floats, slots: Sequence[int]) -> Ints:
    """Lists in which these ranks go to the group's best items, and the others to the best of what is left."""
    lists, left, rows = np.empty((len(ranked), K), np.int32), ranked >= 0, np.arange(len(ranked))
    in_group = member[ranked] > 0
    for rank in range(K):
        place = (left * (1 + (in_group & (rank in slots)))).argmax(axis=1)
        lists[:, rank], left[rows, place] = ranked[rows, place], False
    return lists


def against_reserved_slots(trial: Trial) -> dict[str, float]:
    """A floor's NDCG over that of reserving every n-th slot for the group, at the share that those slots give."""
    plain = Policy(accuracy_budget=0)
    ranked = serve_passes(trial.model, trial.catalogue, plain, trial.users, 500, fair=False)[0]
    ratios = []
    for attribute, group, start in starting_shares(trial):
        member = membership(trial, Target(attribute=attribute, group=group, min_share=0))
        patterns = [range(first, K, step) for step in (2, 3, 4, 6, 10) for first in range(min(step, 4))]
        rivals = [reserved_slots(ranked, member, slots) for slots in patterns]
        rival = min(rivals, key=lambda lists: abs(share(lists, member) - 1.5 * start))
        floor = Target(attribute=attribute, group=group, min_share=share(rival, member))
        ours = trial.lists(Policy(accuracy_budget=0, targets=[floor]), passes=2)[-1]
        ratios.append(trial.ndcg(ours).mean() / trial.ndcg(rival).mean())
    return {"NDCG over reserved slots', least": min(ratios), "and mean": float(np.mean(ratios))} if ratios else {}


def burden_sharing(trial: Trial, budgets: Sequence[float] = (0.025, 0.05, 0.1)) -> dict[str, float]:
    """The consumers' frontier, on the third pass."""
    attribute = next(name for name in ("gender", "sex") if name in trial.data.user_groups)
    codes, figures = trial.data.user_groups[attribute].codes[trial.users], {}
    before = np.bincount(codes, trial.ndcg(trial.plain)) / np.bincount(codes)
    for budget in budgets:
        lists = trial.lists(Policy(burden_sharing=attribute, accuracy_budget=budget), 3)[-1]
        after = np.bincount(codes, trial.ndcg(lists)) / np.bincount(codes)
        found = dict(zip(("NDCG kept", "hits kept"), trial.kept(lists), strict=True)) | {
            "gap over top_k's": np.ptp(after) / np.ptp(before),
            "worse-served group keeps": (after / before)[before.argmin()],
            "exposure_gini": spread(lists, trial.data.available)["exposure_gini"],
        }
        figures |= {f"burden sharing at {budget}: {name}": each for name, each in found.items()}
    return figures


def dead_stock(trial: Trial) -> dict[str, float]:
    """The catalogue doubles after training, with items that nobody will choose."""
    n_items = trial.data.n_items
    twice = np.tile(np.arange(n_items), 2)
    groups = {name: Grouping(each.labels, each.membership[twice]) for name, each in trial.data.item_groups.items()}
    catalogue = Catalogue(np.ones(2 * n_items, np.bool_), groups)
    lists = serve_passes(trial.model, catalogue, Policy(), trial.users)[0]
    kept = trial.ndcg(np.where(lists < n_items, lists, -1)).mean() / trial.ndcg(trial.lists(Policy())[0]).mean()
    return {"dead stock: NDCG over that without": kept, "dead stock: share of slots": (lists >= n_items).mean()}


def fold_in(trial: Trial) -> dict[str, float]:
    absent = np.setdiff1d(np.flatnonzero(np.diff(trial.test.indptr) > 12), trial.users)
    figures = {}
    for given in (3, 10):
        fair, popular = _after_telling(trial, absent, given, [(True, True), (False, False)])
        figures[f"new users with {given} interactions, over popularity"] = fair / popular
    known = trial.users[np.diff(trial.test.indptr)[trial.users] > 1]
    moved, unmoved = _after_telling(trial, known, 1, [(False, True), (False, False)])
    return figures | {"known users with one more, over without": moved / unmoved}


def _after_telling(trial: Trial, users: Ints, given: int, ways: Sequence[tuple[bool, bool]]) -> list[float]:
    """NDCG on the rest once some test positives are told, for each way of (fair, observed by the scorer)."""
    rng, test = np.random.default_rng(0), trial.test[users]
    told = np.array([rng.choice(row, given, replace=False) for row in np.split(test.indices, test.indptr[1:-1])])
    rest = test - indicator(np.arange(len(users)).repeat(given), told.ravel(), test.shape)
    results = []
    for fair, observed in ways:
        scorer = Scorer(trial.model.scoring)
        if observed:
            scorer.observe(Events.of(users.repeat(given), told.ravel()))
        queries = [
            ListQuery(scorer.histories.of(user), K, excluded=new, user=user, fair=fair)
            for user, new in zip(users.tolist(), told, strict=True)
        ]
        lists = answers(Ranker(scorer, trial.model.fairness, trial.catalogue, Policy(), seed=0), queries)
        results.append(float(metrics.ndcg(lists, rest).mean()))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--headline", action="store_true", help="only the first two measures, with no user left out")
    arguments = parser.parse_args()
    everything, rows = load(arguments.folder), []
    measures = (
        default_policy,
        burden_sharing,
        targets_hold,
        narrowed_lists,
        against_reserved_slots,
        dead_stock,
        fold_in,
    )
    for seed in range(arguments.splits):
        trained = trial(everything, Recipe(seed=seed), 0 if arguments.headline else LEFT_OUT)
        wanted = measures[:2] if arguments.headline else measures
        rows.append({name: figure for measure in wanted for name, figure in measure(trained).items()})
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
