"""Shopify's exports give a product's or an order's own cells, such as its status, only on the first of its lines."""

from collections.abc import Collection, Sequence

from multifr.importing.files.grid import Row, Rows, is_blank

# The column that names the product or order, and how the names of its lines' columns start.
_SHAPES = {"handle": ("variant", "option", "image"), "name": ("lineitem",)}


def filled_in(rows: Rows, plain_header: Sequence[str], used: Collection[int]) -> Rows:
    """The rows of any other file stay as they are."""
    for parent, prefixes in _SHAPES.items():
        if {parent, f"{prefixes[0]}sku"} <= set(plain_header):
            shared = [column for column in used if not plain_header[column].startswith(prefixes)]
            own = [column for column, name in enumerate(plain_header) if name.startswith(prefixes[0])]
            return _inheriting(rows, plain_header.index(parent), shared, own, len(plain_header))
    return rows


def _inheriting(rows: Rows, parent: int, shared: Sequence[int], own: Sequence[int], width: int) -> Rows:
    """A line with none of its `own` cells only adds a picture, and stays empty."""
    above: Row | None = None
    for number, row in rows:
        if len(row) >= width and not is_blank(row[parent]) and not all(is_blank(row[column]) for column in own):
            if above and above[parent] == row[parent]:
                row = list(row)
                for column in shared:
                    if is_blank(row[column]):
                        row[column] = above[column]
            above = row
        yield number, row
