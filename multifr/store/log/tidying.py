"""Rewriting files: without erased users and expired lists, with revisions folded in, and fewer of them.

A rewrite changes no figure, so it runs beside the turns. It commits only if no other rewrite came between. Its files
carry the generation that it would begin, so one that is unlisted once that has begun will never be listed.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from math import inf
from typing import NamedTuple

from sqlalchemy import delete, insert, update

from multifr.errors import Unavailable
from multifr.store.artifacts import LOG
from multifr.store.clock import DAY, HOUR, Clock, read_clock
from multifr.store.log import tables
from multifr.store.log.files import IS_ERASED, LogEngine, LogFile, LogReader, Replaced, double
from multifr.store.log.removal import DAYS_KEPT
from multifr.store.log.sums import daily_sums, files_with_erased, merged_sums, outdated_summaries, summary
from multifr.store.log.turn import Turn, lock, take_turn

logger = logging.getLogger(__name__)

# A file of the most rows is rewritten in about a second. One of the fewest is worth a summary, and an hour of its own.
MOST_ROWS, FEWEST_ROWS = 250_000, 25_000
_MERGED_AT_ONCE, _TINY_ROWS = 5, 1_000
_MOST_REVISIONS = 100_000
_MOST_BYTES_IN_DATABASE = 256 << 10
_QUIET_SECONDS = 600
_TURNS_BETWEEN_SUMMARIES = 100
_STORE_RETRY_SECONDS = 60


class Rewrite(NamedTuple):
    """Small new files stay in the database, unless they are `final`."""

    old: Sequence[LogFile]
    new: Sequence[LogFile]
    final: bool = False


def tidy(engine: LogEngine, only_dates: bool = False) -> bool:
    """Makes one rewrite, if any is due. Any number of processes may call this."""
    with engine.store.records.read() as records:
        clock = read_clock(records)
    with suppress(Replaced):
        with engine.reader() as log:
            _sweep(log)
            chores = (_take_back_dates,) if only_dates else (_merge, _purge, _expire, _fold_revisions, _summarise)
            rewrite = next(filter(None, (chore(log, clock) for chore in chores)), None)
            if rewrite is None:
                return not only_dates and log.erasing and take_turn(engine, _note_purged)
            entries = [log.entry(_stored(log, file, rewrite.final)) for file in rewrite.new]
        names, files = [file.name for file in rewrite.old], tables.files
        with engine.store.traffic.write() as traffic:
            if lock(traffic)[1] == log.progress.generation:
                traffic.execute(update(tables.progress).values(generation=log.progress.generation + 1))
                traffic.execute(delete(files).where(files.c.name.in_(names) | files.c.summary_of.in_(names)))
                for entry in entries:
                    traffic.execute(insert(files), entry)
    return True


@contextmanager
def _unless_store_fails(engine: LogEngine) -> Iterator[None]:
    """The log goes on in the database meanwhile. A hanging store is not waited for at every turn."""
    try:
        yield
    except Unavailable as error:
        logger.warning("The list log's files wait in the database. %s", error)
        engine.store_down_until = time.monotonic() + _STORE_RETRY_SECONDS


def _store_is_up(log: LogReader) -> bool:
    return time.monotonic() >= log.engine.store_down_until


def _stored(log: LogReader, file: LogFile, final: bool) -> LogFile:
    if _store_is_up(log) and (final or log.path(file).stat().st_size > _MOST_BYTES_IN_DATABASE):
        log.engine.swept = None
        with _unless_store_fails(log.engine):
            log.store.artifacts.put(LOG, file.name, log.path(file))
            return file._replace(is_stored=True)
    return file


def _sweep(log: LogReader) -> None:
    """Removes the files that are no longer listed, here and in the artifact store."""
    engine, listed = log.engine, {file.name for file in log.files}
    for path in engine.folder.glob("*.par*") if "folder" in vars(engine) else ():
        if path.name not in listed:
            path.unlink()
    stored = {file.name for file in log.files if file.is_stored}
    if stored != engine.swept and log.progress.generation and _store_is_up(log):
        with _unless_store_fails(engine):
            unlisted = (name.split("-") for name in log.store.artifacts.stored(LOG) - stored)
            past = (each for each in unlisted if len(each) == 3 and each[1] <= f"{log.progress.generation:010}")
            log.store.artifacts.delete(LOG, map("-".join, past))
            engine.swept = stored


def _merge(log: LogReader, clock: Clock) -> Rewrite | None:
    """Lists by the day, or by the hour where that has many. Once no more come, they leave the database."""
    hourly, groups = Counter[float](), defaultdict[tuple[object, ...], list[LogFile]](list)
    for file in log.between():
        hourly[file.first_at // HOUR] += file.n_rows * (file.first_at // HOUR == file.last_at // HOUR)
    for file in sorted(log.files, key=lambda file: file.n_rows):
        span = HOUR if file.kind == "lists" and hourly[file.last_at // HOUR] >= FEWEST_ROWS else DAY
        if file.kind != "summary":
            groups[file.kind, span, 0 if file.kind == "revisions" else file.first_at // span].append(file)
    for files in groups.values():
        final = max(file.last_at for file in files) < clock.now - _QUIET_SECONDS
        waiting = [file for file in files if final and not file.is_stored and _store_is_up(log)]
        # Late feedback keeps coming for lists that are old.
        if chosen := _worth_merging(files, final and files[0].kind != "revisions") or waiting[:1]:
            kind, rows = chosen[0].kind, log.scan(chosen)
            merged = merged_sums(rows) if kind == "expired" else log.latest(rows, chosen * (kind == "revisions"))
            return Rewrite(chosen, log.write(kind, f"FROM {merged}"), final)
    return None


def _worth_merging(files: list[LogFile], final: bool) -> list[LogFile]:
    """They come by size. One waits until the smaller ones together are as large, so a row is rewritten a few times."""
    totals = list(accumulate(file.n_rows for file in files))
    for count in range(len(files), 1 if final else _MERGED_AT_ONCE - 1, -1):
        if totals[count - 1] <= MOST_ROWS and (final or files[count - 1].n_rows <= max(totals[count - 2], _TINY_ROWS)):
            return files[:count]
    return []


def _folded(log: LogReader, file: LogFile, select: str = "SELECT * FROM {}") -> Rewrite:
    """The file's lists as they are now, without the erased. Their revisions are no longer needed."""
    revisions = log.revisions_of([file])
    others = f"FROM {log.latest(log.scan(revisions), revisions)} ANTI JOIN {log.scan([file])} other USING (id)"
    new = [*log.write("lists", select.format(log.own_lists([file]))), *log.write("revisions", others)]
    return Rewrite([file, *revisions], new)


