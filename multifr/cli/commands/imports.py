"""`multifr import`: users' files and MovieLens, straight into the database."""

import gc
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from multifr.errors import InvalidInput
from multifr.importing.options import Kind, Options
from multifr.importing.report import RefusedReading

app = typer.Typer(help="Read files into the store, all or nothing, also while the service runs.", no_args_is_help=True)


File = Annotated[Path, typer.Argument(help="CSV, TSV, JSON, JSON Lines, an XML feed, Parquet or a workbook.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the reading and what would change, and store nothing.")]
Replace = Annotated[bool, typer.Option("--replace", help="The file is the whole catalogue: others go off sale.")]
Yes = Annotated[bool, typer.Option("--yes", help="Confirm a --replace that takes most items off sale.")]
OnlyKnown = Annotated[bool, typer.Option("--only-known", help="Describe those already stored, and add none.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def _column(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text, rich_help_panel="Columns")


def _values(text: str, metavar: str = "TEXT") -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Values")


def _file(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="File")


_GROUPS = "Comma-separated or repeated; NAME=COLUMN renames one."
Sql = Annotated[
    str | None,
    typer.Option(
        metavar="QUERY",
        help="The layout, as in 'select sku as item_id from file', or @FILE. --dry-run prints one to start from.",
        rich_help_panel="Columns",
    ),
]
UserCol = Annotated[str | None, _column("The user's id.")]
ItemCol = Annotated[str | None, _column("The item's id.")]
ValueCol = Annotated[str | None, _column("A rating or a quantity. A negative quantity is a return.")]
TimeCol = Annotated[str | None, _column("The row's date or time.")]
ZoneCol = Annotated[str | None, _column("The time zone of the row's time.")]
EventCol = Annotated[str | None, _column("The kind of event, such as view, purchase or return.")]
SessionCol = Annotated[str | None, _column("The visit, which stands in for a missing user.")]
OrderCol = Annotated[str | None, _column("The order's or basket's id.")]
RevenueCol = Annotated[str | None, _column("What the row brought in, for all its units.")]
DescriptionCol = Annotated[str | None, _column("The item's description, as text or HTML.")]
CreatedCol = Annotated[str | None, _column("When the item came into the shop.")]
VectorCol = Annotated[str | None, _column("The item's embedding: an array, or numbers in one cell.")]
Numbers = Annotated[list[str] | None, _column(f"Columns of numbers, such as a weight, to filter lists by. {_GROUPS}")]
Metadata = Annotated[list[str] | None, _column(f"Columns for the item's tile, beside its url and image. {_GROUPS}")]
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
Timezone = Annotated[str | None, _values("The zone of times that have no offset, such as Europe/Berlin. Else UTC.")]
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
    sql: Sql = None,
    user_col: UserCol = None,
    item_col: ItemCol = None,
    value_col: ValueCol = None,
    time_col: TimeCol = None,
    zone_col: ZoneCol = None,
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
    timezone: Timezone = None,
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
    sql: Sql = None,
    user_col: UserCol = None,
    user_groups: UserGroups = None,
    ignore_col: IgnoreCol = None,
    time_col: TimeCol = None,
    time_format: TimeFormat = None,
    timezone: Timezone = None,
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
    sql: Sql = None,
    item_col: ItemCol = None,
    title_col: TitleCol = None,
    description_col: DescriptionCol = None,
    created_col: CreatedCol = None,
    vector_col: VectorCol = None,
    available_col: AvailableCol = None,
    item_groups: ItemGroups = None,
    numbers: Numbers = None,
    metadata: Metadata = None,
    ignore_col: IgnoreCol = None,
    group_separator: GroupSeparator = None,
    time_format: TimeFormat = None,
    timezone: Timezone = None,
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
    replace: Replace = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Import items with their titles, descriptions, availability, groups, numbers and metadata."""
    _import_file(context)


@app.command()
def preview(
    file: File,
    kind: Annotated[Kind | None, typer.Option(help="By default, what the file looks like.")] = None,
    encoding: Encoding = None,
    separator: Separator = None,
    no_quotes: NoQuotes = False,
    short_rows: ShortRows = False,
    sheet: Sheet = None,
    columns: Columns = None,
    json: Json = False,
) -> None:
    """Show a file's columns, its first rows and what they seem to mean."""
    from multifr.cli.stopping import unwinding_on_sigterm
    from multifr.cli.terminal import print_json
    from multifr.cli.views.reading import print_preview
    from multifr.importing.reading import preview_file
    from multifr.store.imports.workspace import open_workspace

    names = columns.split(",") if columns else ()
    options = Options(
        encoding=encoding, separator=separator, no_quotes=no_quotes, short_rows=short_rows, sheet=sheet, columns=names
    )
    with unwinding_on_sigterm(), open_workspace() as workspace:
        found = preview_file(file, kind, options, workspace)
    print_json(asdict(found)) if json else print_preview(found)


def _import_file(context: typer.Context) -> None:
    # Loading the libraries leaves no garbage, and searching for some takes a fifth of the time.
    gc.disable()
    from multifr.cli.importing import import_file

    if not gc.get_freeze_count():
        gc.freeze()
    gc.enable()
    given = {name: value for name, value in context.params.items() if value is not None}
    path, dry_run, as_json = Path(given.pop("file")), given.pop("dry_run"), given.pop("json")
    if "columns" in given:
        given["columns"] = given["columns"].split(",")
    replacing = {name: given.pop(name, False) for name in ("replace", "yes")}
    if given.get("sql", "").startswith("@"):
        given["sql"] = _read_query(Path(given["sql"][1:]).expanduser())
    elif re.fullmatch(r"\S+\.sql", given.get("sql", "")):
        raise InvalidInput(f"--sql takes a query. To read it from a file, write --sql @{given['sql']}.")
    try:
        import_file(path, cast(Kind, context.command.name), Options(**given), dry_run, as_json, **replacing)
    except RefusedReading as refusal:
        if dry_run and not as_json and "sql" not in given:
            from multifr.cli.views.reading import print_query

            print_query(refusal.query)
        raise


def _read_query(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"--sql: {path} cannot be read as UTF-8 text ({error}). Check the path.") from error


@app.command()
def movielens(
    path_or_name: Annotated[str, typer.Argument(help="A folder or zip file, or ml-100k or ml-1m to download it.")],
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    """Import MovieLens 100K or 1M. Ratings of 4 and 5 are liked, and the rest only seen."""
    from multifr.cli.importing import import_movielens

    import_movielens(path_or_name, dry_run, json)


@app.command("list")
def list_imports(limit: Annotated[int, typer.Option(min=1, max=10**6)] = 20, json: Json = False) -> None:
    """Show the latest imports, with their ids."""
    from multifr.cli.undoing import show_history

    show_history(limit, json)


@app.command()
def undo(import_id: Annotated[str, typer.Argument(metavar="ID")], json: Json = False) -> None:
    """Remove what an import of the last 7 days added, and restore what it overwrote."""
    from multifr.cli.undoing import undo

    undo(import_id, json)
