"""What the serving policy keeps and buys on public data, by simulation through the service's own ranker.

python -m benchmarks.policy path/to/ml-100k --splits 3
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from multifr.ranking.lists import Catalogue, ListRequest
from multifr.ranking.simulation import padded, serve_passes
from scipy.sparse import csr_array, diags_array

from benchmarks.public_data import load, split
from multifr.data.arrays import NO_ITEMS, Floats, Ints, indicator
from multifr.data.dataset import Dataset
from multifr.data.groups import Grouping
from multifr.fairness.ledger import Ledger
from multifr.fairness.policy import Policy, Target
from multifr.fairness.targets import item_groupings
from multifr.measurement import metrics
from multifr.ranking.model import ServingModel
from multifr.ranking.ranker import Ranker
from multifr.recipe import Recipe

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

    def gini(self, lists: Ints) -> float:
        return metrics.gini(metrics.slot_counts(lists, self.data.n_items))

    def request(self, user: int) -> ListRequest:
        return ListRequest(user, self.model.user_vector(user, NO_ITEMS), K, self.model.seen.of(user))


def trial(everything: Dataset, seed: int) -> Trial:
    """Trains with the default recipe. A tenth of the users are left out, and all their positives are test data."""
    from multifr.trainer.pipeline import RunOptions, train  # The tests use this module without torch.

    liked, test = split(everything.liked, seed)
    absent = np.random.default_rng(seed).random(everything.n_users) < LEFT_OUT
    present = csr_array(diags_array(~absent, dtype=np.float32) @ liked)
    present.eliminate_zeros()
    present.sort_indices()
    data = replace(everything, liked=present, seen=present)
    return Trial(train(data, Recipe(seed=seed), RunOptions()).model, data, test + liked - present)


def default_policy(trial: Trial) -> dict[str, float]:
    plain = trial.lists(Policy(), fair=False)[0]
    top_k = trial.ndcg(plain)
    lightest = np.argsort(np.diff(trial.data.liked.indptr)[trial.users], kind="stable")[: len(top_k) // 5]
    figures = {"top_k NDCG": top_k.mean(), "top_k Gini": trial.gini(plain)}
    for name, lists in zip(("first", "third"), trial.lists(Policy(), passes=3)[::2], strict=True):
        ndcg = trial.ndcg(lists)
        figures |= {
            f"{name} pass: NDCG kept": ndcg.mean() / top_k.mean(),
            f"{name} pass: by the lightest fifth": ndcg[lightest].mean() / top_k[lightest].mean(),
            f"{name} pass: Gini": trial.gini(lists),
            f"{name} pass: exposure Gini": metrics.gini(metrics.item_exposure(lists, trial.data.n_items)),
            f"{name} pass: coverage": metrics.coverage(metrics.slot_counts(lists, trial.data.n_items)),
        }
    return figures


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


def worst_miss(trial: Trial, targets: Sequence[Target], traffic: Ints, ignored: int = -1) -> float:
    """The furthest that a share falls outside its bound in any 1,000 lists after the first 2,000."""
    ranker = Ranker(trial.model, trial.catalogue, Policy(targets=list(targets)), Ledger(), seed=0)
    lists = padded(ranker.rank([trial.request(user) for user in traffic.tolist()]), K)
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


def burden_sharing(trial: Trial) -> dict[str, float]:
    attribute = next(name for name in ("gender", "sex") if name in trial.data.user_groups)
    codes = trial.data.user_groups[attribute].codes[trial.users]
    sizes, plain = np.bincount(codes), trial.ndcg(trial.lists(Policy(), fair=False)[0])
    before, figures = np.bincount(codes, plain) / sizes, {}
    for name, lists in zip(("first", "third"), trial.lists(Policy(burden_sharing=attribute), 3)[::2], strict=True):
        after = np.bincount(codes, trial.ndcg(lists)) / sizes
        figures |= {
            f"burden sharing, {name} pass: gap over top_k's": np.ptp(after) / np.ptp(before),
            f"burden sharing, {name} pass: worse-served group keeps": (after / before)[before.argmin()],
            f"burden sharing, {name} pass: NDCG kept": after @ sizes / plain.sum(),
            f"burden sharing, {name} pass: Gini": trial.gini(lists),
        }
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
        fair, popular = _after_telling(trial, absent, given, [(True, True, True), (False, False, False)])
        figures[f"new users with {given} interactions, over popularity"] = fair / popular
    known = trial.users[np.diff(trial.test.indptr)[trial.users] > 1]
    moved, unmoved = _after_telling(trial, known, 1, [(False, True, True), (False, False, True)])
    return figures | {"known users with one more, over without": moved / unmoved}


def _after_telling(trial: Trial, users: Ints, given: int, ways: Sequence[tuple[bool, bool, bool]]) -> list[float]:
    """NDCG on the rest once some test positives are told, for each way of (fair, folded in, personal)."""
    rng, model, test = np.random.default_rng(0), trial.model, trial.test[users]
    told = np.array([rng.choice(row, given, replace=False) for row in np.split(test.indices, test.indptr[1:-1])])
    rest = test - indicator(np.arange(len(users)).repeat(given), told.ravel(), test.shape)
    results = []
    for fair, folded, personal in ways:
        vectors = [model.user_vector(user, new if folded else NO_ITEMS) for user, new in zip(users, told, strict=True)]
        requests = [
            ListRequest(user, vector if personal else None, K, np.append(model.seen.of(user), new), fair)
            for user, vector, new in zip(users.tolist(), vectors, told, strict=True)
        ]
        lists = Ranker(model, trial.catalogue, Policy(), Ledger(), seed=0).rank(requests)
        results.append(float(metrics.ndcg(padded(lists, K), rest).mean()))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()
    everything, rows = load(arguments.folder), []
    measures = (default_policy, targets_hold, against_reserved_slots, burden_sharing, dead_stock, fold_in)
    for seed in range(arguments.splits):
        trained = trial(everything, seed)
        rows.append({name: figure for measure in measures for name, figure in measure(trained).items()})
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
