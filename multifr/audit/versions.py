"""What the audit needs of a version, kept for longer than the version is."""

import io
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from sqlalchemy import select

from multifr.data.arrays import Floats, Ints, Mask
from multifr.data.groups import POPULARITY_LABELS, Grouping
from multifr.errors import Conflict, NotFound
from multifr.ranking.model import ServingModel
from multifr.store.audit.audit_tables import version_summaries
from multifr.store.audit.list_tables import segments
from multifr.store.database import upsert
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
    with store.traffic.read() as traffic:
        payload = traffic.scalar(select(version_summaries.c.payload).where(version_summaries.c.version == version))
    payload = _store_summary(store, version) if payload is None else payload
    summary = VersionSummary(**np.load(io.BytesIO(payload))) if payload else None
    if summary and summary.head is None:
        with suppress(NotFound, Conflict):
            return VersionSummary.of(load_version(store.records, store.artifacts, version))
    return summary


def summarise_served_versions(store: Store) -> None:
    new = select(segments.c.version).except_(select(version_summaries.c.version))
    with store.traffic.read() as traffic:
        versions = traffic.scalars(new).all()
    for version in versions:
        _store_summary(store, version)


def _store_summary(store: Store, version: str) -> bytes:
    packed = io.BytesIO()
    with suppress(NotFound, Conflict):
        model = load_version(store.records, store.artifacts, version)
        np.savez_compressed(packed, **vars(VersionSummary.of(model)))
    with store.traffic.write() as traffic:
        row = upsert(traffic, version_summaries).values(version=version, payload=packed.getvalue())
        traffic.execute(row.on_conflict_do_nothing())
    return packed.getvalue()
