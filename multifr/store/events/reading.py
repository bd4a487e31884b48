"""Reading interactions as columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np
from sqlalchemy import ColumnElement, Connection, bindparam, case, exists, func, insert, select

from multifr.data.arrays import Floats, Ints
from multifr.data.event_types import NOT_RULING_OUT, meaning
from multifr.data.events import BROWSED, CHOSEN, REJECTED, RETURNED, VOID, Events
from multifr.store.changelog import IS_IMPORT, written_between
from multifr.store.clock import DAY
from multifr.store.database import in_chunks, stream_rows
from multifr.store.schema import changes, interactions, loads

# Up to so many events without a time, in one request, are live traffic. More are a past that is being loaded.
_LIVE_BATCH = 100
# Local time, read as UTC, can be this far ahead.
CLOCK_ERROR = DAY
_MOST_TYPES = 10_000
_ROWS_AT_ONCE = 50_000
_EVENTS_PER_READ = 40_000
# A smaller import is read by its batch, and a larger one by the index of users.
_READ_WHOLE = 200_000
_WRITES_SEARCHED = 100_000
ALL_KEYS = 2**31 - 1

_row = interactions.c
_COLUMNS = select(
    _row.user_key,
    _row.item_key,
    case((_row.positive, 1), (_row.returned, -1), else_=0),
    case((_row.dated, 1), else_=0),
    _row.occurred_at,
    _row.value,
    _row.batch,
    _row.event_type,
)
_DTYPE = np.dtype("int32, int32, int8, bool, float64, float64, int64, object")
_CHANGES = select(changes.c.batch, changes.c.position, changes.c.received_at)
_DIRECT = _CHANGES.where(~IS_IMPORT, changes.c.position.in_(bindparam("batches")))
_LOADS = select(loads).where(loads.c.batch.between(bindparam("first"), bindparam("last")))


def read_events(connection: Connection, which: ColumnElement[bool], **parameters: object) -> Events:
    """Without those that say nothing, such as impressions. No event is later than its receipt."""
    parts = list(stream_events(connection, which, [], **parameters))
    if len(parts) < 2:
        return parts[0] if parts else Events.of([], [])
    columns = map(np.concatenate, zip(*(part.columns for part in parts), strict=True))
    return Events.of_columns(columns, parts[-1].type_names)


def stream_events(
    connection: Connection, which: ColumnElement[bool], type_names: list[str], **parameters: object
) -> Iterator[Events]:
    """As `read_events`, in parts. Their types are places in `type_names`, to which new ones are added."""
    codes = defaultdict(count(len(type_names)).__next__, {name: code for code, name in enumerate(type_names)})
    for rows in stream_rows(connection, _COLUMNS.where(which), _ROWS_AT_ONCE, parameters):
        table = np.fromiter(rows, _DTYPE, len(rows))
        users, items, signs, dated, times, values, batches, names = (table[field] for field in _DTYPE.names or ())
        types = np.fromiter(map(codes.__getitem__, names.tolist()), np.int32)
        type_names[:] = islice(codes, _MOST_TYPES + 1)
        effects = np.array([_effects(name) for name in codes], np.int8)[types, signs]
        # A skip or a cancelled order is a return of nothing: it rejects only what the user does not have.
        values = np.where((signs == 0) & (effects == RETURNED), 0, values.clip(-1e30, 1e30))
        positions, received = _changes(connection, batches)
        untimed = ~dated & ~np.isnan(times)
        live = untimed & ~np.isin(batches, _loads(connection, batches[untimed]))
        dated = live | (dated & (times <= received + CLOCK_ERROR))
        events = Events.of(
            users,
            items,
            np.where(dated, np.minimum(times, received), received),
            effects,
            dated=dated,
            types=np.minimum(types, _MOST_TYPES),
            values=values,
            positions=positions,
            type_names=type_names,
        )
        yield events if effects.all() else events[effects != VOID]


def read_imported(connection: Connection, after: int, upto: int, users: Sequence[int]) -> Events:
    """These users' events of the imports between two positions."""
    return read_events(connection, _row.user_key.in_(users) & _imported(after, upto))


def read_next_imported(connection: Connection, after: int, upto: int, first_user: int) -> tuple[Events, int]:
    """The same for the next few users from a key on, and the key at which they end."""
    key, whole = _row.user_key, written_between(interactions, after, upto, IS_IMPORT)
    if not first_user and connection.scalar(select(key).where(whole).offset(_READ_WHOLE).limit(1)) is None:
        return read_events(connection, whole), ALL_KEYS
    last = connection.scalar(select(key).where(key >= first_user).order_by(key).offset(_EVENTS_PER_READ).limit(1))
    end = ALL_KEYS if last is None else last + 1
    return read_events(connection, key.between(first_user, end - 1) & _imported(after, upto)), end


def _imported(after: int, upto: int) -> ColumnElement[bool]:
    batches = select(changes.c.batch).where(changes.c.position.between(after + 1, upto), IS_IMPORT)
    # Adding zero keeps the planner on the index of users.
    return (_row.batch + 0).in_(batches)


def _effects(event_type: str) -> tuple[int, int, int]:
    """Of an event of this type that is not positive, that is, and that is a return."""
    known = meaning(event_type)
    negative = REJECTED if known.opinion else RETURNED if known.rules_out else VOID
    return negative, CHOSEN if known.rules_out else BROWSED, RETURNED


def _changes(connection: Connection, batches: Ints) -> tuple[Ints, Floats]:
    """For each event: the position of its change, and when that was received."""
    wanted = np.unique(batches).tolist()
    found = [row for chunk in in_chunks(wanted) for row in connection.execute(_DIRECT, {"batches": chunk})]
    # Only positions are indexed, and an import is revealed at a later one than its batch.
    for batch in set(wanted) - {row.batch for row in found}:
        reveal = _CHANGES.where(changes.c.position > batch, changes.c.batch == batch).order_by(changes.c.position)
        found.append(connection.execute(reveal.limit(1)).one())
    known, positions, received = map(np.array, zip(*sorted(map(tuple, found)), strict=True))
    change = known.searchsorted(batches)
    return positions[change], received[change]


def last_event_at(connection: Connection) -> float | None:
    """When a request last brought a new event, if that was among the latest writes. Imports are no feed."""
    latest = changes.c.position > select(func.max(changes.c.position) - _WRITES_SEARCHED).scalar_subquery()
    with_events = select(changes.c.received_at).where(latest, ~IS_IMPORT, exists().where(_row.batch == changes.c.batch))
    return connection.scalar(with_events.order_by(changes.c.position.desc()).limit(1))


def note_load(connection: Connection, batch: int, n_sent: int) -> None:
    """Decided once, or the erasure of some of its events would give the others a date."""
    if n_sent > _LIVE_BATCH:
        telling = _row.positive | _row.returned | _row.event_type.not_in(NOT_RULING_OUT)
        untimed = select(_row.batch).where(_row.batch == batch, ~_row.dated, _row.occurred_at.is_not(None), telling)
        many = untimed.group_by(_row.batch).having(func.count() > _LIVE_BATCH)
        connection.execute(insert(loads).from_select(["batch"], many))


def _loads(connection: Connection, batches: Ints) -> list[int]:
    """Those of the batches that are a past being loaded."""
    if not len(batches):
        return []
    return list(connection.scalars(_LOADS, {"first": int(batches.min()), "last": int(batches.max())}))
