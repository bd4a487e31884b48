"""The history of imports, and their undo, in a terminal."""

from pydantic_core import to_jsonable_python

from multifr.cli.stopping import holding_signals
from multifr.cli.terminal import MISSING, print_json, print_table, progress_bar, say
from multifr.errors import NotFound
from multifr.settings import Settings
from multifr.store.store import Store
from multifr.store.undo.history import PastImport, get_import, is_undone, list_imports
from multifr.store.undo.undoing import undo_import

_TIME = "%Y-%m-%d %H:%M"


def show_history(limit: int, as_json: bool) -> None:
    settings, imports = Settings.load(), []
    if settings.has_data:
        with Store.open(settings) as store:
            imports = store.records.fetch(list_imports, limit)
    if as_json:
        print_json({"imports": to_jsonable_python(imports)})
    elif imports:
        print_table(["Id", "At (UTC)", "File", "Status", "Undo until", "Outcome"], map(_row, imports), left=range(6))
    else:
        say("Nothing has been imported lately.")


def _row(past: PastImport) -> list[str]:
    at, until = (f"{moment:{_TIME}}" if moment else MISSING for moment in (past.imported_at, past.undo_until))
    return [past.import_id, at, past.report["file"] or MISSING, past.status, until, past.report["outcome"][0]]


def undo(import_id: str, as_json: bool) -> None:
    if not (settings := Settings.load()).has_data:
        raise NotFound(f"There is no import {import_id!r}, and no data in {settings.home}. Check MULTIFR_HOME.")
    with Store.open(settings) as store, holding_signals() as stop, progress_bar("Undo") as advance:
        progress = stop.before(lambda stage, done, total: advance(done / total if total else 0, stage))
        was_undone = is_undone(store.records.fetch(get_import, import_id))
        past = undo_import(store.records, import_id, progress)
    if as_json:
        print_json(to_jsonable_python(past))
        return
    if was_undone:
        return say(f"The import {past.import_id} was undone already.")
    for line in (f"The import {past.import_id} is undone.", *past.undo_outcome):
        say(line)
