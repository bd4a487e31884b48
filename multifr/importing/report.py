"""How a file was read, for the operator to check."""

from dataclasses import dataclass, field

from multifr.errors import InvalidInput


@dataclass
class Skipped:
    rows: int
    first_line: int


def skip(skipped: dict[str, Skipped], reason: str, line: int) -> None:
    entry = skipped.setdefault(reason, Skipped(0, line))
    entry.rows += 1
    entry.first_line = min(entry.first_line, line)


@dataclass
class Reading:
    """`columns` says which fields each column gave. The other mappings are keyed by reason, or by "user" and "item".

    Of the `file_rows` below the header, each is skipped or gives at least one of the `rows`.
    """

    file: str
    format: str
    query: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    unused_columns: list[str] = field(default_factory=list)
    file_rows: int = 0
    rows: int = 0
    users: int = 0
    guests: int = 0
    guests_rows: int = 0
    items: int = 0
    positive: int = 0
    returned: int = 0
    cancelled: int = 0
    event_types: dict[str, int] = field(default_factory=dict)
    orders: int = 0
    revenue: float | None = None
    revenue_left_out: dict[str, float] = field(default_factory=dict)
    first_time: str | None = None
    last_time: str | None = None
    skipped: dict[str, Skipped] = field(default_factory=dict)
    groups: dict[str, dict[str, int]] = field(default_factory=dict)
    possible_groups: dict[str, list[str]] = field(default_factory=dict)
    sample: list[dict[str, object]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class FilePreview:
    """What a file holds, whether or not it can be imported. `meanings` are options such as `user_col`."""

    file: str
    format: str
    columns: list[str]
    rows: list[list[str | None]]
    kind: str | None
    meanings: dict[str, str]


class RefusedReading(InvalidInput):
    """A fault that was found once there was a query, which the operator may want to correct."""

    def __init__(self, message: str, query: str) -> None:
        super().__init__(message)
        self.query = query
