"""The log a slot at a time: as arrays for training, and as a file for analysts."""

from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from sqlalchemy import select

from multifr.errors import Conflict, Unavailable
from multifr.store.database import stream_rows
from multifr.store.log.files import LogReader, quoted
from multifr.store.log.sums import slots_of
from multifr.store.rows import GUEST_PREFIX
from multifr.store.schema import items, users
from multifr.store.scratch import scratch_folder

_SLOTS_PER_LIST = 20


def read_seen_slots(
    log: LogReader, since: float, most_lists: int, users: range | None = None
) -> dict[str, NDArray[Any]]:
    """The slots that were seen or clicked, of lists with an impression, by user, time and rank.

    They are those of the newest lists or, with a range of keys, all those of a sample of these users. `user` is a key,
    or a stranger's pseudonym, which is below -1.
    """
    which, order = "visitor <> -1", "served_at DESC"
    if users is not None:
        which, order = f"visitor >= {users.start} AND visitor < {users.stop}", "hash(visitor), served_at"
    served = log.served(max(since, log.progress.horizon), inf)
    lists = f"(FROM {served} WHERE {which} AND seen_in > 0 ORDER BY {order} LIMIT {most_lists})"
    return log.arrays(f"""
        SELECT visitor AS user, served_at, id AS list, item, rank::INT AS rank, item IN relevant AS clicked
        FROM {slots_of(lists)} WHERE tile_seen OR clicked
        ORDER BY visitor, served_at, id, rank LIMIT {most_lists * _SLOTS_PER_LIST}""")


def slots_of_visitors(log: LogReader, visitors: Sequence[int]) -> list[dict[str, Any]]:
    """Oldest first. A visitor is a key or a pseudonym."""
    lists = f"(FROM {log.served(log.progress.horizon, inf)} WHERE visitor IN {list(map(int, visitors))})"
    slots = log.rows(f"""
        SELECT struct_pack(
            request_id, served_at, placement := nullif(placement, ''), arm := nullif(arm, ''), policy,
            model_version := version, item, rank, seen := coalesce(tile_seen, false), clicked := item IN relevant)
        FROM {slots_of(lists)} ORDER BY served_at, id, rank""")
    return [slot for (slot,) in slots]


def export_slots(log: LogReader, path: Path, start: float = 0, end: float = inf) -> int:
    """Returns the number of rows. The file appears only once it is whole, and only its owner may read it."""
    if path.exists():
        raise Conflict(f"{path} exists already. Name a new file.")
    with log.store.records.read() as records:
        for table in (users, items):
            log.keep(table.name, "SELECT 0::BIGINT AS key, '' AS name WHERE false")
            for rows in stream_rows(records, select(table.c.key, table.c.id)):
                log.load("names", "key BIGINT, name VARCHAR", ({"key": key, "name": name} for key, name in rows))
                log.rows(f"INSERT INTO {table.name} FROM names")
    lists, is_guest = (
        log.served(max(start, log.progress.horizon), end),
        f"starts_with(users.name, {quoted(GUEST_PREFIX)})",
    )
    slots = f"""
        SELECT request_id, to_timestamp(served_at) AS served_at, if({is_guest}, NULL, users.name) AS user_id,
            if({is_guest}, users.name[{len(GUEST_PREFIX) + 1}:], NULL) AS session_id,
            nullif(placement, '') AS placement, nullif(arm, '') AS arm, policy, version AS model_version,
            items.name AS item_id, rank::INT AS rank, tile_seen AS seen, exposure, item IN relevant AS clicked,
            coalesce([hit.revenue FOR hit IN hits IF hit.item = item][1], 0) AS revenue
        FROM {slots_of(lists)} LEFT JOIN users ON users.key = visitor LEFT JOIN items ON items.key = item"""
    try:
        with scratch_folder(path.parent) as scratch:
            partial = scratch / "slots.parquet"
            ((count,),) = log.rows(f"COPY ({slots}) TO {quoted(str(partial))} (FORMAT parquet, COMPRESSION zstd)")
            partial.chmod(0o600)
            partial.replace(path)
    except OSError as error:
        raise Unavailable(f"{path} could not be written: {error.strerror}. Check the folder and its disk.") from error
    return int(count)
