"""A trained version, as serving needs it: plain arrays that can be memory-mapped and shared between processes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Self, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from multifr.data.arrays import Floats, Histories, Ints, Mask
from multifr.data.groups import Grouping, popularity_groups
from multifr.errors import Conflict
from multifr.fairness.budget import BudgetCurve
from multifr.scoring.foldin import FoldIn
from multifr.scoring.index import BlockIndex

FORMAT = 1


@dataclass(frozen=True)
class ItemModel:
    """All that ranking needs to know of the items. Row numbers are item keys.

    `spread` is σ, the median user's spread of best scores. `steady_slots` are the slot counts at which prices settle.
    """

    factors: Floats
    positives: Ints
    mean_vector: Floats
    typical_vector: Floats
    spread: float
    steady_slots: Floats
    index: BlockIndex | None


@dataclass(frozen=True)
class HeldOutSample:
    """Some users as the model saw them before the refit, with the positives it had not seen. Row i is `users[i]`."""

    users: Ints
    vectors: Floats
    seen: Histories
    relevant: Histories
    top_k_ndcg: Floats
    items: ItemModel


@dataclass(frozen=True)
class Calibration:
    """What the accuracy budget buys, and the sample on which that was measured."""

    curve: BudgetCurve
    sample: HeldOutSample

    def beta(self, accuracy_budget: float) -> float:
        return self.curve.beta(accuracy_budget)

    def figures(self, accuracy_budget: float) -> dict[str, float]:
        return self.curve.figures(accuracy_budget)


@dataclass(frozen=True)
class ServingModel:
    """`merit` is each item's mean predicted relevance. No user's attributes are held."""

    user_factors: Floats
    items: ItemModel
    liked: Histories
    seen: Histories
    merit: Floats
    fold_in: FoldIn
    calibration: Calibration
    accuracy_budget: float

    @property
    def item_factors(self) -> Floats:
        return self.items.factors

    @property
    def positives(self) -> Ints:
        return self.items.positives

    @property
    def n_items(self) -> int:
        return len(self.items.factors)

    @cached_property
    def popularity(self) -> Grouping:
        return popularity_groups(self.positives)

    def knows(self, user: int) -> bool:
        offsets = self.liked.offsets
        return bool(0 <= user < len(offsets) - 1 and offsets[user + 1] > offsets[user])

    def user_vector(self, user: int, liked_since: Ints) -> Floats | None:
        """The trained vector, moved by later positives; a newcomer's fold-in; or None with nothing to go on."""
        trained = self.user_factors[user] if self.knows(user) else None
        if not len(liked_since):
            return trained
        history = self.liked.of(user)
        new = np.array(sorted(set(liked_since[liked_since < self.n_items].tolist())), np.intp)
        new = new[(self.positives[new] > 0) & (history.searchsorted(new) == history.searchsorted(new, "right"))]
        if not len(new):
            return trained
        if trained is None:
            return self.fold_in.vector(self.item_factors[new])
        return trained + self.fold_in.shift(self.item_factors.take(history, axis=0), self.item_factors[new])

    def without_users(self, keys: Ints) -> Self:
        """With nothing left of these users. It is this very model if it held nothing of them."""
        gone, sample = np.isin(np.arange(len(self.user_factors)), keys), self.calibration.sample
        if not (self.user_factors[gone].any() or np.diff(self.seen.offsets)[gone].any()):
            return self
        kept = ~np.isin(sample.users, keys)
        sample = replace(
            sample,
            **{name: getattr(sample, name)[kept] for name in ("users", "vectors", "top_k_ndcg")},
            **{
                name: Histories.from_matrix(getattr(sample, name).to_matrix(self.n_items)[kept])
                for name in ("seen", "relevant")
            },
        )
        return replace(
            self,
            user_factors=np.where(gone[:, None], 0, self.user_factors),
            liked=_emptied(self.liked, gone),
            seen=_emptied(self.seen, gone),
            calibration=replace(self.calibration, sample=sample),
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {"format": np.array([FORMAT]), **_flatten(self, "")}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Shares the given arrays' memory."""
        if (found := int(arrays["format"][0])) > FORMAT:
            raise Conflict(f"This version has format {found}, from a newer release. Upgrade multifr.")
        return _restore(cls, arrays, "")


def _emptied(histories: Histories, users: Mask) -> Histories:
    lengths = np.diff(histories.offsets)
    return Histories(np.append(0, np.cumsum(lengths * ~users)), histories.items[np.repeat(~users, lengths)])


def _flatten(part: Any, prefix: str) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {}
    for field in fields(part):
        value = getattr(part, field.name)
        if is_dataclass(value):
            arrays |= _flatten(value, f"{prefix}{field.name}-")
        elif value is not None:
            arrays[prefix + field.name] = np.atleast_1d(value)
    return arrays


def _restore(kind: Any, arrays: Mapping[str, NDArray[Any]], prefix: str) -> Any:
    values: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        path = prefix + name
        if nested := next((option for option in (hint, *get_args(hint)) if is_dataclass(option)), None):
            stored = any(key.startswith(f"{path}-") for key in arrays)
            values[name] = _restore(nested, arrays, f"{path}-") if stored else None
        elif hint in (int, float):
            values[name] = hint(arrays[path][0])
        else:
            # Slices of the memmap subclass are several times slower to make than those of a plain view.
            values[name] = np.asarray(arrays[path])
    return kind(**values)
