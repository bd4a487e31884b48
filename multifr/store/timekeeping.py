"""Watching the clock, and taking back the dates that it gave while it was far ahead."""

import math
from dataclasses import asdict

from sqlalchemy import Column, ColumnElement, Connection, case, delete, func, select, update

from multifr.store import schema
from multifr.store.audit.audit_tables import releases
from multifr.store.changelog import logged, note_rewritten
from multifr.store.clock import HOUR, Clock, last_reading, read_clock, stored_clock
from multifr.store.database import upsert
from multifr.store.entities import history
from multifr.store.ledger.tables import ledger_checkpoint, ledger_deltas
from multifr.store.log import tables as list_tables
from multifr.store.serving import alerts
from multifr.store.serving.experiments import experiments
from multifr.store.store import Store
from multifr.store.undo.undo_tables import import_history

_NOTE_EVERY_SECONDS = 60
_NOTE_ON_TRIAL_EVERY_SECONDS = 1

# Left in the future, each would hold something up or keep it from expiring. The list log moves its own lists.
_DATES_OF_RECORDS: list[Column[float]] = [
    schema.changes.c.received_at,
    schema.tombstones.c.erased_at,
    schema.items.c.first_seen,
    schema.catalogue_only.c.since,
    *schema.outages.c["gone_at", "back_at"],
    history.arrivals.c.arrived_at,
    history.former_labels.c.changed_at,
    schema.policies.c.changed_at,
    *experiments.c["started_at", "ended_at"],
    *schema.versions.c["created_at", "scrubbed_at"],
    *schema.jobs.c["created_at", "started_at", "finished_at", "lease_until"],
    schema.imports.c.lease_until,
    *import_history.c["imported_at", "undone_at"],
    schema.snapshot.c.tidying_until,
]
_DATES_OF_TRAFFIC: list[Column[float]] = [
    *list_tables.feedback.c["occurred_at", "seen_since"],
    list_tables.erased.c.erased_at,
    list_tables.uncounted.c.since,
    list_tables.unsettled.c.since,
    list_tables.early_impressions.c.received_at,
    list_tables.newcomers.c.noted_at,
    ledger_checkpoint.c.written_at,
    ledger_deltas.c.written_at,
    *alerts.lease.c["free_at", "jobs_until"],
    alerts.messages.c.due_at,
]


def watch_clock(store: Store) -> Clock:
    """Every few seconds, by any number of processes."""
    with store.records.read() as records:
        stored, clock = stored_clock(records), read_clock(records)
    if stored and abs(clock.now - stored.now) < (_NOTE_ON_TRIAL_EVERY_SECONDS if clock.leap else _NOTE_EVERY_SECONDS):
        return clock
    # Before the reading is stored, so that a kill leaves the work to be found again.
    if (stored is None or clock.now < stored.now - HOUR) and (after := clock.misdated_after) is not None:
        _take_back_dates(store, clock, after)
    with store.records.write() as records:
        if stored_clock(records) == stored:
            note = upsert(records, last_reading).values(id=0, **asdict(clock))
            records.execute(note.on_conflict_do_update(index_elements=["id"], set_=asdict(clock)))
    return clock


def _take_back_dates(store: Store, clock: Clock, after: float) -> None:
    def take_back(connection: Connection, date: Column[float], *only: ColumnElement[bool]) -> None:
        true = case((date - clock.fell_by < clock.now, date - clock.fell_by), else_=clock.now)
        connection.execute(update(date.table).where(date > after, date < math.inf, *only).values({date: true}))

    change, event, login, job = schema.changes.c, schema.interactions.c, schema.logins.c, schema.jobs.c
    with store.records.read() as records:
        first_batch = records.scalar(select(func.min(change.batch)).where(change.received_at > after))
    if first_batch is not None:
        with logged(store.records) as write:
            undated = event.batch >= first_batch, ~event.dated, event.occurred_at > after
            note_rewritten(write.connection, write.connection.scalars(select(event.user_key).where(*undated)))
            take_back(write.connection, event.occurred_at, *undated)
            # Not cut off at the present, since their times are keys.
            early = update(schema.logins).where(login.batch >= first_batch, login.at > after)
            write.connection.execute(early.values(at=login.at - clock.fell_by))
            login = schema.logins.c
            take_back(write.connection, login.at, login.batch >= first_batch, login.at < clock.now + clock.fell_by)
    with store.records.write() as records:
        records.execute(update(schema.jobs).where(job.scheduled_for > clock.now + HOUR).values(scheduled_for=None))
        for date in _DATES_OF_RECORDS:
            take_back(records, date)
    with store.traffic.write() as traffic:
        # Each is drawn once, and these before their period had ended.
        traffic.execute(delete(releases).where(releases.c.start + releases.c.span > clock.now))
        for date in _DATES_OF_TRAFFIC:
            take_back(traffic, date)
