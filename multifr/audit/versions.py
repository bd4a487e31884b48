"""What the audit needs of a version, kept for longer than the version is."""

import io
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import POPULARITY_LABELS, Grouping
from multifr.errors import Conflict, NotFound
from multifr.ranking.model import ServingModel
from multifr.store.audit.audit_tables import version_summaries
from multifr.store.audit.kept import kept_once, versions_without_summary
from multifr.store.store import Store
from multifr.store.training.versions import load_version


@dataclass(frozen=True)
class VersionSummary:
    popularity_codes: Ints
    merit: Floats
    history_lengths: Ints
    # None for a version that an earlier release summarised, and that is gone.
    head: Mask | None = None
    accuracy_budget: float | None = None

    @classmethod
    def of(cls, model: ServingModel) -> Self:
        codes, lengths = model.popularity.codes.astype(np.int8), model.scoring.history_lengths.astype(np.int32)
        return cls(codes, model.merit, lengths, model.fairness.head, model.fairness.accuracy_budget)

    @property
    def n_items(self) -> int:
        return len(self.merit)

    @cached_property
    def popularity(self) -> Grouping:
        return Grouping.from_codes(POPULARITY_LABELS, self.popularity_codes.astype(np.int32))


def read_summary(store: Store, version: str) -> VersionSummary | None:
    """None for a version that was pruned, or damaged, before the audit met it."""
    payload = kept_once(store.traffic, version_summaries, partial(_packed_summary, store, version), version=version)
    summary = VersionSummary(**np.load(io.BytesIO(payload))) if payload else None
    if summary and summary.head is None:
        with suppress(NotFound, Conflict):
            return VersionSummary.of(load_version(store.records, store.artifacts, version))
    return summary


def summarise_served_versions(store: Store) -> None:
    for version in versions_without_summary(store.traffic):
        read_summary(store, version)


def _packed_summary(store: Store, version: str) -> bytes:
    packed = io.BytesIO()
    with suppress(NotFound, Conflict):
        model = load_version(store.records, store.artifacts, version)
        np.savez_compressed(packed, **vars(VersionSummary.of(model)))
    return packed.getvalue()
