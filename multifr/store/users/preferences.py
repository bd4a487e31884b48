"""Who has asked for lists without profiling."""

from collections.abc import Mapping

from sqlalchemy import Connection, exists, select

from multifr.store.database import upsert
from multifr.store.schema import preferences, users

_ROW = preferences.c
IS_PERSONALISED = ~exists().where(_ROW.user_key == users.c.key, ~_ROW.personalise)


def set_preferences(connection: Connection, personalise: Mapping[int, bool], position: int) -> None:
    if rows := [{"user_key": key, "personalise": wanted, "position": position} for key, wanted in personalise.items()]:
        write = upsert(connection, preferences)
        newer = {"personalise": write.excluded.personalise, "position": write.excluded.position}
        connection.execute(write.on_conflict_do_update(index_elements=["user_key"], set_=newer), rows)


def is_personalised(connection: Connection, key: int) -> bool:
    return connection.scalar(select(_ROW.personalise).where(_ROW.user_key == key)) is not False


def read_unprofiled(connection: Connection, after: int, before: frozenset[int]) -> frozenset[int]:
    """Their keys, given those at an earlier position."""
    changed = dict(connection.execute(select(_ROW.user_key, _ROW.personalise).where(_ROW.position > after)).all())
    return frozenset(key for key in {*before, *changed} if not changed.get(key)) if changed else before
