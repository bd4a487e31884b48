"""What was read from a file, for the operator to check."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from multifr.importing.grid import is_blank
from multifr.importing.table import Chunk

_MAX_SUGGESTED_GROUPS = 1000


@dataclass
class Skipped:
    rows: int
    first_line: int


@dataclass
class Reading:
    """`columns` says what each column was read as. The other mappings are keyed by reason, or by "user" and "item"."""

    file: str
    format: str
    columns: dict[str, str] = field(default_factory=dict)
    rows: int = 0
    users: int = 0
    guests: int = 0
    guests_rows: int = 0
    items: int = 0
    positive: int = 0
    returned: int = 0
    event_types: dict[str, int] = field(default_factory=dict)
    orders: int = 0
    revenue: float | None = None
    first_time: str | None = None
    last_time: str | None = None
    skipped: dict[str, Skipped] = field(default_factory=dict)
    groups: dict[str, dict[str, int]] = field(default_factory=dict)
    possible_groups: dict[str, list[str]] = field(default_factory=dict)
    sample: list[dict[str, object]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def skip(self, reason: str, line: int) -> None:
        skipped = self.skipped.setdefault(reason, Skipped(0, line))
        skipped.rows += 1
        skipped.first_line = min(skipped.first_line, line)


def possible_groups(chunk: Chunk, ids: Sequence[str], alone: bool) -> list[str]:
    """Unused columns whose values members share. Beside another id, a member must also keep to one value, mostly."""
    table, members, names = chunk.table, len(set(ids)), []
    for column in sorted(set(range(len(table.header))) - table.layout.used()):
        pairs = {(member, cell) for member, cell in zip(ids, chunk.columns[column], strict=True) if not is_blank(cell)}
        values = {str(cell).strip().casefold() for _, cell in pairs}
        labels = {label for value in values for label in value.split("|")}
        shared = 2 <= len(labels) <= min(max(0.5 * len(pairs), 3), _MAX_SUGGESTED_GROUPS)
        if shared and table.header[column] and (alone or len(pairs) <= 1.1 * members):
            names.append(table.header[column])
    return names
