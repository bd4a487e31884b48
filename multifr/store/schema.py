"""The tables. Times are seconds since the epoch.

`RECORDS` holds what callers wrote. `TRAFFIC` holds what serving writes; on SQLite it has a file of its own, so that
neither waits for the other's single writer.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

RECORDS = MetaData()
TRAFFIC = MetaData()

# The next value of: position, user, item, label, event. Each write updates "position" first, which orders the commits.
counters = Table(
    "counters",
    RECORDS,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

# The change log. Rows elsewhere name the batch that last wrote them. A batch's number is its position, except for
# an import, which takes a number when it starts and a position when it is revealed.
changes = Table(
    "changes",
    RECORDS,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("batch", BigInteger, nullable=False),
    Column("received_at", Double, nullable=False),
)

# The running import or undo. Rows of its batch are hidden from every reader, until it takes the negative number.
imports = Table(
    "imports",
    RECORDS,
    Column("batch", BigInteger, primary_key=True, autoincrement=False),
    Column("lease_until", Double, nullable=False),
)

users = Table(
    "users",
    RECORDS,
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, unique=True),
    Column("batch", BigInteger, nullable=False, index=True),
)

# The users who have said whether they want personal lists, and the position at which they last did.
preferences = Table(
    "preferences",
    RECORDS,
    Column("user_key", Integer, primary_key=True, autoincrement=False),
    Column("personalise", Boolean, nullable=False),
    Column("position", BigInteger, nullable=False, index=True),
)

# Guests' sessions that became users'. `batch` is the session's last write, and null once another user has the session.
# Versions may still hold the guest's past under `guest_key`.
joined_sessions = Table(
    "joined_sessions",
    RECORDS,
    Column("id", Text, primary_key=True),
    Column("joined_in", BigInteger, primary_key=True, autoincrement=False, index=True),
    Column("user_key", Integer, primary_key=True, autoincrement=False, index=True),
    Column("guest_key", Integer),
    Column("batch", BigInteger, index=True),
)

# When a user was seen in a session. `batch` and `line` order those of one time.
logins = Table(
    "logins",
    RECORDS,
    Column("session", Text, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("user_key", Integer, primary_key=True, autoincrement=False),
    Column("batch", BigInteger, nullable=False),
    Column("line", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# A deleted item keeps its row, so that late feedback or an old export cannot put it back into lists.
# It is `available` while both `offered` and `in_stock`, which files may set one at a time. `first_seen` is when it was
# first stored, or its earliest event if that is earlier. It is `catalogued` if the shop gave it as an item, and did not
# only name it in events. A deleted one gets its `former_groups` back with it, so that it cannot slip past a block.
items = Table(
    "items",
    RECORDS,
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("id", Text, nullable=False, unique=True),
    Column("batch", BigInteger, nullable=False, index=True),
    Column("title", Text),
    Column("available", Boolean, nullable=False, server_default=text("true")),
    Column("deleted", Boolean, nullable=False, server_default=text("false")),
    Column("offered", Boolean, nullable=False, server_default=text("true")),
    Column("in_stock", Boolean, nullable=False, server_default=text("true")),
    Column("created_at", Double),
    Column("first_seen", Double),
    Column("catalogued", Boolean, nullable=False, server_default=text("false")),
    Column("former_groups", JSON(none_as_null=True)),
)

# One row for as long as only `catalogued` items are listed.
catalogue_only = Table("catalogue_only", RECORDS, Column("since", Double, primary_key=True))

# Apart from `items`, which is often read whole. A vector is `dimensions` little-endian 32-bit floats, and `metadata`
# is a JSON object.
item_contents = Table(
    "item_contents",
    RECORDS,
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("dimensions", Integer, index=True),
    Column("description", Text),
    Column("vector", LargeBinary),
    Column("metadata", Text),
)

item_numbers = Table(
    "item_numbers",
    RECORDS,
    Column("key", Integer, primary_key=True),
    Column("name", Text, primary_key=True, index=True),
    Column("value", Double, nullable=False),
    sqlite_with_rowid=False,
)

# The times for which an item was unavailable or deleted. `back_at` is null while it still is.
outages = Table(
    "outages",
    RECORDS,
    Column("item_key", Integer, nullable=False, index=True),
    Column("gone_at", Double, nullable=False),
    Column("back_at", Double),
)

# `label` is the first spelling that was seen, and `folded` the form in which labels are compared.
labels = Table(
    "labels",
    RECORDS,
    Column("key", Integer, primary_key=True, autoincrement=False),
    Column("side", Text, nullable=False),
    Column("attribute", Text, nullable=False),
    Column("folded", Text, nullable=False),
    Column("label", Text, nullable=False),
    Index("ix_labels_name", "side", "attribute", "folded", unique=True),
)


def _memberships(name: str) -> Table:
    return Table(
        name,
        RECORDS,
        Column("member", Integer, primary_key=True),
        Column("label", Integer, primary_key=True, index=True),
        sqlite_with_rowid=False,
    )


user_groups = _memberships("user_groups")
item_groups = _memberships("item_groups")

# `number` tells a user's events of one item apart. `occurred_at` is the supplied time if the event is `dated`, else the
# time of receipt over HTTP, and null for a row of a file. `event_type` and `order_id` are "" for none. `session` is set
# where the event is its user's only because they had that session.
interactions = Table(
    "interactions",
    RECORDS,
    Column("user_key", Integer, nullable=False),
    Column("item_key", Integer, nullable=False),
    Column("number", BigInteger, nullable=False),
    Column("batch", BigInteger, nullable=False, index=True),
    Column("positive", Boolean, nullable=False),
    Column("returned", Boolean, nullable=False),
    Column("value", Double),
    Column("occurred_at", Double),
    Column("request_id", Text),
    Column("event_id", Text),
    Column("event_type", Text, nullable=False, server_default=""),
    Column("order_id", Text, nullable=False, server_default=""),
    Column("revenue", Double),
    Column("dated", Boolean, nullable=False, server_default=text("true")),
    Column("session", Text),
    Index("ix_interactions_event", "user_key", "item_key", "number", "event_type", "order_id", unique=True),
    Index(
        "ix_interactions_event_id",
        "event_id",
        unique=True,
        sqlite_where=text("event_id IS NOT NULL"),
        postgresql_where=text("event_id IS NOT NULL"),
    ),
)

# The requests with so many events without a time that they loaded a past. Those events count as undated.
loads = Table("loads", RECORDS, Column("batch", BigInteger, primary_key=True, autoincrement=False))

# Users some of whose stored events were changed or removed, and the last position at which that happened.
rewritten_users = Table(
    "rewritten_users",
    RECORDS,
    Column("user_key", Integer, primary_key=True, autoincrement=False),
    Column("position", BigInteger, nullable=False, index=True),
)

# One row: the Parquet snapshot. It lacks the users who were erased up to `scrubbed_to`, and `is_tidy` once the
# artifact store holds no other files of it.
snapshot = Table(
    "snapshot",
    RECORDS,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("manifest", JSON, nullable=False),
    Column("scrubbed_to", BigInteger, nullable=False),
    Column("is_tidy", Boolean, nullable=False),
    Column("tidying_until", Double, nullable=False),
)

# The lowest value that is liked, as the last import of such events gave it.
thresholds = Table(
    "thresholds",
    RECORDS,
    Column("event_type", Text, primary_key=True),
    Column("min_value", Double, nullable=False),
)

# One row: the key of `Pseudonyms`.
id_secret = Table("id_secret", RECORDS, Column("secret", LargeBinary, primary_key=True))

# Erased ids, by which old data is known when it comes again. `dated_later` are the times of the erased events that lay
# ahead of the clock. A session has `last_seen`, the time of the erased user's last login or event in it, if known.
tombstones = Table(
    "tombstones",
    RECORDS,
    Column("pseudonym", BigInteger, primary_key=True, autoincrement=False),
    Column("batch", BigInteger, primary_key=True, autoincrement=False, index=True),
    Column("erased_at", Double, nullable=False),
    Column("dated_later", JSON, nullable=False),
    Column("last_seen", Double),
)

# Keyed hashes of erased events' ids, by which an undated one is known when it comes again. They lead to no tombstone.
erased_references = Table(
    "erased_references",
    RECORDS,
    Column("pseudonym", BigInteger, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
    info={"sorted": True},
)

# Rows of a file of users keep no date, but for those ahead of the clock, which a tombstone would need.
dates_ahead = Table(
    "dates_ahead",
    RECORDS,
    Column("user_key", Integer, primary_key=True, autoincrement=False),
    Column("dated_at", Double, primary_key=True),
)

# Erased keys, and nothing else: a time, a batch or the order of the rows would lead here from a tombstone.
erasures = Table(
    "erasures",
    RECORDS,
    Column("user_key", Integer, primary_key=True, autoincrement=False),
    info={"sorted": True},
)

# An attempt of several machines starts at its `rendezvous` once as many workers have `joined` as it needs `nodes`.
jobs = Table(
    "jobs",
    RECORDS,
    Column("id", Text, primary_key=True),
    Column("status", Text, nullable=False, index=True),
    Column("recipe", JSON, nullable=False),
    Column("scheduled_for", Double, unique=True),
    Column("attempt", Integer, nullable=False),
    Column("lease_until", Double, nullable=False),
    Column("progress", Double, nullable=False),
    Column("stage", Text),
    Column("model_version", Text),
    Column("note", Text),
    Column("error", Text),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("rendezvous", Text),
    Column("nodes", Integer, nullable=False, server_default="1"),
    Column("joined", Integer, nullable=False, server_default="1"),
)

# `position` is the snapshot's place in the change log. The active version was `activated` at the latest position.
# `revision` names its files once they were rewritten. They lack the users who were erased up to `scrubbed_to`.
versions = Table(
    "versions",
    RECORDS,
    Column("version", Text, primary_key=True),
    Column("position", BigInteger, nullable=False),
    Column("checksum", Text, nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("card", JSON, nullable=False),
    Column("activated", BigInteger),
    Column("created_at", Double, nullable=False),
    Column("revision", Text, nullable=False, server_default=""),
    Column("scrubbed_to", BigInteger, nullable=False, server_default="0"),
    Column("scrubbed_at", Double, nullable=False, server_default="0"),
    # Of its arrays, or 0 if an earlier release wrote them.
    Column("format", Integer, nullable=False, server_default="0"),
)

policies = Table(
    "policies",
    RECORDS,
    Column("revision", Integer, primary_key=True, autoincrement=False),
    Column("policy", JSON, nullable=False),
    Column("changed_at", Double, nullable=False),
    Column("key_id", Text),
    Column("key_name", Text),
    Column("reason", Text),
)
