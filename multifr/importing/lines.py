"""A row for each line of an order or product, where a file has them otherwise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from multifr.importing.grid import Block, Cell, Grid, Record, Row, Rows, blocks_of, is_blank, rows_of
from multifr.importing.names import BARE_WORD_TIER, bare, essential_names, plain
from multifr.importing.platforms import Platform, is_named

_ARRAY_WITHIN_ROWS = 20_000
_ARRAYS = {"items", "lineitems", "orderitems", "products", "lines", "itemids", "productids", "skus", "contentids"}
# Beside an array these describe the whole event, and would be misread on each of its lines.
_OF_THE_WHOLE = {"revenue": "order total", "value": "order value", "eventid": "id of the whole event"}


def filled_in(blocks: Iterator[Block], header: Sequence[str], platform: Platform) -> Iterator[Block]:
    """Some platforms give an order's or a product's cells, such as its status, only on the first of its lines."""
    parent = next((column for column, name in enumerate(header) if is_named(name, platform.parent)), None)
    if parent is None:
        return blocks
    own = [column for column, name in enumerate(header) if plain(name).startswith(platform.line_columns)]
    return blocks_of(_inheriting(rows_of(blocks), parent, sorted(set(range(len(header))) - set(own)), own))


def _inheriting(rows: Rows, parent: int, shared: Sequence[int], own: Sequence[int]) -> Rows:
    """A line with none of its `own` cells only adds a picture, and stays empty."""
    above: Row | None = None
    for number, row in rows:
        whole = len(row) >= len(shared) + len(own)
        if whole and not is_blank(row[parent]) and not all(is_blank(row[column]) for column in own):
            if above and above[parent] == row[parent]:
                row = list(row)
                for column in shared:
                    if is_blank(row[column]):
                        row[column] = above[column]
            above = row
        yield number, row


def unnested(grid: Grid) -> Grid:
    """An event that holds an array of items, or of their ids, becomes a row for each, unless it names one item."""
    ids = set().union(*essential_names("interactions")["item"][:BARE_WORD_TIER])
    alone = ids | {"item", "product"}
    named = [column for column, name in enumerate(grid.header) if bare(name.rpartition(".")[2]) in _ARRAYS | alone]
    sample = islice(grid.rows(), _ARRAY_WITHIN_ROWS) if named else ()
    array = next((column for _, row in sample for column in named if row[column] and type(row[column]) is tuple), None)
    if array is None:
        return grid
    fields = list(dict.fromkeys(name for _, row in grid.rows() for line in _lines(row[array]) for name in line))
    own = [column for column, name in enumerate(grid.header) if column != array and bare(name) in ids]
    id_name = grid.header[own[0]] if own else "item_id"
    names = [id_name if name == "id" and ids.isdisjoint(map(bare, fields)) else name for name in fields]
    outside = {bare(name): column for column, name in enumerate(grid.header) if column != array}
    replaced = [outside.get(bare(name)) for name in names]
    kept = [column for column in range(len(grid.header)) if column != array and column not in replaced]

    def rows() -> Rows:
        for number, row in grid.rows():
            shared = [row[column] for column in kept]
            if all(is_blank(row[column]) for column in own) and (lines := _lines(row[array])):
                yield from ((number, [*shared, *map(line.get, fields)]) for line in lines)
            else:
                yield number, [*shared, *(None if column is None else row[column] for column in replaced)]

    outer = [_OF_THE_WHOLE.get(bare(grid.header[column]), grid.header[column]) for column in kept]
    return replace(grid, blocks=lambda: blocks_of(rows()), header=[*outer, *names])


def _lines(cell: Cell) -> list[dict[str, Cell]]:
    elements = cell if type(cell) is tuple else () if cell is None else (cell,)
    return [dict(element) if isinstance(element, Record) else {"id": element} for element in elements]
