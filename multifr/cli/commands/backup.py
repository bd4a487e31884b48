"""`multifr backup` and `multifr restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from multifr.errors import Conflict

if TYPE_CHECKING:
    from multifr.store.backup.archive import BackupManifest


def backup(file: Annotated[Path, typer.Argument(help="A new file, such as multifr.zip.")]) -> None:
    """Save the data, versions, policy, keys and the audit's history in one file. The service may go on running."""
    from multifr.cli.client import require_data
    from multifr.cli.stopping import holding_signals
    from multifr.cli.terminal import progress_bar
    from multifr.settings import Settings
    from multifr.store.backup import back_up
    from multifr.store.store import Store

    settings = Settings.load()
    require_data(settings)
    # A backup taken before an upgrade must not be what upgrades the database.
    with Store.open(settings, migrated=True) as store, holding_signals() as stop, progress_bar("Saving") as advance:
        manifest = back_up(store, file, stop.before(advance))
    _report(f"Saved to {file}", manifest)


def restore(file: Annotated[Path, typer.Argument(help="A file that `multifr backup` wrote.")]) -> None:
    """Fill an empty installation from a backup, on whichever backends the settings name."""
    from multifr.cli.hosting.address import running_services
    from multifr.cli.stopping import holding_signals
    from multifr.cli.terminal import progress_bar
    from multifr.settings import Settings
    from multifr.store import backup as backups
    from multifr.store.store import Store

    settings = Settings.load()
    if running := running_services(settings):
        raise Conflict(f"The service at {running[0]} runs on this installation. Stop it, then restore.")
    with Store.open(settings) as store, holding_signals() as stop, progress_bar("Restoring") as advance:
        manifest = backups.restore(store, file, stop.before(advance))
    _report(f"Restored from {file}", manifest)


def _report(outcome: str, manifest: "BackupManifest") -> None:
    from multifr.cli.terminal import note, say

    for cause in manifest.left_out:
        note(f"Warning: the backup leaves out damaged files. {cause}")
    counts = (f"{table} {manifest.rows(table):,}" for table in ("interactions", "users", "items"))
    say(f"{outcome}: {', '.join(counts)}, lists {manifest.lists:,}, versions {len(manifest.versions)}.")
