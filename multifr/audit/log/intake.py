"""From the inbox's chunks to one row per list, and into the rollups."""

import time
from operator import itemgetter
from typing import Any

from sqlalchemy import bindparam, delete, select

from multifr.audit.log import rollups
from multifr.audit.log.dating import dated_anew
from multifr.audit.log.removal import follow_erasures, without_erased
from multifr.audit.log.rows import ListRow, Segment, read_segments
from multifr.audit.log.served import unpack
from multifr.audit.log.turn import Turn
from multifr.audit.log.visits import into_visits
from multifr.data.arrays import GUEST
from multifr.store.audit.list_tables import inbox, lists, newcomers, segments
from multifr.store.database import in_chunks

_MOST_BYTES_PER_TURN = 4 << 20
_CLOCKS_DIFFER_BY_SECONDS = 60
_SEGMENT = itemgetter(*Segment._fields)
_OLDEST_FIRST = (inbox.c.written_at, inbox.c.writer, inbox.c.sequence)
_DROP_CHUNK = delete(inbox).where(inbox.c.writer == bindparam("by"), inbox.c.sequence == bindparam("number"))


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
    known = read_segments(turn.traffic)
    unpacked = [served for chunk in chunks for served in unpack(chunk.payload, turn.store.pseudonyms)]
    rows, asked = _number(turn, unpacked, known)
    rows = [dated_anew(row, turn.clock, turn.progress.horizon) for row in without_erased(turn, rows)]
    rows = into_visits(turn.traffic, _with_keys(turn, rows), known, turn.window)
    turn.write(_DROP_CHUNK, [{"by": chunk.writer, "number": chunk.sequence} for chunk in chunks])
    turn.insert(lists, [row + asked[row.id] for row in sorted(rows)])
    rollups.revise(turn, [], rows)
    turn.progress.note_served(rows)
    return True


def _number(
    turn: Turn, unpacked: list[dict[str, Any]], known: dict[int, Segment]
) -> tuple[list[ListRow], dict[int, tuple[int, bytes]]]:
    """Also each list's `known_items` and `limits`, which only feedback needs. Adds new segments to `known`."""
    numbers: dict[tuple[Any, ...], int] = {segment: number for number, segment in known.items()}
    rows, asked = [], {}
    for served in unpacked:
        turn.progress.last_list += 1
        asked[turn.progress.last_list] = served["known_items"], served["limits"]
        rows.append(
            ListRow(
                turn.progress.last_list,
                served["request_id"],
                served["served_at"],
                served["stranger"] if served["user"] < 0 and served["stranger"] else served["user"],
                numbers.setdefault(_SEGMENT(served), len(numbers)),
                served["first_rank"],
                served["source"] == "popular",
                # An empty list has no ratio, and has lost nothing.
                1.0 if served["utility_kept"] is None else served["utility_kept"],
                served["weight"],
                served["items"],
                b"",
                served["choices"],
                served["first_page"],
            )
        )
    new = {number: Segment(*segment) for segment, number in numbers.items() if number not in known}
    turn.insert(segments, [(number, *segment) for number, segment in new.items()])
    known |= new
    return rows, asked


def _with_keys(turn: Turn, rows: list[ListRow]) -> list[ListRow]:
    """A stranger may have been given a key, or a guest have joined a user, while the list was on its way."""
    keys = {
        row.stranger: row.user_key
        for chunk in in_chunks(list({row.visitor for row in rows} - {GUEST}))
        for row in turn.traffic.execute(select(newcomers).where(newcomers.c.stranger.in_(chunk)))
    }
    return [row._replace(visitor=keys[row.visitor]) if row.visitor in keys else row for row in rows] if keys else rows
