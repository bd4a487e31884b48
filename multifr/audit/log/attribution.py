"""Crediting feedback to lists, whichever of the two arrives first.

Each list stores its relevant items. When they change, the list's old figures leave the rollups and its new ones enter.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sqlalchemy import bindparam, exists, select, update

from multifr.audit.log import rollups
from multifr.audit.log.context import Context
from multifr.audit.log.crediting import Event, rightful_lists
from multifr.audit.log.relevance import relevant_items
from multifr.audit.log.rows import ListRow, item_keys, lists_with, rank_in
from multifr.audit.log.turn import Turn
from multifr.audit.log.visits import answered_beside, with_answers_marked
from multifr.store.audit.list_tables import feedback, lists
from multifr.store.database import in_chunks

_EVENT = feedback.c
_CREDIT = update(feedback).where(_EVENT.id == bindparam("event")).values(list=bindparam("to"))


def attribute(turn: Turn, context: Context, most_rows: int) -> bool:
    progress = turn.progress
    if progress.matched_list < progress.last_list:
        after, progress.matched_list = progress.matched_list, min(progress.matched_list + most_rows, progress.last_list)
        which = [_EVENT.id.in_(chunk) for chunk in in_chunks(_unsettled_by_lists(turn, after))]
    elif progress.matched_feedback < progress.last_feedback:
        after = progress.matched_feedback
        progress.matched_feedback = min(after + most_rows, progress.last_feedback)
        which = [_EVENT.id.between(after + 1, progress.matched_feedback)]
    else:
        return False
    recent = lists.c.served_at.between(_EVENT.occurred_at - turn.window, _EVENT.occurred_at)
    was_served = exists().where(lists.c.visitor == _EVENT.visitor, recent)
    may_have_list = _EVENT.request_id.is_not(None) | (_EVENT.revenue < 0) | was_served
    events = [row for some in which for row in turn.traffic.execute(select(feedback).where(some, may_have_list))]
    credited = rightful_lists(turn.traffic, events, turn.window)
    _move(turn, context, [(event, rightful) for event, rightful in credited if rightful != event.list])
    return True


def _unsettled_by_lists(turn: Turn, after: int) -> list[int]:
    """Feedback that was matched before these lists arrived, and may belong to one of them."""
    arrived = select(*lists.c["visitor", "served_at", "request_id", "first_page"])
    rows = turn.traffic.execute(arrived.where(lists.c.id.between(after + 1, turn.progress.matched_list))).all()
    if not rows:
        return []
    visitors, times, ids, first_pages = map(set, zip(*rows, strict=True))
    timed = _EVENT.request_id.is_(None), _EVENT.occurred_at.between(min(times), max(times) + turn.window)
    waiting = _EVENT.list.is_(None), _EVENT.request_id.is_not(None), _EVENT.request_id.between(min(ids), max(ids))
    on_other_pages = [
        (_EVENT.list.in_(select(lists.c.id).where(lists.c[name].in_(chunk))),)
        for chunk in in_chunks(list(first_pages - {None}))
        for name in ("request_id", "first_page")
    ]
    return sorted(
        {
            row.id
            for which in (timed, waiting, *on_other_pages)
            for row in turn.traffic.execute(select(_EVENT.id, _EVENT.visitor).where(*which))
            if row.visitor in visitors
        }
    )


def withdraw(turn: Turn, context: Context, events: Sequence[Event]) -> None:
    _move(turn, context, [(event, None) for event in events if event.list is not None])


def _move(turn: Turn, context: Context, moved: Sequence[tuple[Event, int | None]]) -> None:
    turn.write(_CREDIT, [{"event": event.id, "to": rightful} for event, rightful in moved])
    touched = list({number for event, rightful in moved for number in (event.list, rightful) if number is not None})
    moved_ids = {event.id for event, _ in moved}
    events = defaultdict(list)
    for event, rightful in moved:
        events[rightful].append(event)
    for chunk in in_chunks(touched):
        for event in turn.traffic.execute(select(feedback).where(_EVENT.list.in_(chunk))):
            if event.id not in moved_ids:
                events[event.list].append(event)
    before = lists_with(turn.traffic, "id", touched)
    liked = {number: [event for event in events[number] if event.revenue >= 0] for number in touched}
    after = [
        row._replace(relevant=keys, revenue=_revenue(row, events[row.id]))
        for row, keys in zip(before, relevant_items(turn.traffic, context, before, liked), strict=True)
    ]
    beside = answered_beside(turn.traffic, before, after)
    rollups.rewrite(turn, before + beside, with_answers_marked(after + beside))


def _revenue(row: ListRow, events: Sequence[Event]) -> bytes | None:
    """A list brings revenue only through the items that it holds."""
    earned = [(rank, event.revenue) for event in events if event.revenue and (rank := rank_in(row, event.item))]
    if not earned:
        return None
    ranks, amounts = np.array(sorted(earned)).T
    return np.bincount(ranks.astype(int) - row.first_rank, amounts, len(item_keys(row.items))).astype("<f8").tobytes()
