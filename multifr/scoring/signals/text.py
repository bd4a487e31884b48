"""How well an item's text, labels and vector suit a user. It needs no event on the item, so it speaks for new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from multifr.data.arrays import NO_ITEMS, Floats, Ints, Mask, distinct, indicator
from multifr.data.catalogue import Catalogue
from multifr.data.groups import same_groupings
from multifr.data.kernels import kernel
from multifr.data.patch import DenseOverrides, Patch
from multifr.data.ranks import Ranks
from multifr.data.sharing import shared
from multifr.scoring.history import History
from multifr.scoring.pool import Candidates, Pool, best
from multifr.scoring.signals.base import Past, Reason, Signal
from multifr.scoring.signals.terms import Postings, TermLoyalties, TermTable, TermVectors

# Half of a user's profile is this many of their latest events, and half the very latest, by one of the fades.
_REMEMBERED = 256
_FADE = 1
_PRIOR_STRENGTHS = np.array([1.0, 0.5], np.float32)
_TRIALS, _RIVALS, _RIDGE = 400, 256, 10.0
_SAMPLED_VECTORS = 2048
_VECTORS_PER_PROPOSAL = 8


class TextLikeness:
    """One catalogue's terms and vectors. A profile is some items, with weights that add up to 1."""

    def __init__(self, catalogue: Catalogue, terms: TermVectors, proven: Mask) -> None:
        n_items, vectors = len(catalogue.available), catalogue.contents.vectors
        self.catalogue, self.terms = catalogue, terms
        self.cold: Mask = shared(~np.pad(proven, (0, max(n_items - len(proven), 0)))[:n_items])
        self.has_vector: Mask = shared(np.pad(vectors.any(axis=1), (0, max(n_items - len(vectors), 0)))[:n_items])
        self.described: Mask = shared(terms.described | self.has_vector)
        self.described_cold: Mask = shared(self.described & self.cold)
        self.last_patch: Patch | None = None
        self._patched = DenseOverrides(n_items, vectors.shape[1])
        keys = np.flatnonzero(self.has_vector)
        self.vectors = vectors if len(keys) > 1 else None
        if self.vectors is not None:
            # Encoders' vectors lie in a narrow cone, so likeness counts from their centre and in units of their spread.
            sample = vectors[keys[:: max(len(keys) // _SAMPLED_VECTORS, 1)]]
            self._centre = sample.mean(axis=0)
            self._covariance = (sample - self._centre).T @ (sample - self._centre) / np.float32(len(sample))

    def patch(self, patch: Patch) -> None:
        """Only once, though each arm that shares this asks."""
        if patch is self.last_patch:
            return
        self.last_patch, keys, vectors = patch, patch.keys, patch.catalogue.contents.vectors
        self.terms.patch(patch)
        self.has_vector[keys] = given = vectors.any(axis=1) if vectors.size else np.zeros(len(keys), np.bool_)
        if given.any():
            self._patched.set(keys[given], vectors[given])
        self.described[keys] = self.terms.described[keys] | given
        self.described_cold[keys] = self.described[keys] & self.cold[keys]

    def evidence(self, items: Ints, weights: Floats, keys: Ints) -> Floats:
        """(2, keys): by terms and by vectors, about the log of how much likelier the profile makes each item."""
        found = np.zeros((2, len(keys)), np.float32)
        columns, values = self.terms.profile(items, weights)
        if len(columns):
            cosines = self.terms.along(columns, values, keys)
            lifts = np.log(0.5 + cosines * (0.5 / (values @ self.terms.mean.take(columns))))
            np.multiply(lifts, self.terms.described.take(keys), out=found[0])
        if (direction := self._direction(items, weights)) is not None:
            spread = np.sqrt(max(direction @ self._covariance @ direction, 1e-12))
            found[1] = self._along(direction / np.float32(spread), keys)
        return found

    def cosines(self, item: int, keys: Ints) -> Floats:
        """By terms, or the mean of that and the vectors' where the item has one."""
        asked, whole = np.array([item]), np.ones(1, np.float32)
        cosines = self.terms.along(*self.terms.profile(asked, whole), keys)
        if (direction := self._direction(asked, whole)) is None:
            return cosines
        lengths = np.linalg.norm(self._vectors_of(keys) - self._centre, axis=1)
        return (cosines + self._along(direction, keys) / (lengths * np.linalg.norm(direction) + 1e-12)) / 2

    def near(self, items: Ints, weights: Floats, pool: Pool, count: int) -> Ints:
        """Promising items: by terms, and by vectors among the newest that have one."""
        found = pool.holds(self.terms.sharing(*self.terms.profile(items, weights), count))
        if (direction := self._direction(items, weights)) is None:
            return found
        vectored = pool.derived("text-vectored", lambda: pool.keys[self.has_vector[pool.keys]])
        newest = vectored[-_VECTORS_PER_PROPOSAL * count :]
        if pool.patches:
            fresh = pool.derived("text-fresh", lambda: pool.fresh[self.has_vector[pool.fresh]], pool.patches)
            newest = pool.distinct(newest, fresh[-_VECTORS_PER_PROPOSAL * count :])
        return np.append(found, best(newest, self._along(direction, newest), count))

    def _direction(self, items: Ints, weights: Floats) -> Floats | None:
        if self.vectors is None or not (given := self.has_vector[items]).any():
            return None
        return weights[given] @ (self._vectors_of(items[given]) - self._centre)

    def _vectors_of(self, keys: Ints) -> Floats:
        assert self.vectors is not None
        return self._patched.applied(keys, self.vectors.take(keys, axis=0, mode="clip"))

    def _along(self, direction: Floats, keys: Ints) -> Floats:
        assert self.vectors is not None
        if 4 * len(keys) > len(self.vectors) and self.last_patch is None:
            products = (self.vectors @ direction).take(keys, mode="clip")
        else:
            products = self._vectors_of(keys) @ direction
        return (products - self._centre @ direction) * self.has_vector[keys]


@dataclass
class Text(Signal):
    """The two features are one measure: for cold items, which are those not `proven`, and for the others.

    `strengths` weigh the terms' evidence and the vectors'. Items' text is the live catalogue's. `table` is that
    of the catalogue which the version stores, where it stores one.
    """

    kind = "text"

    loyalties: TermLoyalties
    strengths: Floats
    proven: Mask
    table: TermTable | None = None

    def __post_init__(self) -> None:
        self._latest: TextLikeness | None = None

    @classmethod
    def fit(cls, past: Past) -> Self:
        timelines, postings = past.timelines, Postings.of(past.catalogue)
        users, positive = np.arange(len(timelines)).repeat(np.diff(timelines.offsets)), timelines.effects > 0
        liked = indicator(users[positive], timelines.items[positive], (len(timelines), past.n_items))
        text = cls(
            TermLoyalties.fit(postings, liked, past.ranks), _PRIOR_STRENGTHS, past.ranks.total(liked.sum(axis=0)) > 0
        )
        terms = TermVectors(TermTable.of(postings, text.loyalties), text.loyalties)
        likeness = TextLikeness(past.catalogue, terms, text.proven)
        return replace(text, strengths=_strengths(likeness, liked, past.ranks)) if likeness.described.any() else text

    @property
    def prior(self) -> Sequence[float]:
        return 1.0, 0.0

    @property
    def standing(self) -> Sequence[int]:
        return (0,)

    def prepare(self, catalogue: Catalogue, previous: TextLikeness | None) -> TextLikeness:
        # Kept here rather than taken from `previous`, so that an experiment's arms share one.
        likeness, table = self._latest, self.table
        if likeness is None or likeness.last_patch or not _same_text(catalogue, likeness.catalogue):
            if table is None or (table.stored_at, len(table.described)) != (
                catalogue.stored_at,
                len(catalogue.available),
            ):
                table = TermTable.of(Postings.of(catalogue), self.loyalties)
            self._latest = likeness = TextLikeness(catalogue, TermVectors(table, self.loyalties), self.proven)
        return likeness

    def describe(self, history: History, candidates: Candidates, used: Sequence[bool], features: Floats) -> None:
        likeness: TextLikeness = candidates.prepared[self.kind]
        places, keys, rows = _described(candidates.keys, likeness.described, likeness.cold, *used)
        if len(keys):
            _place(likeness.evidence(*_profile(history, likeness), keys), self.strengths, rows, places, features)

    def propose(self, history: History, pool: Pool, count: int) -> Ints:
        likeness: TextLikeness = pool.prepared[self.kind]
        # Each proposal costs every list time, and other signals find the proven items.
        needed = likeness.described_cold
        if not len(history.liked) or not (
            pool.derived("text-needed", lambda: needed[pool.keys].any())
            or pool.derived("text-needed now", lambda: needed[pool.fresh].any(), pool.patches)
        ):
            return NO_ITEMS
        return self.alike(history, pool, count)

    def alike(self, history: History, pool: Pool, count: int) -> Ints:
        """Promising items, proven or not."""
        likeness: TextLikeness = pool.prepared[self.kind]
        described = likeness.described.take(history.liked, mode="clip").any()
        return likeness.near(*_profile(history, likeness), pool, count) if described else NO_ITEMS

    def evidence(self, history: History, candidates: Candidates) -> Floats:
        """The one measure, for proven items and cold ones."""
        features = np.zeros((2, len(candidates.keys)), np.float32)
        self.describe(history, candidates, (True, True), features)
        return features[0] + features[1]

    def reasons(self, history: History, items: Ints, pool: Pool, now: float) -> list[Reason]:
        likeness: TextLikeness = pool.prepared[self.kind]
        liked = history.liked[history.liked < len(likeness.cold)]
        return [_reason(likeness, item, liked[liked != item]) for item in items.tolist()]


def _reason(likeness: TextLikeness, item: int, others: Ints) -> Reason:
    cosines = likeness.cosines(item, others)
    if not cosines.max(initial=0) > 0:
        return Reason("its description suits this user")
    return Reason("described much like {}", int(others[cosines.argmax()]))


def _same_text(catalogue: Catalogue, other: Catalogue) -> bool:
    same_groups = same_groupings(catalogue.groups, other.groups)
    return same_groups and catalogue.contents is other.contents and len(catalogue.available) == len(other.available)


def _profile(history: History, likeness: TextLikeness) -> tuple[Ints, Floats]:
    def remember(_: History) -> Ints:
        whole = len(history.items) <= _REMEMBERED
        return history.liked if whole else distinct(history.items[history.effects > 0][-_REMEMBERED:])

    latest, fades = history.recent(0)
    return _weigh(history.derived(Text.kind, remember), latest, fades[_FADE], len(likeness.cold))


@kernel()
def _weigh(remembered: Ints, latest: Ints, fades: Floats, n_items: int) -> tuple[Ints, Floats]:
    room, size = len(remembered) + len(latest), 0
    items, weights = np.empty(room, np.int32), np.empty(room, np.float32)
    for item in remembered:
        items[size], weights[size], size = item, 0.5 / len(remembered), size + (item < n_items)
    for event, item in enumerate(latest):
        items[size], weights[size], size = item, 0.5 * fades[event], size + (item < n_items and fades[event] > 1e-6)
    return items[:size], weights[:size]


@kernel()
def _described(keys: Ints, described: Mask, is_cold: Mask, cold: bool, proven: bool) -> tuple[Ints, Ints, Ints]:
    """The wanted items that have something to go on: their places, their keys, and which feature is theirs."""
    found, size = np.empty((3, len(keys)), np.int32), 0
    for place, key in enumerate(keys):
        found[0, size], found[1, size], found[2, size] = place, key, not is_cold[key]
        size += described[key] & (cold if is_cold[key] else proven)
    return found[0, :size], found[1, :size], found[2, :size]


@kernel("features", fastmath=True)
def _place(evidence: Floats, strengths: Floats, rows: Ints, places: Ints, features: Floats) -> None:
    for at, place in enumerate(places):
        features[rows[at], place] = strengths[0] * evidence[0, at] + strengths[1] * evidence[1, at]


def _strengths(likeness: TextLikeness, liked: csr_array, ranks: Ranks) -> Floats:
    """By a softmax that is to pick one of a user's items from random ones, knowing only the user's others."""
    rng, proven = np.random.default_rng(0), np.flatnonzero(~likeness.cold)
    trials = [np.zeros((2, 1 + _RIVALS), np.float32)]
    users = rng.permutation(np.flatnonzero(np.diff(liked.indptr) > 1))
    for user in users[: ranks.quota(len(users), _TRIALS)]:
        own = rng.permutation(liked.indices[liked.indptr[user] : liked.indptr[user + 1]])
        others, keys = own[1:_REMEMBERED], np.append(own[0], rng.choice(proven, _RIVALS))
        evidence = likeness.evidence(others, np.full(len(others), 1 / len(others), np.float32), keys)
        # The profile's own items are no rivals: they would match it perfectly.
        trials.append(np.where(np.isin(keys, others), np.float32(0), evidence))
    features, strengths = np.array(trials, np.float64), _PRIOR_STRENGTHS.astype(np.float64)
    for _ in range(8):
        logits = strengths @ features
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        centred = features - features @ shares[:, :, None]
        slopes = ranks.total(centred[:, :, 0].sum(axis=0)) - _RIDGE * (strengths - _PRIOR_STRENGTHS)
        curvature = ranks.total(((centred * shares[:, None]) @ centred.mT).sum(axis=0)) + _RIDGE * np.eye(2)
        strengths += np.linalg.solve(curvature, slopes).clip(-0.4, 0.4)
    # Where behaviour cannot tell, a little is left, so that new items are still ordered by their text.
    return np.maximum(strengths, 0.05).astype(np.float32)
