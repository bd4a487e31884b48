"""Scores one method's lists on the test part."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.dataset import Dataset
from multifr.data.groups import POPULARITY, SMALLEST_NAMED_GROUP, Grouping
from multifr.measurement import measures, metrics
from multifr.trainer.evaluation.rerankers.problem import Reranking, top_items, values_at

TABLE_PATIENCE = 0.75

Figures = dict[str, float]


@dataclass(frozen=True)
class Judge:
    """`problem` holds the plain backbone's scores, and `test` the relevant items, with a row for each of `users`."""

    train: Dataset
    users: Ints
    test: csr_array
    problem: Reranking

    def figures(self, passes: Ints) -> Figures:
        """All of the last pass, but for expected exposure, which averages over the passes."""
        lists = passes[-1]
        found = metrics.hits(lists, self.test)
        curves = metrics.ndcg_curve(found, np.diff(self.test.indptr))
        expected = measures.expected_exposure(passes, self.test, np.isfinite(self.problem.scores).sum(axis=1))
        attention = metrics.exposure_weights(self.problem.k)
        ndcg_loss = 1 - _ratio(curves[:, -1].mean(), self._plain_ndcg.mean())
        hits_loss = 1 - _ratio((found @ attention).sum(), (metrics.hits(self._plain, self.test) @ attention).sum())
        return {
            "ndcg": float(curves[:, -1].mean()),
            "loss": max(ndcg_loss, hits_loss),
            "ndcg_loss": ndcg_loss,
            "hits_loss": hits_loss,
            "recall": float(metrics.recall(lists, self.test).mean()),
            **self._consumers(lists, curves),
            **self._producers(lists),
            **self._protected(lists, found),
            **{f"expected_exposure_{name}": float(value.mean()) for name, value in expected._asdict().items()},
        }

    @cached_property
    def _plain(self) -> Ints:
        return top_items(self.problem.scores, self.problem.k)

    @cached_property
    def _plain_ndcg(self) -> Floats:
        return metrics.ndcg(self._plain, self.test)

    def _predicted_dcg(self, lists: Ints) -> Floats:
        return values_at(self.problem.relevance, lists).clip(0) @ metrics.discounts(self.problem.k)

    def _consumers(self, lists: Ints, curves: Floats) -> Figures:
        tenth = max(len(lists) // 10, 1)
        lightest = np.argsort(np.diff(self.train.liked.indptr)[self.users], kind="stable")[:tenth]
        plain_dcg = self._predicted_dcg(self._plain)
        kept = np.divide(self._predicted_dcg(lists), plain_dcg, out=np.ones(len(lists)), where=plain_dcg > 0)
        figures = {
            "light_tenth_kept": _ratio(curves[lightest, -1].mean(), self._plain_ndcg[lightest].mean()),
            "worst_tenth_kept": float(np.sort(kept)[:tenth].mean()),
        }
        for attribute, grouping in self.train.user_groups.items():
            codes = grouping.pooled().codes[self.users]
            groups = np.flatnonzero(np.bincount(codes[codes >= 0]) >= SMALLEST_NAMED_GROUP)
            means = np.array([curves[codes == group].mean(axis=0) for group in groups])
            figures[f"disparity_u:{attribute}"] = metrics.consumer_disparity(means)
        return figures

    def _producers(self, lists: Ints) -> Figures:
        available, popularity = self.problem.available, self.problem.popularity
        slots, exposure = metrics.slot_counts(lists, len(available)), metrics.item_exposure(lists, len(available))
        disparities = {
            f"disparity_i:{attribute}": metrics.producer_disparity(
                metrics.group_shares(exposure, grouping), metrics.group_shares(available, grouping)
            )
            for attribute, grouping in {POPULARITY: popularity, **self.train.item_groups}.items()
        }
        return disparities | {
            "gini": metrics.gini(slots[available]),
            "exposure_gini": metrics.gini(exposure[available]),
            "coverage": metrics.coverage(slots[available]),
            "popularity_rate": metrics.popularity_rate(slots, popularity),
            "diversity": metrics.diversity(slots, popularity),
            "table_gini": metrics.gini(slots[slots > 0]),
            "table_disparity_i": table_disparity(lists, popularity),
        }

    def _protected(self, lists: Ints, found: Mask) -> Figures:
        protected, available = self.problem.protected, self.problem.available
        n_protected, n_items = int((protected & available).sum()), int(available.sum())
        marked = measures.protected_slots(lists, protected)
        divergences = measures.prefix_divergences(measures.prefix_shares(marked), n_protected, n_items)
        accuracies = measures.pairwise_accuracy(measures.pairwise_counts(lists, found, protected))
        return {
            **{name: float(values.mean()) for name, values in divergences.items()},
            "attention_gap": float(measures.attention_gap(marked, n_protected / n_items).mean()),
            "protected_ratio": measures.protected_ratio(metrics.slot_counts(lists, len(protected)), protected),
            **{
                f"pairwise_{pairs}_{group}": float(value)
                for pairs, values in accuracies.items()
                for group, value in zip(("other", "protected"), values, strict=True)
            },
        }


def table_disparity(lists: Ints, popularity: Grouping) -> float:
    """Disparity_i as the thesis's Table 5.2 has it: Σ ln(1 + |share - 0.2|) over the five popularity groups."""
    exposure = metrics.item_exposure(lists, len(popularity.codes), TABLE_PATIENCE)
    shares = metrics.group_shares(exposure, popularity)
    # The table knows no group of unchosen items, so they join the least popular fifth.
    fifths = np.append(shares[:2].sum(), shares[2:])
    return float(np.log1p(np.abs(fifths - 0.2)).sum())


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else float("nan")
