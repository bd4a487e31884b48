"""From the inbox's chunks to rows in files."""

import time
from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from sqlalchemy import bindparam, delete, exists, func, insert, select

from multifr.data.arrays import GUEST
from multifr.store.clock import HOUR
from multifr.store.database import one_of
from multifr.store.log.files import AS_SERVED, NO_LISTS, SAMPLED_EVERY, double, read_progress
from multifr.store.log.removal import erased_until, follow_erasures
from multifr.store.log.served import Segment, unpack
from multifr.store.log.settling import UNANSWERED, in_visits
from multifr.store.log.tables import early_impressions, feedback, inbox, newcomers, segments
from multifr.store.log.turn import Turn
from multifr.store.store import Store

_MOST_BYTES_PER_TURN = 8 << 20
_CLOCKS_DIFFER_BY_SECONDS = 60
_SEGMENT = itemgetter(*Segment._fields)
_OLDEST_FIRST = (inbox.c.written_at, inbox.c.writer, inbox.c.sequence)
_DROP_CHUNK = delete(inbox).where(inbox.c.writer == bindparam("by"), inbox.c.sequence == bindparam("number"))

Row = dict[str, Any]


def has_lists(store: Store) -> bool:
    """Whether any list was ever logged. Until then there is nothing to keep up."""
    with store.traffic.read() as traffic:
        return bool(read_progress(traffic).last_list or traffic.scalar(select(exists().select_from(inbox))))


def take_in(turn: Turn, most_lists: int, written_by: float) -> bool:
    chunks, total, size = [], 0, 0
    # A chunk that is dated far ahead came by a wrong clock, and must not wait for that time.
    due = (inbox.c.written_at <= written_by) | (inbox.c.written_at > time.time() + _CLOCKS_DIFFER_BY_SECONDS)
    waiting = select(inbox).where(due).order_by(*_OLDEST_FIRST)
    with turn.traffic.execute(waiting, execution_options={"yield_per": 20}) as result:
        for chunk in result:
            chunks.append(chunk)
            total, size = total + chunk.lists, size + len(chunk.payload)
            if total >= most_lists or size >= _MOST_BYTES_PER_TURN:
                break
    if not chunks:
        return False
    # Erasures go first: a list served to the same id after its erasure is somebody new's, and must stay.
    if follow_erasures(turn):
        return True
    turn.execute(_DROP_CHUNK, [{"by": chunk.writer, "number": chunk.sequence} for chunk in chunks])
    rows, tiles = list[Row](), defaultdict[str, list[int]](list)
    for lists, impressions in (unpack(chunk.payload) for chunk in chunks):
        rows += lists
        for request_id, items in impressions:
            tiles[request_id] += items
    theirs = one_of(turn.traffic, early_impressions.c.request_id, [row["request_id"] for row in rows])
    for request_id, items, _ in turn.traffic.execute(select(early_impressions).where(theirs)):
        tiles[request_id] += items
    turn.execute(delete(early_impressions).where(theirs))
    if tiles:
        turn.load(
            "reports", "request_id VARCHAR, tiles INTEGER[]", [{"request_id": r, "tiles": t} for r, t in tiles.items()]
        )
        _report_others(turn, {name: tiles[name] for name in tiles.keys() - {row["request_id"] for row in rows}})
    if rows := _completed(turn, rows):
        _add(turn, rows, bool(tiles))
    return True


def _completed(turn: Turn, rows: list[Row]) -> list[Row]:
    """Without those whose user was erased on their way. A stranger may also have got a key, or a guest logged in."""
    visitors, clock, progress = list({row["visitor"] for row in rows} - {GUEST}), turn.clock, turn.progress
    known = select(*newcomers.c["stranger", "user_key"]).where(one_of(turn.traffic, newcomers.c.stranger, visitors))
    keys, until = dict[int, int](turn.traffic.execute(known).all()), erased_until(turn, visitors)
    rows = [row for row in rows if row["served_at"] > until.get(row["visitor"], 0)]
    numbers: dict[tuple[Any, ...], int] = {segment: number for number, segment in turn.segments.items()}
    for row in rows:
        progress.last_list = row["id"] = progress.last_list + 1
        row["sampled"] = row["id"] % SAMPLED_EVERY == 0
        row["visitor"] = keys.get(row["visitor"], row["visitor"])
        row["segment"] = numbers.setdefault(_SEGMENT(row), len(numbers))
        row["fallback"] = row.pop("source") == "popular"
        # An empty list has no ratio, and has lost nothing.
        row["utility_kept"] = 1.0 if row["utility_kept"] is None else row["utility_kept"]
        # It may have been served while the clock was far behind.
        if clock.leap < 0 and row["served_at"] < clock.latest - HOUR:
            row["served_at"] = min(row["served_at"] - clock.leap, clock.latest)
        elif row["served_at"] < progress.horizon:
            row["served_at"] = clock.latest
    new = [Segment(*each)._asdict() | {"id": number} for each, number in numbers.items() if number not in turn.segments]
    turn.execute(insert(segments), new)
    return rows


