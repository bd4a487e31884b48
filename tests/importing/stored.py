"""All that a store holds, by ids, so that two stores can be compared."""

from collections import Counter

from sqlalchemy import select

from multifr.store import schema
from multifr.store.entities.members import ITEMS, REMOVED, USERS, groups_of

# Later times come from the clock.
PAST = 1_750_000_000


def _past(moment):
    return moment and (moment if moment < PAST else "now")


def contents(store):
    with store.records.read() as connection:

        def rows(table, *which):
            return connection.execute(select(table).where(*which)).all()

        users, items = ({row.key: row.id for row in rows(table)} for table in (schema.users, schema.items))
        fields = ("event_type", "order_id", "positive", "returned", "value", "revenue", "dated", "event_id", "session")
        return {
            "events": Counter(
                (users[row.user_key], items[row.item_key], _past(row.occurred_at), *map(row._mapping.get, fields))
                for row in rows(schema.interactions)
            ),
            "users": {user: groups_of(connection, USERS, key) for key, user in users.items()},
            "items": {
                row.id: {name: cell for name, cell in row._mapping.items() if name not in ("key", "batch")}
                | {"former_groups": row.former_groups or None}
                | {"first_seen": _past(row.first_seen), "groups": groups_of(connection, ITEMS, row.key)}
                | {"numbers": {each.name: each.value for each in rows(schema.item_numbers) if each.key == row.key}}
                | {
                    name: cell
                    for each in rows(schema.item_contents)
                    if each.key == row.key
                    for name, cell in list(each._mapping.items())[1:]
                    if cell
                }
                for row in rows(schema.items, ~REMOVED)
            },
            "labels": {(row.side, row.attribute, row.label) for row in rows(schema.labels)},
            "logins": {(row.session, _past(row.at), users[row.user_key]) for row in rows(schema.logins)},
            "holders": {row.id: users[row.user_key] for row in rows(schema.joined_sessions) if row.batch},
            "thresholds": list(map(tuple, rows(schema.thresholds))),
        }


def empty(store):
    with store.records.write() as connection:
        for table in schema.RECORDS.sorted_tables:
            if table is not schema.id_secret:
                connection.execute(table.delete())
