"""Crediting feedback to lists, whichever of the two arrives first.

Each list stores its relevant items. When they change, the list's old figures leave the rollups and its new ones enter.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, Select, bindparam, case, select, update

from multifr.audit.log import rollups
from multifr.audit.log.context import Context
from multifr.audit.log.relevance import relevant_items
from multifr.audit.log.rows import lists_with
from multifr.audit.log.turn import Turn
from multifr.store.database import in_chunks
from multifr.store.list_tables import feedback, lists

_CREDIT = update(feedback).where(feedback.c.id == bindparam("event")).values(list=bindparam("to"))
_SET_RELEVANT = update(lists).where(lists.c.id == bindparam("list")).values(relevant=bindparam("keys"))


def attribute(turn: Turn, context: Context, most_rows: int) -> bool:
    progress, window = turn.progress, turn.store.settings.feedback_window_minutes * 60
    if progress.matched_list < progress.last_list:
        after, progress.matched_list = progress.matched_list, min(progress.matched_list + most_rows, progress.last_list)
        which = [feedback.c.id.in_(chunk) for chunk in in_chunks(_unsettled_by_lists(turn, after, window))]
    elif progress.matched_feedback < progress.last_feedback:
        after = progress.matched_feedback
        progress.matched_feedback = min(after + most_rows, progress.last_feedback)
        which = [feedback.c.id.between(after + 1, progress.matched_feedback)]
    else:
        return False
    events = [row for some in which for row in turn.traffic.execute(_with_rightful_list(window).where(some))]
    _move(turn, context, [event for event in events if event.rightful not in (None, event.list)])
    return True


def _unsettled_by_lists(turn: Turn, after: int, window: float) -> list[int]:
    """Feedback that was matched before these lists arrived, and may belong to one of them."""
    arrived = select(lists.c.visitor, lists.c.served_at, lists.c.request_id)
    rows = turn.traffic.execute(arrived.where(lists.c.id.between(after + 1, turn.progress.matched_list))).all()
    if not rows:
        return []
    visitors, times, ids = map(set, zip(*rows, strict=True))
    event = feedback.c
    timed = event.request_id.is_(None), event.occurred_at.between(min(times), max(times) + window)
    waiting = event.list.is_(None), event.request_id.is_not(None), event.request_id.between(min(ids), max(ids))
    return [
        row.id
        for which in (timed, waiting)
        for row in turn.traffic.execute(select(event.id, event.visitor).where(*which))
        if row.visitor in visitors
    ]


def _with_rightful_list(window: float) -> Select[*tuple[Any, ...]]:
    event = feedback.c
    latest = select(lists.c.id).where(
        lists.c.visitor == event.visitor, lists.c.served_at.between(event.occurred_at - window, event.occurred_at)
    )
    latest = latest.order_by(lists.c.served_at.desc(), lists.c.id.desc()).limit(1)
    # Adding zero keeps the planner on the index of request ids: a busy user has very many lists.
    named = select(lists.c.id).where(lists.c.request_id == event.request_id, lists.c.visitor + 0 == event.visitor)
    rightful = case((event.request_id.is_(None), latest.scalar_subquery()), else_=named.limit(1).scalar_subquery())
    return select(feedback, rightful.label("rightful"))


def _move(turn: Turn, context: Context, moved: Sequence[Row[Any]]) -> None:
    turn.write(_CREDIT, [{"event": event.id, "to": event.rightful} for event in moved])
    touched = list({number for event in moved for number in (event.list, event.rightful) if number is not None})
    moved_ids = {event.id for event in moved}
    events = defaultdict(list)
    for event in moved:
        events[event.rightful].append(event)
    for chunk in in_chunks(touched):
        for event in turn.traffic.execute(select(feedback).where(feedback.c.list.in_(chunk))):
            if event.id not in moved_ids:
                events[event.list].append(event)
    rows = lists_with(turn.traffic, "id", touched)
    before, after = [], []
    for row, relevant in zip(rows, relevant_items(turn.traffic, context, rows, events), strict=True):
        if relevant != row.relevant:
            before.append(row)
            after.append(row._replace(relevant=relevant))
    rollups.revise(turn, before, after)
    turn.write(_SET_RELEVANT, [{"list": row.id, "keys": row.relevant} for row in after])
