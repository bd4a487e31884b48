"""The lists that one visitor was served."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from pydantic import Field

from multifr.audit.replies import Reply
from multifr.audit.view import View
from multifr.store.entities.ids import ids_of
from multifr.store.entities.members import ITEMS
from multifr.store.log.slots import slots_of_visitors


class ShownItem(Reply):
    item_id: str | None
    rank: int
    seen: bool
    """Whether an impression reported its tile."""
    clicked: bool


class ShownList(Reply):
    request_id: str
    served_at: datetime
    placement: str | None
    arm: str | None
    policy: str
    model_version: str
    items: list[ShownItem] = Field(default=[])


class ShownLists(Reply):
    lists: list[ShownList]


def shown_lists(view: View, visitors: Sequence[int]) -> ShownLists:
    slots, lists = slots_of_visitors(view.log, visitors), dict[str, ShownList]()
    names = view.context.store.records.fetch(ids_of, ITEMS, np.unique([slot["item"] for slot in slots]))
    for slot in slots:
        if slot["request_id"] not in lists:
            lists[slot["request_id"]] = ShownList.model_validate(slot)
        lists[slot["request_id"]].items.append(ShownItem.model_validate(slot | {"item_id": names.get(slot["item"])}))
    return ShownLists(lists=list(lists.values()))
