"""Running an import in a terminal: its progress and its report."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import typer

from multifr.cli.stopping import holding_signals, unwinding_on_sigterm
from multifr.cli.terminal import note, print_json, progress_bar, say
from multifr.cli.views.reading import print_reading
from multifr.errors import Conflict, InvalidInput
from multifr.importing.exported import read_export
from multifr.importing.options import Kind, Options
from multifr.importing.reading import read_file
from multifr.importing.report import Reading
from multifr.settings import Settings
from multifr.store.database import Database
from multifr.store.entities.members import ITEMS, USERS, stored_attributes
from multifr.store.imports.batch import Progress
from multifr.store.imports.effects import ImportEffects, NeedsConfirmation, Stored
from multifr.store.imports.keys import stored_share
from multifr.store.imports.storing import outcome_of, preview_workspace, store_workspace
from multifr.store.imports.workspace import Workspace, open_workspace
from multifr.store.items.contents import stored_numbers
from multifr.store.migrate import current_revision, has_records
from multifr.store.schema import RECORDS
from multifr.store.store import Store
from multifr.store.undo.history import UNDO_DAYS
from multifr.store.undo.key_sets import GROUPS, NUMBERS

# The parts of a report that the history keeps. The others may quote a customer's row.
_KEPT = {
    *("file", "format", "columns", "unused_columns", "file_rows", "rows", "skipped", "users", "guests", "guests_rows"),
    *("items", "groups", "positive", "returned", "cancelled", "orders", "revenue", "revenue_left_out"),
    *("first_time", "last_time"),
}


def import_file(
    path: Path, kind: Kind, options: Options, dry_run: bool, as_json: bool, *, replace: bool = False, yes: bool = False
) -> None:
    try:
        with _session() as (workspace, progress):
            is_plain = options == Options(only_known=options.only_known)
            reading = read_export(path, kind, workspace) if is_plain else None
            known, stored = partial(_stored_share, workspace), _stored_fields(workspace, kind)
            reading = reading or read_file(path, kind, options, workspace, partial(progress, "Reading"), known, stored)
            if replace and not reading.rows:
                raise InvalidInput(f"{reading.file} has no items, so it cannot replace the catalogue.")
            if dry_run:
                effects = _preview(workspace, progress, options, replace)
            else:
                effects = _store(workspace, progress, kind, reading, options, replace=replace, confirmed=yes)
    except NeedsConfirmation as refusal:
        # Asked only now, so that no other import waits for the answer.
        if not sys.stdin.isatty() or not typer.confirm(f"{refusal.question} Go on?", err=True):
            raise
        return import_file(path, kind, options, dry_run, as_json, replace=True, yes=True)
    _report(kind, reading, effects, as_json)


def import_movielens(path_or_name: str, dry_run: bool, as_json: bool) -> None:
    from multifr.importing.movielens import LOWEST_POSITIVE_RATING, read_movielens

    with _session() as (workspace, progress):
        frames = read_movielens(path_or_name)
        frames.load_into(workspace)
        reading = Reading(
            path_or_name,
            "MovieLens",
            rows=len(frames.interactions),
            users=len(frames.users),
            items=len(frames.items),
            positive=int(frames.interactions["positive"].sum()),
            groups={
                "user": {name: frames.users[name].nunique() for name in ("gender", "age")},
                "item": {"genre": frames.items["genre"].explode().nunique()},
            },
        )
        options = Options(min_value=LOWEST_POSITIVE_RATING)
        if dry_run:
            effects = _preview(workspace, progress, options)
        else:
            effects = _store(workspace, progress, "interactions", reading, options)
    _report("interactions", reading, effects, as_json)


@contextmanager
def _records_as_they_are(workspace: Workspace) -> Iterator[Database | None]:
    """A dry run must neither create a store nor upgrade one. None for that of another release."""
    if (settings := Settings.load()).has_data:
        with Store.open(settings, migrated=True) as store:
            if store.records.fetch(has_records):
                try:
                    store.records.fetch(current_revision, "records")
                except Conflict:
                    yield None
                else:
                    yield store.records
                return
    with closing(Database.at_path(workspace.folder / "empty.db")) as empty:
        with empty.write() as connection:
            RECORDS.create_all(connection)
        yield empty


def _stored_share(workspace: Workspace, side: str, ids: Sequence[str]) -> float:
    if not Settings.load().has_data:
        return 0
    with _records_as_they_are(workspace) as records:
        return stored_share(records, side, ids) if records else 0


def _stored_fields(workspace: Workspace, kind: Kind) -> list[str]:
    if kind == "interactions" or not Settings.load().has_data:
        return []
    with _records_as_they_are(workspace) as records:
        if records is None:
            return []
        groups = records.fetch(stored_attributes, USERS if kind == "users" else ITEMS).values()
        numbers = records.fetch(stored_numbers).values() if kind == "items" else ()
    return [*(GROUPS + name for name in groups), *(NUMBERS + name for name in numbers)]


def _preview(workspace: Workspace, progress: Progress, options: Options, replace: bool = False) -> ImportEffects | None:
    def checking(stage: str, done: int, total: int | None) -> None:
        progress(stage.replace("Storing", "Checking", 1), done, total)

    with _records_as_they_are(workspace) as records:
        if records is None:
            return None
        return preview_workspace(records, workspace, checking, only_known=options.only_known, replace=replace)


def _store(
    workspace: Workspace, progress: Progress, kind: Kind, reading: Reading, options: Options, **replacing: Any
) -> Stored:
    def announce(effects: ImportEffects) -> None:
        note(" ".join(effects.in_words(kind, is_done=False)))

    report = {name: part for name, part in asdict(reading).items() if name in _KEPT} | {"kind": kind}
    with Store.open(Settings.load()) as store, holding_signals() as stop:
        return store_workspace(
            store.records,
            workspace,
            stop.before(progress),
            min_value=options.min_value,
            only_known=options.only_known,
            report=report,
            announce=announce,
            **replacing,
        )


@contextmanager
def _session() -> Iterator[tuple[Workspace, Progress]]:
    thresholds = gc.get_threshold()
    # Rows hold no cycles, and searching millions of them for some is wasted time.
    gc.set_threshold(200_000)
    try:
        with unwinding_on_sigterm(), open_workspace() as workspace, progress_bar("Import") as advance:
            advance(0, "Reading")
            yield workspace, lambda stage, done, total: advance(done / total if total else 0, stage)
    finally:
        gc.set_threshold(*thresholds)


def _report(kind: Kind, reading: Reading, effects: ImportEffects | None, as_json: bool) -> None:
    if isinstance(effects, Stored):
        told = {"import_id": effects.import_id, **outcome_of(effects, kind)}
        last = f"For {UNDO_DAYS} days, `multifr import undo {effects.import_id}` takes this back."
    else:
        unknown = ["Another release of multifr wrote the stored data, so it is not known what would change."]
        outcome = list(effects.in_words(kind, is_done=False)) if effects else unknown
        told = {"import_id": None, "stored": None, "would_store": effects and asdict(effects), "outcome": outcome}
        last = "Dry run: nothing was stored."
        if effects and effects.needs_confirmation:
            last += " Most items would go off sale, so the import needs --yes."
    if as_json:
        print_json(asdict(reading) | {"kind": kind} | told)
        return
    print_reading(kind, reading, dry_run=not told["stored"])
    for line in (*told["outcome"], last):
        say(line)
