"""Which list an event belongs to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from multifr.audit.log.rows import ListRow, has_hit, lists_with, rank_in
from multifr.store.audit.list_tables import feedback, lists
from multifr.store.database import in_chunks

# Lists that came this close together are taken to have been on the screen together.
TOGETHER_SECONDS = 60
_MOST_RECENT_LISTS = 100

Event = Row[Any]

_RECENT = (
    select(*lists.c["id", "served_at", "first_rank", "items", "relevant"], func.length(lists.c.limits).label("limited"))
    .where(lists.c.visitor == bindparam("who"), lists.c.served_at.between(bindparam("since"), bindparam("until")))
    .order_by(lists.c.served_at.desc(), lists.c.id.desc())
    .limit(_MOST_RECENT_LISTS)
)


def rightful_lists(traffic: Connection, events: Sequence[Event], window: float) -> list[tuple[Event, int]]:
    """Leaves out events that have no list. Adds stored ones whose list may have changed with these."""
    credited = _feedback_lists(traffic, [event for event in events if event.revenue >= 0], window)
    purchases = {event.id: (event, number) for event, number in credited if event.revenue > 0}
    refunds = (event for event in events if event.revenue < 0)
    return credited + [(event, number) for event in refunds if (number := _refunded_list(traffic, event, purchases))]


def _refunded_list(traffic: Connection, refund: Event, purchases: Mapping[int, tuple[Event, int]]) -> int | None:
    """That of the user's last purchase of the item, however long ago. `purchases` have just been credited."""
    same = feedback.c.visitor == refund.visitor, feedback.c.item == refund.item, feedback.c.revenue > 0
    # The time of an event with a request id is when the log met it.
    before = (feedback.c.occurred_at <= refund.occurred_at) | feedback.c.request_id.is_not(None)
    earlier = select(feedback.c.id, feedback.c.list).where(*same, before)
    last = traffic.execute(earlier.order_by(feedback.c.occurred_at.desc(), feedback.c.id.desc()).limit(1)).first()
    return None if last is None else purchases[last.id][1] if last.id in purchases else last.list


def _feedback_lists(traffic: Connection, events: Sequence[Event], window: float) -> list[tuple[Event, int]]:
    credited: list[tuple[Event, int]] = []
    hits: dict[int, tuple[int, float]] = {}
    for event, page in _named_pages(traffic, [event for event in events if event.request_id]):
        credited.append((event, page.id))
        if rank_in(page, event.item):
            hits[page.id] = event.visitor, page.served_at
    unlisted = {}
    for event in (event for event in events if not event.request_id):
        recent = _recent_lists(traffic, event, window)
        if holders := _together([row for row in recent if rank_in(row, event.item)]):
            best = min(holders, key=lambda row: rank_in(row, event.item))
            credited.append((event, best.id))
            hits[best.id] = event.visitor, best.served_at
        else:
            unlisted[event.id] = event, _together(recent)
    for event in _unlisted_near(traffic, hits, {event.id for event in events}):
        unlisted[event.id] = event, _together(_recent_lists(traffic, event, window))
    for event, shown in unlisted.values():
        if shown:
            # Beside a hit, or else in the least narrowed list, as it would be had the user loaded that list alone.
            best = max(shown, key=lambda row: (row.id in hits or has_hit(row), -row.limited))
            credited.append((event, best.id))
    return credited


def _named_pages(traffic: Connection, events: Sequence[Event]) -> list[tuple[Event, ListRow]]:
    """Any page's request id names the whole list, and the event goes to the page that held its item."""
    rows = lists_with(traffic, "request_id", list({event.request_id for event in events}))
    by_name = {(row.visitor, row.request_id): row for row in rows}
    named = [(event, row) for event in events if (row := by_name.get((event.visitor, event.request_id)))]
    first_pages = list({row.first_page or row.request_id for event, row in named if not rank_in(row, event.item)})
    pages = defaultdict(list)
    for column in ("request_id", "first_page"):
        for page in sorted(lists_with(traffic, column, first_pages), reverse=True):
            pages[page.visitor, page.first_page or page.request_id].append(page)

    def holder(event: Event, row: ListRow) -> ListRow:
        others = pages[row.visitor, row.first_page or row.request_id]
        return next((page for page in (row, *others) if rank_in(page, event.item)), row)

    return [(event, holder(event, row)) for event, row in named]


def _recent_lists(traffic: Connection, event: Event, window: float) -> Sequence[Any]:
    """The latest first."""
    within = {"who": event.visitor, "since": event.occurred_at - window, "until": event.occurred_at}
    return traffic.execute(_RECENT, within).all()


def _together(recent: Sequence[Row[Any]]) -> list[Row[Any]]:
    return [row for row in recent if row.served_at >= recent[0].served_at - TOGETHER_SECONDS]


def _unlisted_near(traffic: Connection, hits: dict[int, tuple[int, float]], known: set[int]) -> list[Event]:
    """Events without a request id that count as misses of a list beside one of these."""
    moments = defaultdict(list)
    for visitor, served_at in hits.values():
        moments[visitor].append(served_at)
    since = min((served_at for _, served_at in hits.values()), default=0)
    credited = select(feedback, *lists.c["served_at", "first_rank", "items"]).join(lists, lists.c.id == feedback.c.list)
    # Adding zero keeps the planner on the index of visitors.
    credited = credited.where(
        feedback.c.request_id.is_(None), feedback.c.revenue >= 0, feedback.c.occurred_at + 0 >= since
    )
    return [
        event
        for chunk in in_chunks(list(moments))
        for event in traffic.execute(credited.where(feedback.c.visitor.in_(chunk)))
        if event.id not in known
        and not rank_in(event, event.item)
        and any(abs(event.served_at - moment) <= TOGETHER_SECONDS for moment in moments[event.visitor])
    ]
