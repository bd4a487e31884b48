"""Storing an import, all or nothing, while the service runs: short transactions stage it, and one reveals it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from sqlalchemy import func, select

from multifr.data.arrays import Mask
from multifr.data.event_types import RATING
from multifr.store.changelog import visible
from multifr.store.database import Database, read_integers
from multifr.store.entities.members import ITEMS, USERS
from multifr.store.imports.batch import Progress, StagedImport, open_batch
from multifr.store.imports.effects import ImportEffects, NeedsConfirmation, Stored
from multifr.store.imports.events import StagedEvents, amend_events, remember_threshold, stage_events
from multifr.store.imports.holders import hand_back_to_holders
from multifr.store.imports.items import stage_items
from multifr.store.imports.keys import assign_keys
from multifr.store.imports.limits import check_limits
from multifr.store.imports.orders import leave_orders_with_senders
from multifr.store.imports.overlap import Overlap
from multifr.store.imports.profiles import apply_profiles, stage_labels
from multifr.store.imports.rehearsal import Rehearsal
from multifr.store.imports.sessions import join_sessions
from multifr.store.imports.workspace import Workspace
from multifr.store.items.catalogue import count_left_out, review_catalogue
from multifr.store.items.stock import IN_STOCK
from multifr.store.schema import interactions, items
from multifr.store.training.snapshot import read_available
from multifr.store.undo.history import add_import, complete_import
from multifr.store.undo.key_sets import ADDED, LISTED
from multifr.store.undo.undoing import finish_undo
from multifr.store.users.preferences import set_preferences

_LISTED = """
    SELECT count(*), count(DISTINCT id), count(DISTINCT id) FILTER (key IS NULL)
    FROM members LEFT JOIN keys USING (side, id) WHERE side = ? AND listed"""
_LISTED_USERS = "SELECT key FROM members JOIN keys USING (side, id) WHERE side = 'user'"


def silently(*_anything: object) -> None:
    pass


def preview_workspace(
    database: Database,
    workspace: Workspace,
    progress: Progress = silently,
    *,
    only_known: bool = False,
    replace: bool = False,
) -> ImportEffects:
    """What `store_workspace` would do now. It fails where that would, and uses the workspace up too."""
    with database.read() as connection:
        return _stage(Rehearsal(database, connection), workspace, progress, only_known, replace).effects()


def store_workspace(
    database: Database,
    workspace: Workspace,
    progress: Progress = silently,
    *,
    min_value: float | None = None,
    only_known: bool = False,
    replace: bool = False,
    confirmed: bool = False,
    report: Mapping[str, Any] | None = None,
    announce: Callable[[ImportEffects], None] = silently,
) -> Stored:
    """`min_value` is the threshold by which the interactions were judged. `only_known` adds no user and no item.

    `replace` takes all other items off sale. The `report` goes into the history, so it must name nobody.
    """
    report = {"kind": "interactions", **(report or {})}
    with open_batch(database, progress) as batch:
        finish_undo(batch, progress)
        staged = _stage(batch, workspace, progress, only_known, replace)
        if (effects := staged.effects()).needs_confirmation and not confirmed:
            raise NeedsConfirmation(effects)
        announce(effects)
        rated = workspace.run("SELECT 1 FROM events WHERE event_type = ? LIMIT 1", RATING)
        objecting = [key for (key,) in workspace.run(_OBJECTING)]
        progress("Finishing", 0, None)
        overlap = Overlap(batch, workspace, staged.events)
        overlap.drop_so_far()
        with batch.reveal() as change:
            overlap.drop_the_rest(change.connection)
            apply_profiles(change.connection, batch.number)
            set_preferences(change.connection, dict.fromkeys(objecting, False), change.position)
            if rated and min_value is not None:
                remember_threshold(batch, change.connection, min_value)
            batch.touched.save(change.connection, batch.number)
            import_id = add_import(
                change, batch.number, report | outcome_of(effects := staged.effects(), report["kind"])
            )
        review_catalogue(database)
        amend_events(batch, workspace)
        join_sessions(batch, workspace)
        available, unchosen, has_interactions = _count_catalogue(database, batch.number, staged.events.chosen)
        stored = Stored(
            **asdict(effects),
            import_id=import_id,
            available_items=available,
            unchosen_items=unchosen,
            left_out_items=database.fetch(count_left_out),
            has_interactions=has_interactions,
        )
        with batch.turn() as connection:
            complete_import(connection, batch.number, outcome_of(stored, report["kind"]))
    return stored


def outcome_of(effects: ImportEffects, kind: str) -> dict[str, Any]:
    """The part of a report that tells what was stored."""
    return {"stored": asdict(effects), "outcome": list(effects.in_words(kind, is_done=True))}


# An old file must not withdraw an objection that was made since, so a file can only make one.
_OBJECTING = "SELECT key FROM members JOIN keys USING (side, id) WHERE NOT personalise"


@dataclass(frozen=True)
class _Staged:
    """The `events` may still turn out to have been sent meanwhile."""

    events: StagedEvents
    of_erased_users: int
    members: Mapping[str, Any]

    def effects(self) -> ImportEffects:
        events = self.events
        return ImportEffects(
            new_interactions=events.added,
            repeated_interactions=events.repeated,
            corrected_interactions=events.corrected,
            completed_interactions=events.completed,
            rows_repeating_an_id=events.total - events.added - events.repeated - events.of_erased_users,
            rows_of_erased_users=self.of_erased_users + events.of_erased_users,
            **self.members,
        )


def _stage(batch: StagedImport, workspace: Workspace, progress: Progress, only_known: bool, replace: bool) -> _Staged:
    of_erased = assign_keys(batch, workspace, only_known, progress)
    hand_back_to_holders(batch, workspace)
    leave_orders_with_senders(workspace)
    batch.database.fetch(check_limits, workspace)
    events = stage_events(batch, workspace, progress)
    stock = stage_items(batch, workspace, events.earliest, progress, replace=replace)
    batch.touched.add(USERS.name, LISTED, workspace.connection.execute(_LISTED_USERS).fetchnumpy()["key"])
    for side in (USERS, ITEMS):
        stage_labels(batch, workspace, side, progress)
    with batch.database.read() as connection:
        on_sale = connection.execute(select(func.count()).where(IN_STOCK, visible(items))).scalar_one()
    members = _count_members(batch, workspace) | {
        "retired_items": stock["off"],
        "items_back_on_sale": stock["on"],
        "items_on_sale_before": on_sale,
        "needs_confirmation": replace and 2 * stock["off"] > on_sale,
    }
    return _Staged(events, of_erased, members)


def _count_members(batch: StagedImport, workspace: Workspace) -> dict[str, int]:
    counts = Counter[str]()
    for side in (USERS.name, ITEMS.name):
        added, changed = batch.touched.get(side, ADDED), batch.changed.get(side, LISTED)
        rows, ids, counts[f"unknown_{side}s"] = workspace.run(_LISTED, side)[0]
        counts["rows_repeating_a_member"] += rows - ids
        counts[f"new_{side}s"] = len(added) - batch.new_guests * (side == USERS.name)
        counts[f"changed_{side}s"] = len(np.setdiff1d(changed, added, assume_unique=True))
        counts[f"unchanged_{side}s"] = len(np.setdiff1d(batch.touched.get(side, LISTED), np.union1d(added, changed)))
    return dict(counts)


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
