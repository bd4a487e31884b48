"""Which list each event belongs to, which lists make one visit, and which pages one list.

All of it follows from one visitor's lists and events, in whatever order those arrived. So after any news their lists
are judged afresh, back to a pause that nothing reaches across.

A user who loads more pages or rows, or retries, has not been served worse. So a list is marked where it only adds to a
visit. The audit never mixes policies, but shows placements together and apart, so a list is in two visits: one among
its policy's lists, and one among its placement's.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import delete, select

from multifr.data.arrays import GUEST
from multifr.store.database import one_of
from multifr.store.log.files import double
from multifr.store.log.served import Segment
from multifr.store.log.tables import feedback, unsettled
from multifr.store.log.turn import Turn

# Lists that came this close together are taken to have been on the screen together.
_TOGETHER_SECONDS = 60
_MOST_RECENT_LISTS = 100
_EVENT = (
    "id BIGINT, visitor BIGINT, item INT, occurred_at DOUBLE, request_id VARCHAR, seen_since DOUBLE, revenue DOUBLE"
)
_NO_FEEDBACK = {
    **dict.fromkeys(("relevant", "ruled_out", "hits"), "[]"),
    **dict.fromkeys(("ndcg", "ideal_hits"), "0"),
    **dict.fromkeys(("answered", "later_answer", "later_answer_in_placement"), "false"),
}
UNANSWERED = ", ".join(f"{value} AS {name}" for name, value in _NO_FEEDBACK.items())


class Miss(NamedTuple):
    """Feedback on an item that its list did not hold. It is relevant only if the list could have."""

    list_id: int
    item: int
    visitor: int
    seen_since: float
    served_at: float
    known_items: int
    limits: bytes
    segment: Segment


def in_visits(lists: str, pause: float) -> str:
    """Marks the lists that follow another within `pause`. A row that has its `active_since` keeps it."""

    def follows(*scope: str) -> str:
        before = f"lag(served_at) OVER (PARTITION BY {', '.join(['visitor', *scope])} ORDER BY served_at, id)"
        return f"coalesce(served_at - {before} <= {double(pause)} AND visitor <> {GUEST}, false)"

    return f"""(
        SELECT * EXCLUDE goes_on REPLACE (max(coalesce(active_since, if(goes_on, NULL, served_at)))
            OVER (PARTITION BY visitor ORDER BY served_at, id) AS active_since)
        FROM (
            SELECT *, {follows()} AS goes_on, {follows("policy")} AS later_list,
                {follows("policy", "placement")} AS later_list_in_placement
            FROM {lists}))"""


def settle(turn: Turn, could_list: Callable[[Sequence[Miss]], list[bool]], most_visitors: int, noted_by: int) -> bool:
    noted = select(*unsettled.c["visitor", "since"]).where(unsettled.c.turn <= noted_by).order_by(unsettled.c.since)
    due = dict[int, float](turn.traffic.execute(noted.limit(most_visitors)).all())
    if not due:
        return False
    turn.execute(delete(unsettled).where(one_of(turn.traffic, unsettled.c.visitor, list(due))))
    if not _load(turn, {visitor: since - turn.window for visitor, since in due.items()}):
        return True
    turn.keep(
        "credits", _CREDITS.format(window=double(turn.window), together=_TOGETHER_SECONDS, most=_MOST_RECENT_LISTS)
    )
    misses = [Miss._make((*row[:-1], turn.segments[row[-1]])) for row in turn.rows(_NEW_MISSES)]
    verdicts = zip(misses, could_list(misses), strict=True) if misses else ()
    turn.load(
        "listable",
        "list BIGINT, item INT",
        [{"list": miss.list_id, "item": miss.item} for miss, could in verdicts if could],
    )
    unmarked = (
        "(SELECT * EXCLUDE (later_list, later_list_in_placement) REPLACE (NULL::DOUBLE AS active_since) FROM theirs)"
    )
    turn.revise("theirs", _JUDGED.format(visits=in_visits(unmarked, turn.window)))
    return True


def _load(turn: Turn, since: dict[int, float]) -> bool:
    """The tables `theirs` and `events`, from so far back that nothing earlier bears on them."""
    while True:
        turn.load("due", "visitor BIGINT, since DOUBLE", [{"visitor": key, "since": at} for key, at in since.items()])
        join = "SEMI JOIN due ON due.visitor = own.visitor AND own.served_at >= due.since"
        if not turn.keep("theirs", f"FROM {turn.search(turn.between(min(since.values())), join)}"):
            return False
        # A page needs its first one, however long ago that came.
        reach = """
            SELECT visitor,
                min(if(first_page IS NULL OR first_page IN (SELECT request_id FROM theirs), active_since, 0))
            FROM theirs GROUP BY visitor"""
        needed = dict(turn.rows(reach))
        recent = feedback.c.occurred_at >= min(since[visitor] for visitor in needed) - turn.window
        stored = select(feedback).where(one_of(turn.traffic, feedback.c.visitor, list(needed)), recent)
        events = [row for row in turn.traffic.execute(stored) if row.occurred_at >= since[row.visitor] - turn.window]
        # So does a refund its purchase.
        needed |= {event.visitor: 0 for event in events if event.revenue < 0}
        if all(moment >= since[visitor] for visitor, moment in needed.items()):
            turn.load("events", _EVENT, [event._asdict() for event in events])
            return True
        since = {visitor: min(moment, since[visitor]) for visitor, moment in needed.items()}


# Each event's list, and its item's rank there if the list held it.
_CREDITS = """
    WITH liked AS (FROM events WHERE revenue >= 0),
    slots AS (
        SELECT id AS list, coalesce(first_page, request_id) AS first_page, unnest(items) AS item,
            unnest(range(first_rank, first_rank + len(items))) AS rank
        FROM theirs),
    -- Any page's request id names the whole list, and the event goes to the page that held its item.
    named AS (
        SELECT DISTINCT ON (event.id) event.id, coalesce(slot.list, page.id) AS list, slot.rank, page.served_at
        FROM liked event JOIN theirs page USING (visitor, request_id)
        LEFT JOIN slots slot ON slot.first_page = coalesce(page.first_page, page.request_id) AND slot.item = event.item
        ORDER BY event.id, slot.list = page.id DESC, slot.list),
    numbered AS MATERIALIZED (
        SELECT id AS list, visitor, served_at, first_rank, items, octet_length(limits) AS narrowing,
            row_number() OVER (PARTITION BY visitor ORDER BY served_at, id) AS number,
            count(*) OVER (PARTITION BY visitor ORDER BY served_at) AS so_far
        FROM theirs),
    recent AS MATERIALIZED (
        SELECT id, list, served_at, narrowing, first_rank - 1 + list_position(items, item) AS rank FROM (
            SELECT event.*, unnest(range(so_far, greatest(so_far - {most}, 0), -1)) AS number
            FROM liked event ASOF JOIN numbered ON event.visitor = numbered.visitor AND occurred_at >= served_at
            WHERE request_id IS NULL)
        JOIN numbered USING (visitor, number) WHERE served_at >= occurred_at - {window}),
    -- Without one it goes to the latest lists that held the item, and of those to where it stood highest.
    held AS (
        SELECT DISTINCT ON (id) id, list, rank FROM recent WHERE rank IS NOT NULL
        QUALIFY served_at >= max(served_at) OVER (PARTITION BY id) - {together}
        ORDER BY id, rank, served_at DESC, list DESC),
    found AS MATERIALIZED (FROM named UNION ALL BY NAME FROM held),
    -- If none did, it goes beside a hit, or else to the least narrowed list, as if the user had loaded that alone.
    missed AS (
        SELECT DISTINCT ON (id) id, list FROM recent ANTI JOIN held USING (id)
        QUALIFY served_at >= max(served_at) OVER (PARTITION BY id) - {together}
        ORDER BY id, list IN (SELECT list FROM found WHERE rank IS NOT NULL) DESC,
            narrowing, served_at DESC, list DESC),
    credited AS MATERIALIZED (FROM liked LEFT JOIN (FROM found UNION ALL BY NAME FROM missed) USING (id)),
    -- A refund follows the last purchase of the item. One with a request id is dated by its list here.
    refunds AS (
        SELECT DISTINCT ON (refund.id) paid.list, item, paid.rank, refund.revenue, refund.seen_since
        FROM events refund JOIN credited paid USING (visitor, item)
        WHERE refund.revenue < 0 AND paid.revenue > 0
            AND least(paid.served_at, paid.occurred_at) <= refund.occurred_at
        ORDER BY refund.id, paid.occurred_at DESC, paid.id DESC)
    SELECT list, item, max(rank) AS rank, sum(revenue ORDER BY revenue) AS revenue, min(seen_since) AS seen_since
    FROM (FROM credited UNION ALL BY NAME FROM refunds) WHERE list IS NOT NULL GROUP BY list, item"""

# Each is judged once, by the catalogue of the time when it arrives.
_NEW_MISSES = """
    SELECT id, item, visitor, coalesce(seen_since, 'infinity'), served_at, known_items, limits, segment
    FROM credits JOIN theirs ON list = id WHERE rank IS NULL AND item NOT IN relevant AND item NOT IN ruled_out"""

_JUDGED = f"""
    WITH visits AS MATERIALIZED (
        SELECT *,
            count_if(NOT later_list) OVER (PARTITION BY visitor, policy ORDER BY served_at, id) AS visit,
            count_if(NOT later_list_in_placement) OVER (PARTITION BY visitor, policy, placement ORDER BY served_at, id)
                AS placement_visit
        FROM {{visits}}),
    feedback AS MATERIALIZED (
        SELECT id, list_sort(list(item) FILTER (counts)) AS relevant,
            list_sort(list(item) FILTER (NOT counts)) AS ruled_out,
            list_sort(list(struct_pack(item, rank := rank::INT, revenue)) FILTER (rank IS NOT NULL)) AS hits
        FROM (
            SELECT id, credits.*, rank IS NOT NULL OR credits.item IN relevant OR listable.item IS NOT NULL AS counts
            FROM credits JOIN theirs ON credits.list = id LEFT JOIN listable USING (list, item))
        GROUP BY id),
    -- The pages that drew feedback are judged as one list. It ends with the last that holds a hit, so that loading one
    -- more cannot raise the ideal.
    pages AS (
        SELECT id, visitor, policy, placement, served_at, visit, placement_visit, feedback.hits,
            row_number() OVER (whole ORDER BY served_at, id) = 1 AS answered,
            count(*) OVER whole > 1 OR first_page IS NOT NULL AS is_paged,
            if(is_paged,
                least(
                    list_unique(flatten(list(feedback.relevant) OVER whole)),
                    max(if(feedback.hits IS NULL, 1, first_rank + len(items) - 1)) OVER whole),
                len(feedback.relevant))::INT AS ideal_hits,
            if(is_paged, 1, first_rank) AS ideal_from, len(items) AS length
        FROM visits JOIN feedback USING (id) WHERE feedback.relevant IS NOT NULL
        WINDOW whole AS (PARTITION BY visitor, policy, visit, coalesce(first_page, request_id))),
    answers AS (
        SELECT id, answered, ideal_hits,
            list_sum([1 / log2(hit.rank + 1) FOR hit IN hits]) / list_sum([
                1 / log2(rank + 1)
                FOR rank IN range(ideal_from, ideal_from + if(is_paged, ideal_hits, least(ideal_hits, length)))
            ]) AS ndcg,
            answered AND row_number() OVER (PARTITION BY visitor, policy, visit, answered ORDER BY served_at, id) > 1
                AS later_answer,
            answered AND row_number() OVER (
                PARTITION BY visitor, policy, placement, placement_visit, answered ORDER BY served_at, id) > 1
                AS later_answer_in_placement
        FROM pages)
    FROM theirs WHERE false UNION ALL BY NAME
    SELECT visits.* EXCLUDE (visit, placement_visit)
        REPLACE ({", ".join(f"coalesce(news.{name}, {value}) AS {name}" for name, value in _NO_FEEDBACK.items())})
    FROM visits LEFT JOIN (FROM feedback LEFT JOIN answers USING (id)) news USING (id)"""