def _add(turn: Turn, rows: list[Row], any_reports: bool) -> None:
    first, progress = min(row["served_at"] for row in rows), turn.progress
    progress.first_served_at = min(first, progress.first_served_at or first)
    turn.load("arrived", AS_SERVED.replace("BLOB", "VARCHAR"), rows)
    # Of earlier lists, only each visitor's last in a placement can matter to a visit.
    turn.keep(
        "nearby",
        f"""SELECT visitor, policy, placement, max(served_at) AS served_at, max(active_since) AS active_since,
                max(served_at) FILTER (NOT later_list_in_placement) AS opened_at, 0 AS id
            FROM {turn.served(first - turn.window, float("inf"))} SEMI JOIN arrived USING (visitor)
            WHERE visitor <> {GUEST} GROUP BY visitor, policy, placement, greatest(served_at, {double(first)})""",
    )
    beside = "(SELECT * EXCLUDE opened_at FROM nearby UNION ALL BY NAME FROM arrived)"
    new = f"""
        FROM {NO_LISTS} UNION ALL BY NAME
        SELECT * REPLACE (unhex(limits) AS limits), {turn.number} AS turn, 0 AS seen_in, {UNANSWERED}
        FROM {in_visits(beside, turn.window)} WHERE id > 0"""
    turn.keep("added", _with_tiles(turn, f"({new})") if any_reports else new)
    # A file that lies in one hour can be summed ahead for any window of whole hours.
    for hour in {row["served_at"] // HOUR for row in rows}:
        turn.add_lists(f"FROM added WHERE served_at >= {hour * HOUR} AND served_at < {(hour + 1) * HOUR}")
    overtaken = (
        "SELECT visitor, own.served_at FROM arrived own JOIN nearby USING (visitor) WHERE opened_at > own.served_at"
    )
    turn.unsettle([*turn.rows(overtaken), *_after_their_events(turn, rows, first)])


def _after_their_events(turn: Turn, rows: list[Row], first: float) -> list[tuple[int, float]]:
    """Lists to which feedback that is here already may belong. That on an earlier page may move to a later one."""
    event = feedback.c
    which = one_of(turn.traffic, event.visitor, list({row["visitor"] for row in rows}))
    latest = select(event.visitor, func.max(event.occurred_at)).where(which, event.occurred_at >= first - turn.window)
    last = dict(turn.traffic.execute(latest.group_by(event.visitor)).all())
    return [
        (row["visitor"], row["served_at"])
        for row in rows
        if last.get(row["visitor"], 0) + (turn.window if row["first_page"] else _CLOCKS_DIFFER_BY_SECONDS)
        >= row["served_at"]
    ]


def _report_others(turn: Turn, tiles: Mapping[str, list[int]]) -> None:
    """Impressions of lists that came earlier, or are yet to come."""
    if not tiles:
        return
    turn.keep("reported", f"FROM {turn.search(turn.holding(tiles), 'SEMI JOIN reports USING (request_id)')}")
    turn.revise("reported", _with_tiles(turn, "reported"))
    early = tiles.keys() - {name for (name,) in turn.rows("SELECT request_id FROM reported")}
    rows = [{"request_id": name, "tiles": tiles[name], "received_at": turn.clock.latest} for name in early]
    turn.execute(insert(early_impressions), rows)


def _with_tiles(turn: Turn, lists: str) -> str:
    """A tile counts once, and only if the list held it."""
    return f"""
        SELECT * EXCLUDE (tiles, now_seen, is_news) REPLACE (
            if(is_news, now_seen, seen) AS seen, if(is_news, {turn.number}, seen_in) AS seen_in)
        FROM (
            SELECT *,
                list_transform(items, lambda item, place: coalesce(seen[place], false) OR item IN tiles) AS now_seen,
                list_has_any(items, tiles) AND now_seen IS DISTINCT FROM seen AS is_news
            FROM {lists} LEFT JOIN reports USING (request_id))"""
