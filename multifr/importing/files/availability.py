"""Whether each row's item may be listed, from all the columns that bear on it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import product

from multifr.importing.files.columns import Bearing, bearing_of, plain
from multifr.importing.files.grid import Cell
from multifr.importing.files.table import Chunk, Table
from multifr.importing.files.values import CellReader

Verdicts = list[bool | None]

_FOR_SALE = {"available", "instock", "lowstock", "limitedavailability", "backorder", "onbackorder", "preorder"}
_FOR_SALE |= {"active", "enabled", "publish", "published", "live", "visible"}
_FOR_SALE |= {"aktiv", "verfugbar", "lieferbar", "auflager", "vorratig"}
_NOT_FOR_SALE = {"unavailable", "outofstock", "soldout", "discontinued", "ausverkauft"}
_NOT_FOR_SALE |= {"inactive", "inaktiv", "disabled", "archived", "draft", "unpublished", "private", "hidden"}
_NOT_FOR_SALE |= {"deactivated", "deaktiviert", "pending", "unlisted", "delisted", "retired", "expired", "sold"}
_NOT_FOR_SALE |= {"deleted", "trash", *(negation + word for negation in ("not", "nicht") for word in _FOR_SALE)}
_WORDS = dict.fromkeys(_FOR_SALE, True) | dict.fromkeys(_NOT_FOR_SALE, False)
_WITHOUT_STOCK = {"continue": True, "notify": True, "deny": False}
_ROUGH_COUNT = re.compile(r"([<>]=?|[≤≥])? *(\d+) *(?:\+|pcs\.?|pieces|units?|left|in stock|stk\.?|stück)?", re.I)


class Availability:
    """Any column's no holds, except that a count gives way where the row says that the item sells without stock."""

    def __init__(self, table: Table, readers: Mapping[int, CellReader], named: bool) -> None:
        """A column that the operator has `named` decides alone, and none of its cells may be unclear."""
        self._header, self._readers = table.header, readers
        self._bearings = {
            column: bearing_of(table.header[column], named) for column in table.layout.roles.get("available", ())
        }
        self.silent = {column for column, bearing in self._bearings.items() if bearing in ("status", "quantity")}
        self._overruling: Counter[int] = Counter()

    def judge(self, chunk: Chunk) -> dict[str, Verdicts]:
        """`offered` leaves stock aside: exports give it on a product's first row, and stock on those of its sizes."""
        if not self._bearings:
            return {}
        said = self._said(chunk)
        self.silent -= {column for column, verdicts in said.items() if set(verdicts) != {None}}

        def together(*bearings: Bearing) -> Verdicts:
            columns = [verdicts for column, verdicts in said.items() if self._bearings[column] in bearings]
            return list(map(_all, zip(*columns, strict=True))) or [None] * len(chunk.rows)

        offered = together("switch", "opposite", "status")
        stocks = zip(together("in stock"), together("backorders"), together("count", "quantity"), strict=True)
        stocked = [stated if stated is not None else backorders or counted for stated, backorders, counted in stocks]
        available = list(map(_all, zip(offered, stocked, strict=True)))
        for place in (place for place, verdict in enumerate(available) if verdict is False and len(said) > 1):
            if any(verdicts[place] for verdicts in said.values()):
                refusing = (column for column, verdicts in said.items() if verdicts[place] is False)
                self._overruling.update(column for column in refusing if self._bearings[column] != "backorders")
        return {"available": available, "offered": offered}

    def _said(self, chunk: Chunk) -> dict[int, Verdicts]:
        """Shopify sells an item that has no inventory tracker whatever its count, which it exports as 0 or less."""
        trackers = [column for column, bearing in self._bearings.items() if bearing == "tracker"]
        said = {
            column: chunk.read(column, partial(self._verdict, column))
            for column in self._bearings
            if column not in trackers
        }
        for tracker, column in product(trackers, said):
            if self._bearings[column] == "count":
                rows = zip(said[column], chunk.read(tracker, self._readers[tracker].text), strict=True)
                said[column] = [verdict if tracked else None for verdict, tracked in rows]
        return said

    def _verdict(self, column: int, cell: Cell) -> bool | None:
        reader, bearing = self._readers[column], self._bearings[column]
        try:
            if (text := reader.text(cell)) is None:
                return None
            # schema.org's values are addresses, such as https://schema.org/InStock.
            word = plain(text.rpartition("schema.org/")[2])
            if (verdict := (_WITHOUT_STOCK if bearing == "backorders" else _WORDS).get(word)) is not None:
                return verdict
            # Magento writes 2 for a disabled product.
            if text == "2" and plain(self._header[column]) == "productonline":
                return False
            # A status may be a code, and "published" a year.
            if bearing == "status" and ("status" in plain(self._header[column]) or re.search(r"\d\d", text)):
                return None
            count = _ROUGH_COUNT.fullmatch(text)
            some = int(count[2]) + {">": 1, "<": -1}.get(count[1], 0) > 0 if count else reader.flag(cell)
            return some != (bearing == "opposite")
        except ValueError:
            if bearing in ("status", "quantity"):
                return None
            raise

    def notes(self) -> list[str]:
        return [
            f"{self._header[column]!r} makes {rows:,} rows unavailable that another column calls available. "
            f"If those items can be bought, import again with --ignore-col {self._header[column]!r}."
            for column, rows in self._overruling.items()
        ]


def _all(verdicts: Iterable[bool | None]) -> bool | None:
    return min((verdict for verdict in verdicts if verdict is not None), default=None)
