"""Cells as ids, numbers, yes or no, titles and labels. A ValueError finishes a sentence that begins with the cell."""

import ast
import math
import re
import string
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np

from multifr.data.event_types import RETURN, stored_type
from multifr.data.groups import POOLED, fold
from multifr.importing.grid import Cell
from multifr.importing.names import plain
from multifr.importing.options import Options
from multifr.store.rows import GUEST_PREFIX, MAX_ID_LENGTH, MAX_TITLE_LENGTH

Scan = Callable[[], Iterator[Cell]]
"""Reads the whole column again."""

# Only what no shop would use as an id. `NA`, `None` and `0` may well be one.
_MISSING_IDS = {"", "NULL", "\\N", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!", "(not set)"}
_MISSING = {text.casefold() for text in _MISSING_IDS} | {"na", "n/a", "n.a.", "nan", "nat", "<na>", "(null)", "nil"}
_MISSING |= {"?", "-", "--", "–", "—", ".", "unknown", "undefined", "missing", "(blank)", "#nv", "k.a."}
_MISSING |= {"(no genres listed)"}
PLACEHOLDER_IDS = _MISSING | {"none", "0", "-1", "guest", "anonymous"}

_YES = {"true", "t", "yes", "y", "x", "ja", "j", "oui", "si", "wahr", "vrai", "on"}
_NO = {"false", "f", "no", "n", "nein", "non", "falsch", "faux", "off"}

_AGE_COLUMN = re.compile(r"(user|customer|client|member|buyer|current)?age((in)?(years|yrs))?|alter|edad")
_BIRTH_COLUMN = re.compile(
    r".*(birth(year|yr|date|dt|day)|(of|year|date)birth|[dy]ob|geburts(jahr|datum|tag))|(year)?born|birth|jahrgang"
)
_AGE_BANDS = {65: "65+", 55: "55-64", 45: "45-54", 35: "35-44", 25: "25-34", 18: "18-24", 1: "0-17"}
_OLDEST = 110
_AGE = re.compile(r"-?\d+([.,]\d+)?([eE]\+?\d\d?)?")
_AGE_RANGE = re.compile(r".*(\d\s*([-–_+]|to\b|bis\b|'?s\b|and\b|or\b|plus\b)|[<>≤≥]|under|over|unter|über).*", re.I)

_LARGEST_EXACT = 10**15
_PLAIN_ID = re.compile(rf"[\w -]{{1,{MAX_ID_LENGTH}}}")
_PLAIN_BYTES = f"{string.ascii_letters}{string.digits}_-.@#:/".encode()
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?[Ee]\+\d\d")
_WHOLE_WITH_POINT = re.compile(r"\d+\.0")
# Exports put an apostrophe before what a spreadsheet would take for a number or a formula.
_ESCAPED = re.compile(r"'(\d[\d.,eE+/-]*|0[\w-]+|[=+@-].+)")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_AROUND_NUMBER = re.compile(r"^(?:[$€£¥₹]|EUR|USD|GBP|CHF)|(?:[$€£¥₹]|EUR|USD|GBP|CHF)$")
_THOUSAND_OR_FRACTION = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_WITH_MARK = {
    ".": re.compile(r"(\d+|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)?(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d+)?"),
}


def _text(cell: Cell) -> str:
    """A spreadsheet's 7 is "7", not "7.0"."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, tuple | bytes):
        raise ValueError("is not one value. Export one plain value per cell.")
    if isinstance(cell, float | Decimal):
        return "" if math.isnan(cell) else str(int(cell) if math.isfinite(cell) and cell == int(cell) else cell)
    return "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)


def _as_typed(text: str) -> str:
    """So that a label pasted from a web page, or saved on a Mac, equals the one typed into a filter."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def storable(text: str, limit: int) -> str:
    if len(text) > limit:
        raise ValueError(f"is longer than {limit:,} characters. Shorten it, or check that this is the right column.")
    if _UNSTORABLE.search(text):
        raise ValueError("holds a NUL or half a character. Remove it, or name the right encoding with --encoding.")
    return text


class CellReader:
    """Reads one column. Where a cell has two readings, the rest of the column decides, or else an option must."""

    def __init__(self, name: str, options: Options, scan: Scan) -> None:
        self._name = plain(name)
        self._options = options
        self._scan = scan
        self._missing_ids = (_MISSING_IDS | set(options.missing)) - set(options.not_missing)
        self.decimal_mark = options.decimal
        self.dropped_point_zero = False
        self.impossible_ages: set[Cell] = set()

    def text(self, cell: Cell) -> str | None:
        text = _text(cell)
        if text in self._options.not_missing:
            return text or None
        # Python writes "None" for nothing, but "none" is an answer to many questions.
        return None if text.casefold() in _MISSING or text == "None" or text in self._options.missing else text

    def are_plain_ids(self, cells: list[Any]) -> bool:
        """Whether `id` would return each cell as it is. That is far quicker to tell of many at once."""
        try:
            lines = b"\n%b\n" % "\n".join(cells).encode("ascii")
        except (TypeError, UnicodeError):
            return False
        codes = np.frombuffer(lines, np.uint8)
        ends = np.flatnonzero(codes == ord("\n"))
        lengths, initials = np.bincount(np.diff(ends) - 1), np.bincount(codes[ends[:-1] + 1], minlength=256)
        suspects = (f"\n{text}\n".encode() for text in self._missing_ids if lengths[len(text) : len(text) + 1].any())
        return (
            lines.translate(None, _PLAIN_BYTES) == b"\n" * (len(cells) + 1)
            and not (b"." in lines and b".0\n" in lines)
            and not lengths[0]
            and len(lengths) <= MAX_ID_LENGTH + 1
            and not any(initials[line[1]] and line in lines for line in suspects)
        )

    def id(self, cell: Cell) -> str | None:
        text = cell.strip() if isinstance(cell, str) else _text(cell)
        if text in self._missing_ids:
            return None
        if _PLAIN_ID.fullmatch(text) and isinstance(cell, (str, int)):
            return text
        if _ROUNDED_ID.fullmatch(text) or (isinstance(cell, float) and abs(cell) >= _LARGEST_EXACT):
            raise ValueError("is an id that a program may have rounded. Export again with the column as text.")
        if not isinstance(cell, str | int | float | Decimal | UUID):
            raise ValueError("is a date or time, not an id. Export again with the column formatted as text.")
        if "\n" in text or "\r" in text:
            raise ValueError("runs over several lines. Look for a stray quote, or pass --no-quotes.")
        if GUEST_PREFIX in text:
            raise ValueError("holds the characters that mark a guest's id. Choose another id.")
        if text.startswith('="') and text.endswith('"'):
            return self.id(text[2:-1])
        if _ESCAPED.fullmatch(text):
            return storable(text[1:], MAX_ID_LENGTH)
        if _WHOLE_WITH_POINT.fullmatch(text) and self._all_end_in_point_zero:
            self.dropped_point_zero = True
            return self.id(text[:-2])
        return storable(text, MAX_ID_LENGTH)

    @cached_property
    def _all_end_in_point_zero(self) -> bool:
        """As pandas writes whole numbers once one of them is missing."""
        texts = (self.text(cell) for cell in self._scan() if not isinstance(cell, tuple))
        return all(_WHOLE_WITH_POINT.fullmatch(text) for text in texts if text)

    def number(self, cell: Cell) -> float | None:
        text = self.text(cell)
        if text is None or text == "none":
            return None
        if isinstance(cell, float | Decimal | bool):
            value = float(cell)
        else:
            negative, digits = _signed(text)
            mark = self._mark_for(digits)
            if not _NUMBER_WITH_MARK[mark].fullmatch(digits) or not re.match(r"[.,]?\d", digits):
                reading = f" with the decimal mark {mark!r}" if re.fullmatch(r"[\d.,]+", digits) else ""
                raise ValueError(f"is not a number{reading}. Mend it, or declare it missing with --missing.")
            value = float(digits.replace("," if mark == "." else ".", "").replace(",", ".")) * (-1 if negative else 1)
        if not math.isfinite(value):
            raise ValueError("is not a finite number. Mend it, or declare it missing with --missing.")
        return value + 0.0

    def _mark_for(self, digits: str) -> str:
        if not _THOUSAND_OR_FRACTION.fullmatch(digits):
            return self._options.decimal or _evident_mark(digits) or "."
        if self.decimal_mark is None:
            evident = (_evident_mark(_signed(cell)[1]) for cell in self._scan() if isinstance(cell, str))
            self.decimal_mark = next(filter(None, evident), None)
        if self.decimal_mark is None:
            raise ValueError("could be thousands or a fraction. Name the decimal mark: --decimal . or --decimal ,")
        return self.decimal_mark

    def is_negative(self, cell: Cell) -> bool:
        """For prices, whose size does not matter."""
        negative, digits = _signed(cell if isinstance(cell, str) else str(cell))
        return negative and bool(re.search("[1-9]", digits))

    def flag(self, cell: Cell) -> bool | None:
        """A count, such as stock, is yes when it is above zero."""
        if (text := self.text(cell)) is None:
            return None
        if plain(text) in _YES or plain(text) in _NO:
            return plain(text) in _YES
        negative, digits = _signed(text)
        if not (count := re.fullmatch(r"([\d.,]+)([eE][+-]?\d+)?", digits)):
            raise ValueError("is neither yes nor no. Write true or false, or leave the column out with --ignore-col.")
        return not negative and bool(re.search("[1-9]", count[1]))

    def has_happened(self, cell: Cell) -> bool:
        """Of a cancellation or refund, whose column may hold a yes or no, a date or a reason."""
        text = self.text(cell) or ""
        if re.match(r"(no|not|none)(\b|_)", text, re.IGNORECASE):
            return False
        if re.search(r"\d", text):
            return bool(re.search("[1-9]", text))
        return bool(text) if self._name.endswith("reason") or stored_type(text) == RETURN else bool(self.flag(cell))

    def title(self, cell: Cell) -> str | None:
        """A film may be called "Unknown" or "?"."""
        text = _text(cell)
        missing = text in self._missing_ids or text in ("NA", "N/A", "n/a", "NaN", "nan", "null")
        return None if missing else storable(_as_typed(text), MAX_TITLE_LENGTH)

    def label(self, cell: Cell) -> str | None:
        if cell == "NA" and "NA" not in (*self._options.missing, *self._options.not_missing) and self._holds_codes:
            raise ValueError(
                "could be a code like the others or a missing value. Pass --not-missing NA or --missing NA."
            )
        text = self.text(cell)
        if text and _ESCAPED.fullmatch(text):
            text = text[1:]
        elif text and _WHOLE_WITH_POINT.fullmatch(text) and self._all_end_in_point_zero:
            text = text[:-2]
        return text and storable(_as_typed(text), MAX_ID_LENGTH)

    @cached_property
    def _holds_codes(self) -> bool:
        """Among EU and APAC, or DE and ZA, NA is a place."""
        texts = (self.text(cell) for cell in self._scan() if isinstance(cell, str))
        codes = (bool(re.fullmatch("[A-Z]{2,5}", text)) and text not in ("TRUE", "FALSE") for text in texts if text)
        return next(codes, False) and all(codes)

    def user_label(self, cell: Cell) -> str | None:
        label = self.label(cell)
        if label is None:
            return None
        if fold(label) == POOLED:
            raise ValueError("is the label that is kept for small groups. Choose another.")
        age = self._age(cell, label)
        if age is None:
            return label
        if 1 <= age <= _OLDEST:
            return next(band for youngest, band in _AGE_BANDS.items() if age >= youngest)
        self.impossible_ages.add(cell)
        return None

    @cached_property
    def holds_ages(self) -> bool:
        return bool(_AGE_COLUMN.fullmatch(self._name) or _BIRTH_COLUMN.fullmatch(self._name))

    def _age(self, cell: Cell, label: str) -> float | None:
        """None for a label that stays as it is, such as a band that the file has made itself."""
        if not self.holds_ages:
            return None
        if _AGE_COLUMN.fullmatch(self._name):
            if _AGE.fullmatch(label):
                return float(label.replace(",", "."))
            is_band = _AGE_RANGE.fullmatch(label) or not re.search(r"\d", label)
            return None if label in _AGE_BANDS.values() or (is_band and not self._holds_numbers) else 0
        if isinstance(cell, date):
            return datetime.now(UTC).year - cell.year
        counted = re.fullmatch(r"(-?\d{9,13}|\d{5}|(-?\d{6,8}))([.,]\d+)?", label)
        if counted and (not counted[2] or self._holds_unix_times):
            return datetime.now(UTC).year - _year_of(int(counted[1]))
        if year := re.search(r"(?<![\d-])\d{4}(?!\d)|(?<=\d-)\d{4}$|(?<=[a-z]-)\d{4}$|^\d{4}(?=\d{4}$)", label):
            return datetime.now(UTC).year - int(year[0])
        if re.fullmatch(r"\d\d?[./-]\w+[./-]\d\d", label):
            raise ValueError("has no century. Export the dates with four-digit years.")
        return 0

    @cached_property
    def _holds_numbers(self) -> bool:
        texts = (self.text(cell) for cell in self._scan() if not isinstance(cell, tuple))
        return sum(1 if _AGE.fullmatch(text) else -1 for text in texts if text) > 0

    @cached_property
    def _holds_unix_times(self) -> bool:
        """From late 1966 to early 1973, a Unix time has as few digits as 19900131. Most have more."""
        texts = (_text(cell) for cell in self._scan() if not isinstance(cell, tuple))
        numbers = (re.fullmatch(r"-?(\d{6,13})([.,]\d+)?", text) for text in texts)
        return sum(1 if len(number[1]) > 8 else -1 for number in numbers if number) > 0

    def item_labels(self, cell: Cell, separator: str = "|") -> tuple[str, ...]:
        if isinstance(cell, str) and cell.lstrip().startswith(("['", '["', "[]")):
            # A list as Python or JSON writes it into a CSV cell.
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                cell = tuple(map(str, ast.literal_eval(cell.strip())))
        if isinstance(cell, str) and separator and self.text(cell):
            # WooCommerce and Magento put a backslash before a separator that is part of a label.
            parts = re.split(rf"(?<!\\){re.escape(separator)}", cell)
            cell = tuple(part.replace(f"\\{separator}", separator) for part in parts)
        return tuple(filter(None, map(self.label, cell if isinstance(cell, tuple) else (cell,))))


def _year_of(count: int) -> int:
    """Of a spreadsheet's day number, or of seconds or milliseconds since 1970."""
    seconds = (count - 25_569) * 86_400 if 0 <= count < 100_000 else count if abs(count) < 4e9 else count // 1000
    return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).year


def _signed(text: str) -> tuple[bool, str]:
    """Whether a number is negative, as in -1, 1- or (1), and the rest of it without spaces and currency."""
    text = re.sub(r"[\s'’]", "", unicodedata.normalize("NFKC", text)).replace("−", "-")
    text = _AROUND_NUMBER.sub("", text)
    negative = re.fullmatch(r"-(.+)|(.+)-|\((.+)\)", text)
    digits = negative[negative.lastindex or 0] if negative else text.removeprefix("+")
    return bool(negative), _AROUND_NUMBER.sub("", digits)


def _evident_mark(digits: str) -> str | None:
    fitting = [mark for mark, pattern in _NUMBER_WITH_MARK.items() if pattern.fullmatch(digits)]
    return fitting[0] if len(fitting) == 1 else None
