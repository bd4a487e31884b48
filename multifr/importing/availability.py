"""Whether each row's item is offered, and whether it is in stock, from all the columns that bear on either."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import product

from multifr.importing.grid import Cell
from multifr.importing.names import plain
from multifr.importing.table import Chunk, Table
from multifr.importing.values import CellReader

Verdicts = list[bool | None]

_IN_STOCK = {"available", "instock", "lowstock", "limitedavailability", "backorder", "onbackorder", "preorder"}
_IN_STOCK |= {"verfugbar", "lieferbar", "auflager", "vorratig"}
_SOLD_OUT = {"unavailable", "outofstock", "soldout", "sold", "ausverkauft", "notstocked"}
_OFFERED = {"active", "enabled", "publish", "published", "live", "visible", "aktiv"}
_WITHDRAWN = {"inactive", "inaktiv", "disabled", "archived", "draft", "unpublished", "private", "hidden", "deleted"}
_WITHDRAWN |= {"deactivated", "deaktiviert", "pending", "unlisted", "delisted", "retired", "expired", "trash"}
_WITHDRAWN |= {"discontinued", "notvisibleindividually"}


def _verdicts(yes: set[str], no: set[str]) -> dict[str, bool]:
    negated = {negation + word for negation in ("not", "nicht") for word in yes}
    return dict.fromkeys(yes, True) | dict.fromkeys(no | negated, False)


_OF_STOCK = _verdicts(_IN_STOCK, _SOLD_OUT)
_WORDS = _OF_STOCK | _verdicts(_OFFERED, _WITHDRAWN)
_WITHOUT_STOCK = {"continue": True, "notify": True, "deny": False}
_ROUGH_COUNT = re.compile(r"([<>]=?|[≤≥])? *(\d+) *(?:\+|pcs\.?|pieces|units?|left|in stock|stk\.?|stück)?", re.I)


class Availability:
    """Any column's no holds, except that a count gives way where the row says that the item sells without stock."""

    def __init__(self, table: Table, readers: Mapping[int, CellReader]) -> None:
        self._header, self._readers = table.header, readers
        self._bearings, self._words = table.layout.bearings, table.layout.words
        self.silent = {column for column, bearing in self._bearings.items() if bearing in ("status", "quantity")}
        self._overruling: Counter[int] = Counter()

    def judge(self, chunk: Chunk) -> dict[str, Verdicts]:
        """As over HTTP, a yes in "available" settles both, and a no means sold out."""
        if not self._bearings:
            return {}
        said = self._said(chunk)
        self.silent -= {column for column, verdicts in said.items() if set(verdicts) != {None}}

        def together(*bearings: str) -> Verdicts:
            columns = [verdicts for column, verdicts in said.items() if self._bearings[column] in bearings]
            return list(map(_all, zip(*columns, strict=True))) or [None] * len(chunk)

        available = together("available")
        # A status may speak of either, and its "available" of both.
        of_stock, of_offer = (self._of_statuses(chunk, said, stock) for stock in (True, False))
        offers = zip(together("offered", "withdrawn"), (flag or None for flag in available), *of_offer, strict=True)
        stocks = zip(together("in stock"), together("backorders"), together("count", "quantity"), strict=True)
        stocked = [stated if stated is not None else backorders or counted for stated, backorders, counted in stocks]
        offered = list(map(_all, offers))
        in_stock = list(map(_all, zip(stocked, available, together("sold out"), *of_stock, strict=True)))
        for place in (place for place, both in enumerate(zip(offered, in_stock, strict=True)) if False in both):
            if any(verdicts[place] for verdicts in said.values()):
                refusing = (column for column, verdicts in said.items() if verdicts[place] is False)
                self._overruling.update(column for column in refusing if self._bearings[column] != "backorders")
        return {"offered": offered, "in_stock": in_stock}

    def _of_statuses(self, chunk: Chunk, said: Mapping[int, Verdicts], of_stock: bool) -> list[Verdicts]:
        return [
            [
                verdict if (word in _OF_STOCK) == of_stock or (verdict and word in _OF_STOCK) else None
                for verdict, word in zip(verdicts, chunk.read(column, _word), strict=True)
            ]
            for column, verdicts in said.items()
            if self._bearings[column] == "status"
        ]

    def _said(self, chunk: Chunk) -> dict[int, Verdicts]:
        """A shop sells an item whose stock it does not track whatever its count, which it exports as 0 or less."""
        trackers = [column for column, bearing in self._bearings.items() if bearing == "tracker"]
        said = {
            column: chunk.read(column, partial(self._verdict, column)).tolist()
            for column in self._bearings
            if column not in trackers
        }
        for tracker, column in product(trackers, said):
            if self._bearings[column] in ("count", "quantity"):
                tracked = chunk.read(
                    tracker, lambda cell: plain(cell or "") not in ("", "none", "0", "false", "no", "n")
                )
                said[column] = [verdict if kept else None for verdict, kept in zip(said[column], tracked, strict=True)]
        return said

    def _verdict(self, column: int, cell: Cell) -> bool | None:
        reader, bearing = self._readers[column], self._bearings[column]
        try:
            if (text := reader.text(cell)) is None:
                return None
            for words in (self._words.get(column, {}), _WITHOUT_STOCK if bearing == "backorders" else _WORDS):
                if (verdict := words.get(_word(text))) is not None:
                    return verdict
            # A status may be a code, and "published" a year.
            if bearing == "status" and re.search(r"status|visibility|\d\d", f"{plain(self._header[column])} {text}"):
                return None
            count = _ROUGH_COUNT.fullmatch(text)
            some = int(count[2]) + {">": 1, "<": -1}.get(count[1], 0) > 0 if count else reader.flag(cell)
            return some != (bearing in ("withdrawn", "sold out"))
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


def _word(cell: Cell) -> str:
    """schema.org's values are addresses, such as https://schema.org/InStock."""
    return plain(str(cell).rpartition("schema.org/")[2])


def _all(verdicts: Iterable[bool | None]) -> bool | None:
    return min((verdict for verdict in verdicts if verdict is not None), default=None)
