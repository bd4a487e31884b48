"""The two-valued sensitive variable of the objectives that compare a protected group with the rest."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from multifr.data.groups import fold
from multifr.data.ranks import ALONE
from multifr.errors import InvalidInput
from multifr.models.problem import Problem, with_popularity
from multifr.recipe import ExtraObjective

Side = Literal["user", "item"]


@dataclass(frozen=True)
class Sensitive:
    """`groups` has a row per user or item key: (1, 0) for the rest, (0, 1) if protected, (0, 0) without a label."""

    side: Side
    attribute: str
    groups: Tensor


def sensitive_variable(wanted: ExtraObjective, problem: Problem, sides: tuple[Side, ...]) -> Sensitive:
    train = problem.train
    groupings = {"user": train.user_groups, "item": with_popularity(train, problem.positives)}
    known = {fold(name): (side, name) for side in reversed(sides) for name in groupings[side]}
    if fold(wanted.attribute) not in known:
        raise InvalidInput(
            f"extra_objectives: {wanted.kind} needs a {' or '.join(sides)} attribute, not {wanted.attribute!r}. "
            f"Name a known one: {', '.join(sorted(known)) or 'none so far'}."
        )
    side, attribute = known[fold(wanted.attribute)]
    given = [(each.kind, fold(each.attribute)) for each in problem.recipe.extra_objectives]
    if given.count((wanted.kind, fold(attribute))) > 1:
        raise InvalidInput(f"extra_objectives: {wanted.kind} is given twice for {attribute!r}. Keep one.")
    grouping = groupings[side][attribute]
    positives = np.diff(train.liked.indptr) if side == "user" else problem.positives
    ranks = problem.runtime.ranks if side == "user" else ALONE
    busiest = int(ranks.total(grouping.totals(positives)).argmax())
    group = busiest if wanted.group is None else grouping.find(wanted.group)
    if group is None:
        raise InvalidInput(f"extra_objectives: {attribute!r} has no group {wanted.group!r}. Check its spelling.")
    inside = np.isin(np.arange(len(positives)), grouping.members(group))
    outside = (grouping.codes >= 0) & ~inside
    if not (ranks.count(positives[inside]) and ranks.count(positives[outside])):
        raise InvalidInput(f"extra_objectives: {attribute!r} needs positives in two groups. Leave it out.")
    groups = np.column_stack([inside, outside] if wanted.group is None else [outside, inside])
    return Sensitive(side, attribute, problem.runtime.tensor(groups, torch.float32))
