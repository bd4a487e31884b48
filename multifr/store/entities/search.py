"""Finding users, guests and items by what a person types."""

import re
from itertools import islice
from typing import Any

from sqlalchemy import Connection, and_, exists, func, or_, select

from multifr.data.groups import fold
from multifr.store.changelog import visible
from multifr.store.entities.listing import STORED_ITEMS
from multifr.store.schema import interactions, items, users
from multifr.store.users.guests import IS_GUEST, guest_id
from multifr.store.users.logins import current_holders

_MOST_NEAR_IDS = 20
# Curly apostrophes, curly quotes and dashes, as a keyboard has them.
_AS_TYPED = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u00b4`", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014", "-")
)


def find_visitors(connection: Connection, text: str) -> list[str]:
    """The stored ids of those whose user id or session id it is. Spaces around either do not count."""
    bare, stored = text.strip(), select(users.c.id).where(visible(users))
    ids = [bare, guest_id(bare)]
    found = {*connection.scalars(stored.where(users.c.id.in_([text, *ids]))), *current_holders(connection, ids[1:])}
    # No index helps here, so it is the last resort. An imported guest has an id such as "order 1001".
    nearly = func.trim(users.c.id).in_(ids) | (IS_GUEST & users.c.id.endswith(f" {bare}", autoescape=True))
    return sorted(found or connection.scalars(stored.where(nearly).limit(_MOST_NEAR_IDS)))


def newest_visitors(connection: Connection, limit: int) -> list[str]:
    """The stored ids of users who have chosen something, or else of such guests."""
    has_chosen = exists().where(interactions.c.user_key == users.c.key, interactions.c.positive, visible(interactions))
    newest = select(users.c.id).where(has_chosen, visible(users)).order_by(users.c.key.desc()).limit(limit)
    return list(connection.scalars(newest.where(~IS_GUEST))) or list(connection.scalars(newest))


def find_items(connection: Connection, text: str, limit: int) -> list[dict[str, Any]]:
    """The item with this id, then those whose title holds every word, the shortest first. Case does not count."""
    words = _plain(text).split()
    has_id = func.lower(func.trim(items.c.id)) == func.lower(text.strip())
    # SQLite knows the case of ASCII letters only, so the other words are checked here, and so are quotes and dashes.
    parts = re.findall(r"""[^\s'"-]+""", text.translate(_AS_TYPED))
    holds = (items.c.title.icontains(part, autoescape=True) for part in parts if part.isascii())
    likely = and_(items.c.title.is_not(None), *holds)
    query = select(*items.c["id", "title", "available"], has_id.label("has_id")).where(
        STORED_ITEMS, or_(has_id, likely)
    )
    with connection.execute(query.order_by(has_id.desc(), func.length(items.c.title), items.c.key)) as rows:
        found = (row for row in rows if row.has_id or all(word in _plain(row.title) for word in words))
        return [{"item_id": row.id, "title": row.title, "available": row.available} for row in islice(found, limit)]


def _plain(text: str) -> str:
    return fold(text).translate(_AS_TYPED)