def _purge(log: LogReader, _clock: Clock) -> Rewrite | None:
    for file in files_with_erased(log):
        return _folded(log, file)
    for file in _sums_with_erased(log):
        return Rewrite([file], log.write("expired", f"FROM {log.without_erased(log.scan([file]))}"), final=True)
    return None


def _sums_with_erased(log: LogReader) -> list[LogFile]:
    if not log.erasing or not (files := log.between(kind="expired")):
        return []
    found = log.rows(f"SELECT DISTINCT name FROM {log.scan_named(files)} own SEMI JOIN erased ON {IS_ERASED}")
    return [file for file in files if (file.name,) in found]


def _note_purged(turn: Turn) -> bool:
    turn.execute(update(tables.erased).where(tables.erased.c.pending).values(pending=False))
    return not files_with_erased(turn) and not _sums_with_erased(turn)


def _expire(log: LogReader, clock: Clock) -> Rewrite | None:
    """Lists become daily sums, and those go in the end."""
    horizon = log.progress.horizon
    for file in log.between(end=horizon):
        sums = log.write(
            "expired", daily_sums(log, f"(FROM {log.own_lists([file])} WHERE served_at < {double(horizon)})")
        )
        old, new, _ = _folded(log, file, f"FROM {{}} WHERE served_at >= {double(horizon)}")
        return Rewrite(old, [*new, *sums], final=True)
    oldest = min(horizon, clock.earliest - DAYS_KEPT * DAY) - DAY
    for file in log.between(end=oldest, kind="expired"):
        return Rewrite([file], log.write("expired", f"FROM {log.scan([file])} WHERE served_at >= {double(oldest)}"))
    return None


def _fold_revisions(log: LogReader, _clock: Clock) -> Rewrite | None:
    """Every query reads all revisions of its time, so they must stay few."""
    lists, revisions = log.between(), log.between(kind="revisions")
    allowed = min(max(sum(file.n_rows for file in lists) // 10, _TINY_ROWS), _MOST_REVISIONS)
    if not lists or sum(file.n_rows for file in revisions) <= allowed:
        return None
    revised = f"FROM {log.scan_named(lists)} SEMI JOIN {log.scan(revisions)} other USING (id)"
    ((name,),) = log.rows(f"SELECT mode(name) {revised}")
    return next((_folded(log, file) for file in lists if file.name == name), None)


def _summarise(log: LogReader, _clock: Clock) -> Rewrite | None:
    """Summing a file's slots takes ten times as long as all else that an audit does with it."""
    summaries = {file.summary_of: file for file in log.between(kind="summary")}
    old = [file for file in summaries.values() if file.turn + _TURNS_BETWEEN_SUMMARIES < log.progress.turn]
    outdated = {file.summary_of for file in outdated_summaries(log, old)}
    for file in log.between():
        if file.n_rows >= FEWEST_ROWS and (file.name not in summaries or file.name in outdated):
            new = log.write("summary", summary(log.own_lists([file]), file.first_at))
            new = [each._replace(summary_of=file.name, first_id=file.first_id, last_id=file.last_id) for each in new]
            if new:
                return Rewrite([each for each in old if each.summary_of == file.name], new, final=True)
    return None


def _take_back_dates(log: LogReader, clock: Clock) -> Rewrite | None:
    """Of lists that were served while the clock was far ahead."""
    after = clock.misdated_after or inf
    true = (
        f"if({name} > {double(after)}, least({name} - {double(clock.fell_by)}, {double(clock.now)}), {name}) AS {name}"
        for name in ("served_at", "active_since")
    )
    for file in log.between():
        if file.last_at > after:
            return _folded(log, file, f"SELECT * REPLACE ({', '.join(true)}) FROM {{}}")
    return None
