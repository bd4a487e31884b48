"""Running an import in a terminal: its progress and its report."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from multifr.cli.stopping import holding_signals, unwinding_on_sigterm
from multifr.cli.terminal import print_json, progress_bar, say
from multifr.cli.views.reading import print_reading
from multifr.importing.options import Kind, Options
from multifr.importing.reading import read_file
from multifr.importing.report import Reading
from multifr.settings import Settings
from multifr.store.imports.batch import Progress
from multifr.store.imports.keys import stored_share
from multifr.store.imports.storing import Stored, store_workspace
from multifr.store.imports.workspace import Workspace, open_workspace
from multifr.store.store import Store


def import_file(path: Path, kind: Kind, options: Options, dry_run: bool, as_json: bool) -> None:
    with _session() as (workspace, progress):
        reading = read_file(path, kind, options, workspace, partial(progress, "Reading"), _stored_share)
        stored = None if dry_run else _store(workspace, options, progress)
    _report(kind, reading, stored, as_json)


def import_movielens(path_or_name: str, dry_run: bool, as_json: bool) -> None:
    from multifr.importing.movielens import LOWEST_POSITIVE_RATING, read_movielens

    with _session() as (workspace, progress):
        frames = read_movielens(path_or_name)
        frames.load_into(workspace)
        stored = None if dry_run else _store(workspace, Options(min_value=LOWEST_POSITIVE_RATING), progress)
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
    _report("interactions", reading, stored, as_json)


def _stored_share(side: str, ids: Sequence[str]) -> float:
    """A dry run must neither create a store nor upgrade one."""
    settings = Settings.load()
    if not settings.database_url and not (settings.home / "records.db").exists():
        return 0
    with Store.open(settings, migrated=True) as store:
        return stored_share(store.records, side, ids)


def _store(workspace: Workspace, options: Options, progress: Progress) -> Stored:
    with Store.open(Settings.load()) as store, holding_signals() as stop:
        return store_workspace(
            store.records, workspace, stop.before(progress), min_value=options.min_value, only_known=options.only_known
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


def _report(kind: Kind, reading: Reading, stored: Stored | None, as_json: bool) -> None:
    if as_json:
        print_json(asdict(reading) | {"stored": stored and asdict(stored)})
        return
    print_reading(kind, reading, dry_run=stored is None)
    for line in _describe_stored(kind, reading, stored) if stored else ["Dry run: nothing was stored."]:
        say(line)


def _describe_stored(kind: Kind, reading: Reading, stored: Stored) -> Iterator[str]:
    counts = {
        "new interactions": (stored.new_interactions, kind == "interactions"),
        "new users": (stored.new_users, kind != "items"),
        "changed users": (stored.changed_users, kind == "users"),
        "new items": (stored.new_items, kind != "users"),
        "changed items": (stored.changed_items, kind == "items"),
    }
    yield f"Stored {', '.join(f'{count:,} {name}' for name, (count, always) in counts.items() if count or always)}."
    known = reading.rows - stored.new_interactions - stored.corrected_interactions - stored.rows_of_erased_users
    if kind == "interactions" and known:
        yield f"{known:,} rows were stored already, or repeat another row's event id."
    if stored.corrected_interactions:
        yield f"{stored.corrected_interactions:,} rows stored earlier were corrected. Train again."
    if stored.completed_interactions:
        yield f"{stored.completed_interactions:,} rows stored earlier got fields that they lacked. Train again."
    if stored.rows_of_erased_users:
        yield f"Skipped {stored.rows_of_erased_users:,} rows: their user was erased."
    if stored.left_out_items and kind != "users":
        yield (
            f"Lists hold only your catalogue, and leave out {stored.left_out_items:,} ids that only events name. "
            "To list them, import them as items, or set the policy's catalogue_only to false."
        )
    if stored.unchosen_items and kind != "users":
        yield (
            f"Nobody has chosen {stored.unchosen_items:,} of the {stored.available_items:,} available items. "
            "Fair lists promote such items, so mark dead stock with --available-col, or import with --only-known."
        )
    read, new = (reading.users, stored.new_users) if kind == "users" else (reading.items, stored.new_items)
    if kind != "interactions" and new == read and stored.has_interactions:
        yield f"None of these {kind} has an interaction. Check that the id column is the one that interactions use."
