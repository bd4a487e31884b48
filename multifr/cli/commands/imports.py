"""`multifr import`: users' files and MovieLens, straight into the database."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from multifr.importing.options import Kind, Options

app = typer.Typer(help="Read files into the store, all or nothing, also while the service runs.", no_args_is_help=True)


File = Annotated[Path, typer.Argument(help="CSV, TSV, JSON, JSON Lines (each may be gzipped), Parquet or a workbook.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the reading, and store nothing.")]
OnlyKnown = Annotated[bool, typer.Option("--only-known", help="Describe those already stored, and add none.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def _column(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text, rich_help_panel="Columns")


def _values(text: str, metavar: str = "TEXT") -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Values")


def _file(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="File")


_GROUPS = "Comma-separated or repeated; NAME=COLUMN renames one."
UserCol = Annotated[str | None, _column("The user's id.")]
ItemCol = Annotated[str | None, _column("The item's id.")]
ValueCol = Annotated[str | None, _column("A rating or a quantity. A negative quantity is a return.")]
TimeCol = Annotated[str | None, _column("The row's date or time.")]
EventCol = Annotated[str | None, _column("The kind of event, such as view, purchase or return.")]
SessionCol = Annotated[str | None, _column("The visit, which stands in for a missing user.")]
OrderCol = Annotated[str | None, _column("The order's or basket's id.")]
RevenueCol = Annotated[str | None, _column("What the row brought in, for all its units.")]
DescriptionCol = Annotated[str | None, _column("The item's description, as text or HTML.")]
CreatedCol = Annotated[str | None, _column("When the item came into the shop.")]
VectorCol = Annotated[str | None, _column("The item's embedding: an array, or numbers in one cell.")]
Numbers = Annotated[list[str] | None, _column(f"Columns of numbers, such as a weight, to filter lists by. {_GROUPS}")]
TitleCol = Annotated[str | None, _column("The item's title.")]
AvailableCol = Annotated[str | None, _column("Alone decides if the item may be listed: yes or no, or its stock.")]
IgnoreCol = Annotated[list[str] | None, _column("Leave out a column that would be found by its name. Repeatable.")]
UserGroups = Annotated[list[str] | None, _column(f"Columns that become consumer groups. {_GROUPS}")]
ItemGroups = Annotated[list[str] | None, _column(f"Columns that become producer groups. {_GROUPS}")]

MinValue = Annotated[float | None, _values("The lowest value that is liked. Lower rows are only seen.", "NUMBER")]
PositiveEvents = Annotated[list[str] | None, _values("The events that are liked, comma-separated.")]
GroupSeparator = Annotated[str | None, _values("What stands between an item's labels in one cell; '' for none.")]
TimeFormat = Annotated[
    str | None, _values("day-first, month-first, seconds, milliseconds, excel, or a pattern such as %d/%m/%Y.")
]
Timezone = Annotated[str, _values("The zone of times that have no offset, such as Europe/Berlin.")]
DecimalMark = Annotated[str | None, _values("The decimal mark: . or ,")]
Missing = Annotated[list[str] | None, _values("A text that means no value, also as an id. Repeatable.")]
NotMissing = Annotated[list[str] | None, _values("A text, such as NA, that is a real value. Repeatable.")]

Encoding = Annotated[str | None, _file("Where it is not UTF-8, UTF-16 or Windows-1252.")]
Separator = Annotated[str | None, _file("What stands between fields, such as ';' or tab.")]
NoQuotes = Annotated[bool, _file("Quotes are ordinary characters.", "--no-quotes")]
ShortRows = Annotated[bool, _file("Rows may leave out the empty cells at their end.", "--short-rows")]
Sheet = Annotated[str | None, _file("The workbook's sheet.")]
Columns = Annotated[str | None, _file("For a file without a header: its columns' names, comma-separated.")]


@app.command()
def interactions(
    context: typer.Context,
    file: File,
    user_col: UserCol = None,
    item_col: ItemCol = None,
    value_col: ValueCol = None,
    time_col: TimeCol = None,
    event_col: EventCol = None,
    session_col: SessionCol = None,
    order_col: OrderCol = None,
    revenue_col: RevenueCol = None,
    title_col: TitleCol = None,
    available_col: AvailableCol = None,
    user_groups: UserGroups = None,
    item_groups: ItemGroups = None,
    ignore_col: IgnoreCol = None,
    min_value: MinValue = None,
    positive_events: PositiveEvents = None,
    group_separator: GroupSeparator = None,
    time_format: TimeFormat = None,
    timezone: Timezone = "UTC",
    decimal: DecimalMark = None,
    missing: Missing = None,
    not_missing: NotMissing = None,
    encoding: Encoding = None,
    separator: Separator = None,
    no_quotes: NoQuotes = False,
    short_rows: ShortRows = False,
    sheet: Sheet = None,
    columns: Columns = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Import order lines, ratings or clicks: a row for each time that a user chose an item."""
    _import_file(context)


@app.command()
def users(
    context: typer.Context,
    file: File,
    user_col: UserCol = None,
    user_groups: UserGroups = None,
    time_col: TimeCol = None,
    time_format: TimeFormat = None,
    timezone: Timezone = "UTC",
    missing: Missing = None,
    not_missing: NotMissing = None,
    encoding: Encoding = None,
    separator: Separator = None,
    no_quotes: NoQuotes = False,
    short_rows: ShortRows = False,
    sheet: Sheet = None,
    columns: Columns = None,
    only_known: OnlyKnown = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Import users and their groups."""
    _import_file(context)


@app.command()
def items(
    context: typer.Context,
    file: File,
    item_col: ItemCol = None,
    title_col: TitleCol = None,
    description_col: DescriptionCol = None,
    created_col: CreatedCol = None,
    vector_col: VectorCol = None,
    available_col: AvailableCol = None,
    item_groups: ItemGroups = None,
    numbers: Numbers = None,
    ignore_col: IgnoreCol = None,
    group_separator: GroupSeparator = None,
    time_format: TimeFormat = None,
    timezone: Timezone = "UTC",
    decimal: DecimalMark = None,
    missing: Missing = None,
    not_missing: NotMissing = None,
    encoding: Encoding = None,
    separator: Separator = None,
    no_quotes: NoQuotes = False,
    short_rows: ShortRows = False,
    sheet: Sheet = None,
    columns: Columns = None,
    only_known: OnlyKnown = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Import items with their titles, descriptions, availability, groups and numbers."""
    _import_file(context)


def _import_file(context: typer.Context) -> None:
    from multifr.cli.importing import import_file

    given = {name: value for name, value in context.params.items() if value is not None}
    path, dry_run, as_json = Path(given.pop("file")), given.pop("dry_run"), given.pop("json")
    if "columns" in given:
        given["columns"] = given["columns"].split(",")
    import_file(path, cast(Kind, context.command.name), Options(**given), dry_run, as_json)


@app.command()
def movielens(
    path_or_name: Annotated[str, typer.Argument(help="A folder or zip file, or ml-100k or ml-1m to download it.")],
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Import MovieLens 100K or 1M. Ratings of 4 and 5 are liked, and the rest only seen."""
    from multifr.cli.importing import import_movielens

    import_movielens(path_or_name, dry_run, json)
