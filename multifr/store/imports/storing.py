"""Storing an import, all or nothing, while the service runs: short transactions stage it, and one reveals it."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import select

from multifr.data.arrays import Mask
from multifr.data.event_types import RATING
from multifr.store.changelog import visible
from multifr.store.database import Database, read_integers
from multifr.store.entities.members import ITEMS, USERS
from multifr.store.imports.batch import Progress, open_batch
from multifr.store.imports.events import amend_events, remember_threshold, stage_events
from multifr.store.imports.holders import hand_back_to_holders
from multifr.store.imports.items import stage_items
from multifr.store.imports.keys import assign_keys, count_new
from multifr.store.imports.orders import leave_orders_with_senders
from multifr.store.imports.overlap import Overlap
from multifr.store.imports.profiles import apply_profiles, stage_labels
from multifr.store.imports.sessions import join_sessions
from multifr.store.imports.workspace import Workspace
from multifr.store.items.catalogue import count_left_out, review_catalogue
from multifr.store.schema import interactions
from multifr.store.training.snapshot import read_available
from multifr.store.users.guests import IS_GUEST


@dataclass(frozen=True)
class Stored:
    """What an import changed. The available, unchosen and left-out items are all there are afterwards."""

    new_interactions: int
    corrected_interactions: int
    completed_interactions: int
    new_users: int
    changed_users: int
    new_items: int
    changed_items: int
    rows_of_erased_users: int
    available_items: int
    unchosen_items: int
    left_out_items: int
    has_interactions: bool


def silently(_stage: str, _done: int, _total: int | None) -> None:
    pass


def store_workspace(
    database: Database,
    workspace: Workspace,
    progress: Progress = silently,
    *,
    min_value: float | None = None,
    only_known: bool = False,
) -> Stored:
    """`min_value` is the threshold by which the interactions were judged. `only_known` adds no user and no item."""
    with open_batch(database, progress) as batch:
        of_erased = assign_keys(batch, workspace, only_known, progress)
        hand_back_to_holders(batch, workspace)
        leave_orders_with_senders(workspace)
        events = stage_events(batch, workspace, progress)
        stage_items(batch, workspace, events.earliest, progress)
        for side in (USERS, ITEMS):
            stage_labels(batch, workspace, side, progress)
        new_users, new_items = count_new(batch, USERS, ~IS_GUEST), count_new(batch, ITEMS)
        rated = workspace.run("SELECT 1 FROM events WHERE event_type = ? LIMIT 1", RATING)
        progress("Finishing", 0, None)
        overlap = Overlap(batch, workspace, events.added)
        overlap.drop_so_far()
        with batch.reveal() as connection:
            overlap.drop_the_rest(connection)
            changed = apply_profiles(connection, batch.number)
            if rated and min_value is not None:
                remember_threshold(connection, min_value)
    review_catalogue(database)
    corrected, completed = amend_events(batch, workspace)
    join_sessions(batch, workspace)
    available, unchosen, has_interactions = _count_catalogue(database, batch.number, events.chosen)
    left_out = database.fetch(count_left_out)
    return Stored(
        new_interactions=events.added - overlap.dropped,
        corrected_interactions=corrected,
        completed_interactions=completed,
        new_users=new_users,
        changed_users=changed[USERS.name],
        new_items=new_items,
        changed_items=changed[ITEMS.name],
        rows_of_erased_users=of_erased,
        available_items=available,
        unchosen_items=unchosen,
        left_out_items=left_out,
        has_interactions=has_interactions,
    )


def _count_catalogue(database: Database, batch: int, chosen: Mask) -> tuple[int, int, bool]:
    """The items that the batch has `chosen` are known, so its own rows are not read."""
    liked = select(interactions.c.item_key).where(interactions.c.positive, visible(interactions))
    with database.read() as connection:
        available = read_available(connection)
        unchosen = available & ~np.pad(chosen, (0, len(available) - len(chosen)))
        for others in (interactions.c.batch > batch, interactions.c.batch < batch):
            if unchosen.any():
                unchosen[read_integers(connection, liked.where(others).distinct())[0]] = False
        return int(available.sum()), int(unchosen.sum()), connection.scalar(liked.limit(1)) is not None
