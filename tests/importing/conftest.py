import json
from functools import partial

import pytest
from sqlalchemy import select

from multifr.importing import table, text
from multifr.importing.options import Options
from multifr.importing.reading import read_file
from multifr.store import schema
from multifr.store.entities.profiles import get_item
from multifr.store.imports.keys import stored_share
from multifr.store.imports.storing import preview_workspace, store_workspace
from multifr.store.imports.workspace import open_workspace


class Read:
    """A file's reading, and the rows that it would store."""

    def __init__(self, path, kind, options):
        with open_workspace() as workspace:
            self.report = read_file(path, kind, options, workspace)
            self.events = workspace.run("SELECT user_id, item_id, timestamp, value, positive, returned FROM events")
            self.types, self.orders, self.revenue = (
                [value for (value,) in workspace.run(f"SELECT {field} FROM events")]
                for field in ("event_type", "order_id", "revenue")
            )
            self.members = workspace.run("SELECT id, title, least(offered, in_stock) FROM members")
            self.labels = set(workspace.run("SELECT id, attribute, label FROM labels"))
            self.prices = dict(workspace.run("SELECT id, value FROM numbers WHERE name = 'price'"))
            self.metadata = [json.loads(text) for (text,) in workspace.run("SELECT metadata FROM members") if text]
            self.tables = [
                workspace.run(f"FROM {name} ORDER BY ALL") for name in ("events", "members", "numbers", "labels")
            ]
        self.users, self.items, self.times, self.values, self.positive, self.returned = (
            [event[field] for event in self.events] for field in range(6)
        )
        self.skipped = {reason: skipped.rows for reason, skipped in self.report.skipped.items()}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        if not isinstance(content, str | bytes):
            return content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def read(saved):
    """`read(text, bytes or a path, kind, **options)`."""
    return lambda content, kind="interactions", **options: Read(saved(content), kind, Options(**options))


@pytest.fixture
def catalogue(store):
    """Every stored item, by its id."""

    def items():
        with store.records.read() as connection:
            ids = connection.scalars(select(schema.items.c.id).where(~schema.items.c.deleted)).all()
            return {item_id: get_item(connection, item_id) for item_id in sorted(ids)}

    return items


@pytest.fixture
def load(store, saved):
    """Like `read`, but stores the file, and returns what changed."""

    def load_file(content, kind="interactions", progress=lambda *_: None, dry_run=False, **given):
        storing = {name: given.pop(name) for name in ("replace", "confirmed", "report") if name in given}
        options = Options(**given)
        with open_workspace() as workspace:
            read_file(saved(content), kind, options, workspace, known=partial(stored_share, store.records))
            storing["only_known"] = options.only_known
            if dry_run:
                return preview_workspace(store.records, workspace, progress, **storing)
            return store_workspace(store.records, workspace, progress, min_value=options.min_value, **storing)

    return load_file


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(text, "_load_at_once", lambda *_: False)
    monkeypatch.setattr(table, "_CHUNK_CELLS", 50)
