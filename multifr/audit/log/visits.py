"""Which lists make one visit, and which pages one list.

A user who loads more pages or rows, or retries, has not been served worse. So each list is marked where it only adds to
a visit, and a user's figures count visits. The audit never mixes policies, but shows placements together and apart, so
a list is in two visits: one among its policy's lists, and one among its placement's.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection

from multifr.audit.log.rows import ListRow, Segment, has_hit, item_keys, read_lists
from multifr.audit.log.tallies import Mark
from multifr.data.arrays import GUEST
from multifr.store.audit.list_tables import IS_ANSWERED, lists
from multifr.store.database import in_chunks

_IN_ORDER = attrgetter("served_at", "id")
_LATER_LIST = int(Mark.LATER_LIST | Mark.LATER_LIST_IN_PLACEMENT)
_LATER_ANSWER = int(Mark.LATER_ANSWER | Mark.LATER_ANSWER_IN_PLACEMENT)


class _Level(NamedTuple):
    """`column` holds the number of the list that opened the visit. `shared` are the fields that its segments share."""

    column: str
    shared: tuple[str, ...]
    later_list: int
    later_answer: int


_LEVELS = (
    _Level("visit", ("policy",), int(Mark.LATER_LIST), int(Mark.LATER_ANSWER)),
    _Level(
        "placement_visit",
        ("policy", "placement"),
        int(Mark.LATER_LIST_IN_PLACEMENT),
        int(Mark.LATER_ANSWER_IN_PLACEMENT),
    ),
)


def into_visits(
    traffic: Connection, rows: Sequence[ListRow], segments: Mapping[int, Segment], pause: float, *, stored: bool = False
) -> list[ListRow]:
    """`rows` in order of time. A visit ends after `pause` seconds without a list.

    New rows continue the visits of those in the table. Of `stored` rows, each user's first stays in its visit.
    """
    rows = sorted(rows, key=_IN_ORDER)
    looked_up: dict[frozenset[int], Sequence[Any]] = {}
    columns = []
    for place, level in enumerate(_LEVELS):
        scope_of = {number: attrgetter(*level.shared)(segment) for number, segment in segments.items()}
        latest: dict[tuple[object, int], tuple[float, int]] = {}
        for scope in () if stored else {scope_of[row.segment] for row in rows}:
            numbers = frozenset(number for number in segments if scope_of[number] == scope)
            if numbers not in looked_up:
                visitors = {row.visitor for row in rows if row.segment in numbers} - {GUEST}
                looked_up[numbers] = _latest_lists(traffic, visitors, numbers, rows[0].served_at - pause)
            latest |= {(scope, visitor): (moment, ids[place]) for visitor, moment, *ids in looked_up[numbers]}
        visits = []
        for row in rows:
            key = scope_of[row.segment], row.visitor
            moment, visit = latest.get(key, (row.served_at, getattr(row, level.column)))
            if not visit or abs(row.served_at - moment) > pause or row.visitor == GUEST:
                moment, visit = row.served_at, row.id
            latest[key] = max(moment, row.served_at), visit
            visits.append(visit)
        columns.append(visits)
    whole, placed = _LEVELS
    return [
        row._replace(
            visit=visit,
            placement_visit=within,
            marks=row.marks & ~_LATER_LIST
            | whole.later_list * (visit != row.id)
            | placed.later_list * (within != row.id),
        )
        for row, visit, within in zip(rows, *columns, strict=True)
    ]


def _latest_lists(
    traffic: Connection, visitors: Collection[int], segments: Collection[int], since: float
) -> Sequence[Any]:
    """One step down the index for each visitor, since a busy one has very many lists."""
    if not visitors:
        return []
    latest = f"""
        SELECT id FROM lists WHERE visitor = who.column1 AND served_at >= {since:f}
        AND segment + 0 IN ({",".join(map(str, segments))}) ORDER BY served_at DESC LIMIT 1"""
    each = f"SELECT ({latest}) AS id FROM (VALUES {','.join(f'({visitor:d})' for visitor in visitors)}) AS who"
    query = f"SELECT visitor, served_at, visit, placement_visit FROM ({each}) AS latest JOIN lists USING (id)"
    return traffic.exec_driver_sql(query).all()


def answered_beside(traffic: Connection, before: Sequence[ListRow], after: Sequence[ListRow]) -> list[ListRow]:
    """The other lists with feedback whose marks may change with these rows."""
    first_pages = list({row.first_page for row in after if row.first_page})
    is_first = lists.c.marks.bitwise_and(_LATER_ANSWER) != _LATER_ANSWER
    needed = [is_first | (lists.c.ideal_hits > 0) | lists.c.request_id.in_(first_pages)]
    # A later answer stays one unless an earlier is withdrawn, and a busy user's visit has very many.
    if any(old.relevant and not new.relevant for old, new in zip(before, after, strict=True)):
        needed = []
    known = {row.id for row in before}
    return [
        row
        for chunk in in_chunks(list({row.visit for row in after} - {0}))
        for row in read_lists(traffic, lists.c.visit.in_(chunk), IS_ANSWERED, *needed)
        if row.id not in known
    ]


def with_answers_marked(rows: Iterable[ListRow]) -> list[ListRow]:
    """Each visit and each list is answered once, however many of its parts drew feedback."""
    marked, pages = [], defaultdict(list)
    for row in sorted(rows, key=_IN_ORDER):
        row = row._replace(marks=row.marks & _LATER_LIST, ideal_hits=0)
        if row.relevant:
            pages[row.visit or row.id, row.first_page or row.request_id].append(row)
        else:
            marked.append(row)
    answered = set()
    for first, *others in pages.values():
        ideal_hits = _ideal_hits([first, *others]) if others or first.first_page else 0
        marks = first.marks
        for level in _LEVELS:
            visit = level.column, getattr(first, level.column) or first.id
            marks |= level.later_answer * (visit in answered)
            answered.add(visit)
        marked.append(first._replace(marks=marks, ideal_hits=ideal_hits))
        marked += [row._replace(marks=row.marks | int(Mark.LATER_PAGE), ideal_hits=ideal_hits) for row in others]
    return marked


def _ideal_hits(pages: Sequence[ListRow]) -> int:
    """The list ends with its last page that holds a hit, so that loading one more cannot raise the ideal."""
    relevant = {item for page in pages for item in item_keys(page.relevant).tolist()}
    length = max((page.first_rank + len(item_keys(page.items)) - 1 for page in pages if has_hit(page)), default=1)
    return min(len(relevant), length)
