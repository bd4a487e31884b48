"""Orders that the checkout has sent already, where it or the file does not know the customer."""

from sqlalchemy import select

from multifr.store.changelog import IS_IMPORT, position_at, written_between
from multifr.store.database import stream_rows
from multifr.store.events.duplicates import SAME_PURCHASE_SECONDS
from multifr.store.imports.batch import MEMBERS_PER_TURN, StagedImport
from multifr.store.imports.workspace import Workspace
from multifr.store.rows import GUEST_PREFIX
from multifr.store.schema import interactions, items, users
from multifr.store.users.guests import IS_GUEST

OF_SENDER = "\0"
"""With a user's key, it stands for their id, which an expired guest no longer has. No id has a NUL."""

_EVENT = interactions.c
# A row that has a visit goes by that.
_WITHOUT_VISIT = "order_id != '' AND coalesce(session_id, '') = ''"
_SENT = """
    CREATE TABLE sent (
        order_id TEXT, item_id TEXT, sent_at DOUBLE, dated BOOLEAN, sender INTEGER, sent_in TEXT, sender_id TEXT,
        is_guest BOOLEAN)"""
_MATCH = f"""
    CREATE TABLE sent_orders AS
    SELECT user_id, order_id, min(sender) AS sender
    FROM events JOIN sent USING (order_id, item_id)
    WHERE {_WITHOUT_VISIT} AND NOT coalesce(dated AND abs(timestamp - sent_at) >= {SAME_PURCHASE_SECONDS}, false)
    GROUP BY user_id, order_id
    HAVING min(sender) = max(sender) AND bool_and(sender_id IS DISTINCT FROM user_id)
        AND (starts_with(user_id, ?) OR bool_and(coalesce(is_guest, true) OR sent_in IS NOT NULL))"""
_GIVE = f"""
    UPDATE events SET user_id = $1 || sender, guest = NULL FROM (
        SELECT user_id AS buyer, order_id AS its_id, sender FROM sent_orders WHERE starts_with(user_id, $2) = $3)
    WHERE user_id = buyer AND order_id = its_id AND {_WITHOUT_VISIT}"""
_WITH_CUSTOMERS = "FROM sent_orders JOIN keys ON side = 'user' AND id = user_id"
# Without a key, the customer is erased or unknown, and their rows are left out.
_DROP_UNKNOWN = f"DELETE FROM sent_orders WHERE user_id NOT IN (SELECT id {_WITH_CUSTOMERS})"


def find_sent_orders(batch: StagedImport, workspace: Workspace) -> None:
    """Makes the workspace's table `sent_orders`. Those that are a guest's in the file go to whoever sent them."""
    workspace.run(_SENT)
    (earliest,) = workspace.run(f"SELECT min(coalesce(timestamp, 0)) FROM events WHERE {_WITHOUT_VISIT}")[0]
    if earliest is not None:
        with batch.database.read() as connection:
            # An index of orders would slow every import, so what was sent since the file begins is read instead.
            after = position_at(connection, earliest - SAME_PURCHASE_SECONDS)
            sent = (
                select(_EVENT.order_id, items.c.id, *_EVENT["occurred_at", "dated", "user_key", "session"])
                .add_columns(users.c.id, IS_GUEST)
                .join_from(interactions, items, items.c.key == _EVENT.item_key)
                .outerjoin(users, users.c.key == _EVENT.user_key)
                .where(written_between(interactions, after, batch.number, ~IS_IMPORT), _EVENT.order_id != "")
            )
            for rows in stream_rows(connection, sent, MEMBERS_PER_TURN):
                workspace.append_rows("sent", list(map(tuple, rows)))
    workspace.run(_MATCH, GUEST_PREFIX)
    workspace.run("INSERT INTO keys SELECT DISTINCT 'user', ? || sender, sender FROM sent_orders", OF_SENDER)
    workspace.run(_GIVE, OF_SENDER, GUEST_PREFIX, True)


def leave_orders_with_senders(workspace: Workspace) -> None:
    """A customer's rows go to the guest who sent the order. That is no login: a guest can type anybody's address."""
    workspace.run(_DROP_UNKNOWN)
    workspace.run(_GIVE, OF_SENDER, GUEST_PREFIX, False)
