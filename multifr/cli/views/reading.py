"""How a file was read, in a terminal."""

from collections.abc import Iterator

from multifr.cli.terminal import print_table, say
from multifr.importing.options import Kind
from multifr.importing.report import FilePreview, Reading


def print_reading(kind: Kind, reading: Reading, dry_run: bool) -> None:
    for line in _describe(kind, reading):
        say(line)
    if dry_run and reading.sample:
        rows = (["" if cell is None else str(cell) for cell in row.values()] for row in reading.sample)
        print_table(list(reading.sample[0]), rows, left=range(1, len(reading.sample[0])))
    if dry_run and reading.query:
        print_query(reading.query)


def print_query(query: str) -> None:
    for line in ["The query, which you can correct and give back with --sql:", "", *query.splitlines(), ""]:
        say(line)


def print_preview(preview: FilePreview) -> None:
    say(f"{preview.file} ({preview.format})" + (f" looks like {preview.kind}." if preview.kind else "."))
    options = {column: f"--{option.replace('_', '-')}" for option, column in preview.meanings.items()}
    rows = (
        [column, options.get(column, ""), ", ".join(row[place] or "" for row in preview.rows[:3])[:60]]
        for place, column in enumerate(preview.columns)
    )
    print_table(["column", "as with", "first cells"], rows, left=range(3))


def _describe(kind: Kind, reading: Reading) -> Iterator[str]:
    members = [f"{count:,} {name}" for name, count in (("users", reading.users), ("items", reading.items)) if count]
    yield f"Read {reading.rows:,} rows of {' and '.join(members)} from {reading.file} ({reading.format})."
    for name, use in reading.columns.items():
        yield f"  {name}: {use}"
    if reading.unused_columns:
        yield f"Not used: {', '.join(reading.unused_columns)}."
    if reading.file_rows not in (0, reading.rows):
        yield f"The file has {reading.file_rows:,} rows."
    for reason, skipped in reading.skipped.items():
        yield f"Skipped {skipped.rows:,} rows: {reason} (first at line {skipped.first_line})."
    if kind == "interactions":
        seen = reading.rows - reading.positive - reading.returned
        cancelled = f" ({reading.cancelled:,} cancelled or refunded)" if reading.cancelled else ""
        yield f"{reading.positive:,} liked, {seen:,} only seen{cancelled}, {reading.returned:,} returned."
    if reading.guests:
        yield f"{reading.guests_rows:,} rows have no customer. They belong to {reading.guests:,} guests."
    if reading.event_types:
        yield f"Types: {', '.join(f'{name} ({count:,})' for name, count in reading.event_types.items())}."
    if reading.revenue is not None:
        yield f"Revenue: {reading.revenue:,.2f}" + (f" in {reading.orders:,} orders." if reading.orders else ".")
    elif reading.orders and not reading.revenue_left_out:
        yield f"No column gave the revenue of the {reading.orders:,} orders. If one holds it, pass --revenue-col."
    for reason, amount in reading.revenue_left_out.items():
        yield f"Revenue of {amount:,.2f} is left out: {reason}."
    if reading.first_time:
        yield f"Times run from {reading.first_time} to {reading.last_time}."
    for side, counts in reading.groups.items():
        yield f"{side.title()} groups: {', '.join(f'{name} ({count:,})' for name, count in counts.items())}."
    for side, names in reading.possible_groups.items():
        if names:
            yield f"Columns that could be groups, with --{side}-groups: {', '.join(names)}."
    yield from reading.notes
