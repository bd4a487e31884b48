"""Which items of a list's feedback are relevant to it: those that it held, or could have."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, select

from multifr.audit.log.context import Context
from multifr.audit.log.following import times_received
from multifr.audit.log.limits import Limits
from multifr.audit.log.rows import ListRow, item_keys, read_segments
from multifr.audit.log.served import ITEM_KEY
from multifr.data.groups import POPULARITY, fold
from multifr.scoring.history import History
from multifr.scoring.query import ruled_out
from multifr.store.audit.list_tables import lists
from multifr.store.changelog import visible
from multifr.store.database import in_chunks
from multifr.store.events.reading import read_events
from multifr.store.items.numbers import numbers_of
from multifr.store.items.stock import outages_of
from multifr.store.schema import interactions, item_groups, labels

Events = Mapping[int, Sequence[Row[Any]]]


def relevant_items(traffic: Connection, context: Context, rows: Sequence[ListRow], events: Events) -> list[bytes]:
    """For each of `rows`. `events` is the feedback by list."""
    listed = {row.id: set(item_keys(row.items).tolist()) for row in rows}
    unlisted = {row.id: [event for event in events[row.id] if event.item not in listed[row.id]] for row in rows}
    with context.store.records.read() as records:
        past = _Past(traffic, records, context, {number: found for number, found in unlisted.items() if found})
        relevant = [
            {event.item for event in events[row.id] if event.item in listed[row.id] or past.could_list(row, event)}
            for row in rows
        ]
    return [np.array(sorted(keys), ITEM_KEY).tobytes() for keys in relevant]


class _Past:
    """What serving went by when it drew some lists, as far as these events need it."""

    def __init__(self, traffic: Connection, records: Connection, context: Context, events: Events) -> None:
        self._records, self._context, self._segments = records, context, read_segments(traffic)
        asked = select(lists.c.id, lists.c.known_items, lists.c.limits)
        self._asked = {
            row.id: (row.known_items, Limits.unpack(row.limits))
            for chunk in in_chunks(list(events))
            for row in traffic.execute(asked.where(lists.c.id.in_(chunk)))
        }
        self._outages = outages_of(records, list({event.item for found in events.values() for event in found}))
        filtered = [number for number, (_, limits) in self._asked.items() if limits.rules.attributes]
        self._labels = _labels_of(records, list({event.item for number in filtered for event in events[number]}))

    def could_list(self, row: ListRow, event: Row[Any]) -> bool:
        item, segment, (known_items, limits) = event.item, self._segments[row.segment], self._asked[row.id]
        policy = self._context.policy(segment.revision, segment.arm)
        if item >= known_items or any(gone <= row.served_at < back for gone, back in self._outages[item]):
            return False
        if policy.blocked and self._context.blocked(policy, segment.version)[item : item + 1].any():
            return False
        repeats = bool(policy.allow_repeats) if limits.repeats is None else limits.repeats
        if event.seen_since < row.served_at and len(ruled_out(self._history(event, row.served_at), repeats)):
            return False
        rules, its_labels = limits.rules, self._labels[item]
        if (rules.ranges or rules.since is not None) and not rules.within(numbers_of(self._records, item))[0]:
            return False
        if POPULARITY in rules.attributes:
            its_labels = its_labels | {POPULARITY: {self._context.popularity_of(item, segment.version)}}
        return (item in limits.keys) == limits.only and rules.admit_labels(its_labels)

    def _history(self, event: Row[Any], moment: float) -> History:
        """What the visitor had done with the event's item by then."""
        pair = (interactions.c.user_key == event.visitor) & (interactions.c.item_key == event.item)
        batches = self._records.scalars(select(interactions.c.batch).where(pair, visible(interactions)))
        received = times_received(self._records, set(batches))
        earlier = (interactions.c.batch + 0).in_([batch for batch, at in received.items() if at < moment])
        return History.of_events(read_events(self._records, pair & earlier))


def _labels_of(records: Connection, keys: Sequence[int]) -> defaultdict[int, dict[str, set[str]]]:
    found: defaultdict[int, dict[str, set[str]]] = defaultdict(dict)
    query = select(item_groups.c.member, labels.c.attribute, labels.c.folded)
    query = query.join(labels, labels.c.key == item_groups.c.label)
    for chunk in in_chunks(keys):
        for item, attribute, label in records.execute(query.where(item_groups.c.member.in_(chunk))):
            found[item].setdefault(fold(attribute), set()).add(label)
    return found
