"""What an operator can say about a file. Each field is the command-line option of the same name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["interactions", "users", "items"]


@dataclass(frozen=True)
class Options:
    sql: str | None = None
    """The query itself. Only the command line reads @FILE."""

    user_col: str | None = None
    item_col: str | None = None
    value_col: str | None = None
    time_col: str | None = None
    zone_col: str | None = None
    event_col: str | None = None
    session_col: str | None = None
    order_col: str | None = None
    revenue_col: str | None = None
    title_col: str | None = None
    description_col: str | None = None
    created_col: str | None = None
    vector_col: str | None = None
    available_col: str | None = None
    ignore_col: Sequence[str] = ()
    user_groups: Sequence[str] = ()
    item_groups: Sequence[str] = ()
    numbers: Sequence[str] = ()
    metadata: Sequence[str] = ()
    only_known: bool = False

    min_value: float | None = None
    positive_events: Sequence[str] = ()
    group_separator: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()

    encoding: str | None = None
    separator: str | None = None
    no_quotes: bool = False
    short_rows: bool = False
    sheet: str | None = None
    columns: Sequence[str] = ()
