"""Scores one method's lists on the test part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import POPULARITY, Grouping
from multifr.fairness.simulation import spread
from multifr.measurement import measures, metrics
from multifr.models.objectives.consumer import judged_groups
from multifr.scoring.scored import Scored
from multifr.trainer.evaluation.rerankers.problem import top_items
from multifr.trainer.evaluation.split import DataSplit

TABLE_PATIENCE = 0.75

Figures = dict[str, float]


def top_lists(rows: Sequence[Scored], k: int) -> Ints:
    places = top_items([row.chances for row in rows], k)
    return np.array([np.append(row.keys, -1)[own] for row, own in zip(rows, places, strict=True)])


@dataclass(frozen=True)
class ListJudge:
    """`rows` hold the plain model's scores for each moment, against whose lists all others are measured."""

    split: DataSplit
    item_groups: Mapping[str, Grouping]
    protected: Mask
    rows: Sequence[Scored]
    _plain: dict[int, Ints] = field(default_factory=dict)

    def figures(self, passes: Ints) -> Figures:
        """All of the last pass, but for expected exposure, which averages over the passes."""
        lists, k, test, lengths = passes[-1], passes.shape[2], self.split.test, self.split.lengths
        if k not in self._plain:
            self._plain[k] = top_lists(self.rows, k)
        plain, attention = self._plain[k], metrics.exposure_weights(k)
        found, plain_ndcg = metrics.hits(lists, test), metrics.ndcg(plain, test)
        curves, hits = metrics.ndcg_curve(found, np.diff(test.indptr)), (found @ attention).mean()
        ndcg, tenth = curves[:, -1], max(len(lists) // 10, 1)
        ndcg_loss = 1 - _ratio(ndcg.mean(), plain_ndcg.mean())
        hits_loss = 1 - _ratio(hits, (metrics.hits(plain, test) @ attention).mean())
        lightest = np.argsort(lengths, kind="stable")[:tenth]
        head = metrics.well_shown(metrics.item_exposure(plain, test.shape[1]))
        kept, n_candidates = np.array(list(map(self._predicted_kept, self.rows, lists, plain))).T
        expected = measures.expected_exposure(passes, test, n_candidates.astype(np.int64))
        return {
            "ndcg": ndcg.mean(),
            "loss": max(ndcg_loss, hits_loss),
            "ndcg_loss": ndcg_loss,
            "hits_loss": hits_loss,
            "recall": metrics.recall(lists, test).mean(),
            "hits": hits,
            "under_shown_hits": metrics.under_shown_hits(lists, found, head),
            "light_ndcg": ndcg[lengths <= np.quantile(lengths, 0.2)].mean(),
            "light_tenth_kept": _ratio(ndcg[lightest].mean(), plain_ndcg[lightest].mean()),
            "worst_tenth_kept": np.sort(kept)[:tenth].mean(),
            **self._consumers(curves),
            **self._producers(lists),
            **self._protected(lists, found),
            **{f"expected_exposure_{name}": value.mean() for name, value in expected._asdict().items()},
        }

    def _predicted_kept(self, row: Scored, listed: Ints, plain: Ints) -> tuple[float, int]:
        """The list's DCG over the plain one's, by the scores above the least; and how many items could be listed."""
        listable, gains = np.isfinite(row.chances), np.zeros(len(self.protected) + 1, np.float32)
        scores = row.chances[listable]
        gains[row.keys[listable]] = scores - scores.min(initial=np.inf)
        own, best = gains[np.stack([listed, plain])] @ metrics.discounts(len(plain))
        return own / best if best > 0 else 1.0, len(scores)

    def _consumers(self, curves: Floats) -> Figures:
        figures = {}
        for attribute, grouping in self.split.known.user_groups.items():
            codes = grouping.pooled().codes[self.split.users]
            means = np.array([curves[codes == group].mean(axis=0) for group in judged_groups(codes)])
            figures[f"disparity_u:{attribute}"] = metrics.consumer_disparity(means)
        return figures

    def _producers(self, lists: Ints) -> Figures:
        available, popularity = self.split.catalogue.available, self.item_groups[POPULARITY]
        slots, exposure = metrics.slot_counts(lists, len(available)), metrics.item_exposure(lists, len(available))
        disparities = {
            f"disparity_i:{attribute}": metrics.producer_disparity(
                metrics.group_shares(exposure, grouping), metrics.group_shares(available, grouping)
            )
            for attribute, grouping in self.item_groups.items()
        }
        return disparities | {
            **spread(lists, available),
            "popularity_rate": metrics.popularity_rate(slots, popularity),
            "diversity": metrics.diversity(slots, popularity),
            "table_gini": metrics.gini(slots[slots > 0]),
            "table_disparity_i": table_disparity(lists, popularity),
        }

    def _protected(self, lists: Ints, found: Mask) -> Figures:
        protected, available = self.protected, self.split.catalogue.available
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
