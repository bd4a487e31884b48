"""Keeping lists in their true time, whatever the clock said when they were served."""

from sqlalchemy import select

from multifr.audit.log import rollups
from multifr.audit.log.rows import ListRow, read_lists
from multifr.audit.log.turn import Turn
from multifr.store.audit.list_tables import lists
from multifr.store.clock import HOUR, Clock

_MOVED_PER_TURN = 2_000
_ON_THEIR_WAY_SECONDS = 60


def take_back_horizon(turn: Turn) -> bool:
    """One that a wrong clock left in the future would expire every new list. Earlier ones live on in the daily sums."""
    if turn.progress.horizon <= turn.clock.latest:
        return False
    turn.progress.horizon = turn.clock.latest - _ON_THEIR_WAY_SECONDS
    return True


def dated_anew(row: ListRow, clock: Clock, horizon: float) -> ListRow:
    """A list that has just arrived, and may have been served while the clock was far behind."""
    if clock.leap < 0 and row.served_at < clock.latest - HOUR:
        return row._replace(served_at=min(row.served_at - clock.leap, clock.latest))
    return row._replace(served_at=clock.latest) if row.served_at < horizon else row


def take_back_lists(turn: Turn) -> bool:
    """Those that were served while the clock was far ahead."""
    clock = turn.clock
    if (after := clock.misdated_after) is None:
        return False
    some = select(lists.c.id).where(lists.c.served_at > after).limit(_MOVED_PER_TURN)
    if not (rows := read_lists(turn.traffic, lists.c.id.in_(some))):
        return False
    moved = [row._replace(served_at=min(row.served_at - clock.fell_by, clock.now)) for row in rows]
    # Merged, because an erasure looks for a user's sums only where their lists are.
    rollups.rewrite(turn, rows, moved, merge=True)
    turn.progress.note_served(moved)
    return True
