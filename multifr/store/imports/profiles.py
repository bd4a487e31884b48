"""Staging groups. Only differences are staged, which keeps the reveal short."""

from sqlalchemy import Connection, delete, insert, literal, select, union, update

from multifr.data.groups import fold
from multifr.store.database import bulk_insert
from multifr.store.entities import history, members
from multifr.store.entities.members import ITEMS, USERS, Side
from multifr.store.imports.batch import MEMBERS_PER_TURN, Progress, StagedImport
from multifr.store.imports.import_tables import staged_items, staged_labels, staged_numbers
from multifr.store.imports.items import apply_items
from multifr.store.imports.workspace import Workspace
from multifr.store.schema import items, labels
from multifr.store.undo.keeping import keep_overwritten
from multifr.store.undo.key_sets import GROUPS, LISTED

# A user's commonest label comes first. Of labels that differ only in case, the commonest spelling is kept.
_LABELS = """
    WITH here AS NOT MATERIALIZED (SELECT * FROM labels WHERE side = ? AND attribute = ?),
    spellings AS (
        SELECT folded, first(label ORDER BY uses DESC, label) AS spelling
        FROM (SELECT folded, label, count(*) AS uses FROM here GROUP BY ALL) GROUP BY folded),
    votes AS (SELECT side, id, folded, count(*) AS votes, max(timestamp) AS latest FROM here GROUP BY ALL)
    SELECT key, spelling, count(*) OVER () FROM votes JOIN keys USING (side, id) LEFT JOIN spellings USING (folded)
    ORDER BY key, spelling IS NULL, votes DESC, latest DESC, spelling"""


def stage_labels(batch: StagedImport, workspace: Workspace, side: Side, progress: Progress) -> None:
    spellings = batch.database.fetch(members.stored_attributes, side)
    for (name,) in workspace.run("SELECT DISTINCT attribute FROM labels WHERE side = ? ORDER BY 1", side.name):
        attribute, done = spellings.get(fold(name), name), 0
        wanted: dict[int, list[str]] = {}
        for rows in workspace.stream(_LABELS, side.name, name, size=MEMBERS_PER_TURN):
            for key, label, _ in rows:
                texts = wanted.setdefault(key, [])
                if label is not None and (side is ITEMS or not texts):
                    texts.append(label)
            done += len(rows)
            # The last member's labels may go on in the next chunk.
            unfinished = dict([wanted.popitem()]) if done < rows[0][2] else {}
            if wanted:
                _stage_differences(batch, side, attribute, wanted)
            wanted = unfinished
            progress(f"Storing {name}", done, rows[0][2])


def _stage_differences(batch: StagedImport, side: Side, attribute: str, wanted: dict[int, list[str]]) -> None:
    """The import's own members are hidden with their labels, so those are written at once."""
    folded = {label: fold(label) for label in {label for texts in wanted.values() for label in texts}}
    batch.touched.add(side.name, GROUPS + fold(attribute), list(wanted))
    with batch.turn() as connection:
        hidden = wanted.keys() & batch.hidden(connection, side, min(wanted), max(wanted)).tolist()
        spelling = members.stored_attributes(connection, side).get(fold(attribute), attribute)
        new = [(member, label) for member in sorted(hidden) for label in wanted[member]]
        if new and not batch.is_rehearsal:
            keys = members.ensure_labels(connection, side, spelling, dict.fromkeys(label for _, label in new))
            rows = [(member, keys[folded[label]]) for member, label in new]
            bulk_insert(connection, side.memberships.name, ("member", "label"), rows)
        older = [member for member in wanted if member not in hidden]
        stored = members.folded_labels(connection, side, spelling, older)
        changed = [
            (side.name, attribute, member, folded.get(label, ""), label)
            for member in older
            if {folded[label] for label in wanted[member]} != stored[member]
            for label in wanted[member] or [""]
        ]
        if changed:
            batch.changed.add(side.name, LISTED, [member for _, _, member, _, _ in changed])
            batch.stage(connection, staged_labels, changed)


def apply_profiles(connection: Connection, batch: int) -> None:
    apply_items(connection, batch)
    history.reveal_arrivals(connection, batch)
    for side in (USERS, ITEMS):
        here = staged_labels.c.side == side.name
        for attribute in connection.scalars(select(staged_labels.c.attribute).where(here).distinct()).all():
            _apply_labels(connection, side, attribute, batch)
        regrouped = select(staged_labels.c.member).where(here)
        keys = (
            regrouped if side is USERS else union(regrouped, select(staged_items.c.key), select(staged_numbers.c.key))
        )
        touch = update(side.members).where(side.members.c.key.in_(keys), side.members.c.batch + 0 != batch)
        connection.execute(touch.values(batch=batch))


def _apply_labels(connection: Connection, side: Side, staged_as: str, batch: int) -> None:
    # A write over HTTP may have introduced the attribute, in another spelling, since it was staged.
    attribute = members.stored_attributes(connection, side).get(fold(staged_as), staged_as)
    staged, table = staged_labels.c, side.memberships
    here = (staged.side == side.name) & (staged.attribute == staged_as)
    of_attribute = (labels.c.side == side.name) & (labels.c.attribute == attribute)
    key = side.members.c.key
    older = select(key).where(key.in_(select(staged.member).where(here)), side.members.c.batch + 0 != batch)
    had = history.note_labels(connection, side.name, table, attribute, older)
    field, spelling = GROUPS + fold(attribute), literal(attribute)
    keep_overwritten(connection, batch, side.name, field, key=had.c.member, spelling=spelling, text=had.c.label)
    # As a join, PostgreSQL may pair every staged member with every label of the attribute.
    in_attribute = select(labels.c.attribute).where(labels.c.key == table.c.label).scalar_subquery() == attribute
    connection.execute(delete(table).where(table.c.member.in_(select(staged.member).where(here)), in_attribute))
    members.drop_unused_labels(connection, side, connection.scalars(select(labels.c.key).where(of_attribute)).all())
    # Erased users and deleted items get no groups.
    living = select(side.members).where(side.members.c.key == staged.member)
    joining = here & (staged.folded != "") & (living if side is USERS else living.where(~items.c.deleted)).exists()
    members.ensure_labels(
        connection, side, attribute, connection.scalars(select(staged.label).where(joining).distinct())
    )
    label = select(labels.c.key).where(of_attribute, labels.c.folded == staged.folded).scalar_subquery()
    connection.execute(insert(table).from_select(["member", "label"], select(staged.member, label).where(joining)))
