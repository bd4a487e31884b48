"""Cells as ids, numbers, yes or no, titles and labels. A ValueError finishes a sentence that begins with the cell."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from html.parser import HTMLParser

from multifr.data.event_types import RETURN, stored_type
from multifr.data.groups import POOLED, fold
from multifr.importing.names import plain
from multifr.importing.options import Options
from multifr.importing.statuses import OFFER, STOCK, item_word
from multifr.store.rows import GUEST_PREFIX, MAX_ID_LENGTH, MAX_TITLE_LENGTH

Scan = Callable[[], Iterator[str]]
"""Gives the whole column's different cells."""

# Only what no shop would use as an id. `NA`, `None` and `0` may well be one.
_MISSING_IDS = {"", "NULL", "\\N", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NULL!", "#NUM!", "(not set)"}
_MISSING = {text.casefold() for text in _MISSING_IDS} | {"na", "n/a", "n.a.", "nan", "nat", "<na>", "(null)", "nil"}
_MISSING |= {"?", "-", "--", "–", "—", ".", "unknown", "undefined", "missing", "(blank)", "#nv", "k.a."}
_MISSING |= {"(no genres listed)"}
PLACEHOLDER_IDS = _MISSING | {"none", "0", "-1", "guest", "anonymous"}

_YES = {"true", "t", "yes", "y", "x", "ja", "j", "oui", "si", "wahr", "vrai", "on", "continue", "notify"}
_NO = {"false", "f", "no", "n", "nein", "non", "falsch", "faux", "off", "deny"}

_AGE_COLUMN = re.compile(r"(user|customer|client|member|buyer|current)?age((in)?(years|yrs))?|alter|edad")
_BIRTH_COLUMN = re.compile(
    r".*(birth(year|yr|date|dt|day)|(of|year|date)birth|[dy]ob|geburts(jahr|datum|tag))|(year)?born|birth|jahrgang"
)
_AGE_BANDS = {65: "65+", 55: "55-64", 45: "45-54", 35: "35-44", 25: "25-34", 18: "18-24", 1: "0-17"}
_OLDEST = 110
_AGE = re.compile(r"-?\d+([.,]\d+)?([eE]\+?\d\d?)?")
_AGE_RANGE = re.compile(r".*(\d\s*([-–_+]|to\b|bis\b|'?s\b|and\b|or\b|plus\b)|[<>≤≥]|under|over|unter|über).*", re.I)

_ROUNDED_ID = re.compile(r"\d([.,]\d+)?[Ee]\+\d\d")
_MIDNIGHT = re.compile(r"\d{4}-\d\d-\d\d 00:00:00")
_WHOLE_WITH_POINT = re.compile(r"\d+\.0")
# Exports put an apostrophe before what a spreadsheet would take for a number or a formula.
_ESCAPED = re.compile(r"'(\d[\d.,eE+/-]*|0[\w-]+|[=+@-].+)")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CURRENCY = r"(?:[A-Z]{0,3}[$¢-¥฿₠-⃀]|[A-Z]{3}|(?i:kr|zł|kč|ft|lei|rs|rp|rm|fr|tl|лв|руб|грн)\.?|[円元원])"
_AROUND_NUMBER = re.compile(f"^{_CURRENCY}|{_CURRENCY}$")
_ROUGH_COUNT = re.compile(r"([<>]=?|[≤≥])? *(\d+) *(?:\+|pcs\.?|pieces|units?|left|in stock|stk\.?|stück)?", re.I)
_THOUSAND_OR_FRACTION = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_WITH_MARK = {
    ".": re.compile(r"(\d+|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)?(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d+)?"),
}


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
        self.missing_ids = (_MISSING_IDS | set(options.missing)) - set(options.not_missing)
        self.decimal_mark = options.decimal
        self.dropped_point_zero = False
        self.impossible_ages: set[str] = set()

    def text(self, cell: str) -> str | None:
        text = cell.strip()
        if text in self._options.not_missing:
            return text or None
        # Python writes "None" for nothing, but "none" is an answer to many questions.
        return None if text.casefold() in _MISSING or text == "None" or text in self._options.missing else text

    def id(self, cell: str) -> str | None:
        if (text := cell.strip()) in self.missing_ids:
            return None
        if _ROUNDED_ID.fullmatch(text):
            raise ValueError("is an id that a program may have rounded. Export again with the column as text.")
        if _MIDNIGHT.fullmatch(text):
            raise ValueError("is a date, not an id. Export again with the column formatted as text.")
        if "\n" in text or "\r" in text:
            raise ValueError("runs over several lines. Look for a stray quote, or pass --no-quotes.")
        if text.startswith(('{"', '["', "[{")):
            raise ValueError("is a list or a record, not an id. Take the id out of it with --sql.")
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
        texts = map(self.text, self._scan())
        return all(_WHOLE_WITH_POINT.fullmatch(text) for text in texts if text)

    def number(self, cell: str) -> float | None:
        text = self.text(cell)
        if text is None or text == "none":
            return None
        negative, digits = _signed({"true": "1", "false": "0"}.get(text, text))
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
            evident = (_evident_mark(_signed(cell)[1]) for cell in self._scan())
            self.decimal_mark = next(filter(None, evident), None)
        if self.decimal_mark is None:
            raise ValueError("could be thousands or a fraction. Name the decimal mark: --decimal . or --decimal ,")
        return self.decimal_mark

    def is_negative(self, cell: str) -> bool:
        """For prices, whose size does not matter."""
        negative, digits = _signed(cell)
        return negative and bool(re.search("[1-9]", digits))

    def flag(self, cell: str) -> bool | None:
        """A count, such as stock, is yes when it is above zero."""
        if (text := self.text(cell)) is None:
            return None
        if (word := item_word(text)) in _YES or word in _NO or word in STOCK or word in OFFER:
            return STOCK.get(word, OFFER.get(word, word in _YES))
        if count := _ROUGH_COUNT.fullmatch(text):
            return int(count[2]) + {">": 1, "<": -1}.get(count[1], 0) > 0
        negative, digits = _signed(text)
        if not (count := re.fullmatch(r"([\d.,]+)([eE][+-]?\d+)?", digits)):
            raise ValueError("is neither yes nor no. Write true or false, or leave the column out with --ignore-col.")
        return not negative and bool(re.search("[1-9]", count[1]))

    def is_given(self, cell: str) -> bool:
        """Whether a cell, such as the reason for a cancellation, says more than no."""
        text = self.text(cell) or "no"
        return not (re.match(r"(no|not|none)(\b|_)", text, re.IGNORECASE) or plain(text) in _NO or text == "0")

    def has_happened(self, cell: str) -> bool:
        """Of a cancellation or refund, whose column may hold a yes or no, a date or an amount."""
        if not self.is_given(cell) or re.search(r"\d", cell):
            return self.is_given(cell) and bool(re.search("[1-9]", cell))
        return stored_type(cell) == RETURN or bool(self.flag(cell))

    def description(self, cell: str) -> str | None:
        """Shops export it as HTML."""
        text = self.text(cell)
        if text and re.search(r"</\w+>|<br\b|<p>", text, re.IGNORECASE):
            page = _PageText()
            page.feed(text)
            page.close()
            text = " ".join("".join(page.parts).split())
        return text or None

    def title(self, cell: str) -> str | None:
        """A film may be called "Unknown" or "?"."""
        text = cell.strip()
        missing = text in self.missing_ids or text in ("NA", "N/A", "n/a", "NaN", "nan", "null")
        return None if missing else storable(_as_typed(text), MAX_TITLE_LENGTH)

    def label(self, cell: str) -> str | None:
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
        texts = map(self.text, self._scan())
        codes = (bool(re.fullmatch("[A-Z]{2,5}", text)) and text not in ("TRUE", "FALSE") for text in texts if text)
        return next(codes, False) and all(codes)

    def user_label(self, cell: str) -> str | None:
        label = self.label(cell)
        if label is None:
            return None
        if fold(label) == POOLED:
            raise ValueError("is the label that is kept for small groups. Choose another.")
        age = self._age(label)
        if age is None:
            return label
        if 1 <= age <= _OLDEST:
            return next(band for youngest, band in _AGE_BANDS.items() if age >= youngest)
        self.impossible_ages.add(cell)
        return None

    def user_labels(self, cell: str) -> list[str]:
        return list(filter(None, [self.user_label(cell)]))

    @cached_property
    def holds_ages(self) -> bool:
        return bool(_AGE_COLUMN.fullmatch(self._name) or _BIRTH_COLUMN.fullmatch(self._name))

    def _age(self, label: str) -> float | None:
        """None for a label that stays as it is, such as a band that the file has made itself."""
        if not self.holds_ages:
            return None
        if _AGE_COLUMN.fullmatch(self._name):
            if _AGE.fullmatch(label):
                return float(label.replace(",", "."))
            is_band = _AGE_RANGE.fullmatch(label) or not re.search(r"\d", label)
            return None if label in _AGE_BANDS.values() or (is_band and not self._holds_numbers) else 0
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
        texts = map(self.text, self._scan())
        return sum(1 if _AGE.fullmatch(text) else -1 for text in texts if text) > 0

    @cached_property
    def _holds_unix_times(self) -> bool:
        """From late 1966 to early 1973, a Unix time has as few digits as 19900131. Most have more."""
        numbers = (re.fullmatch(r"-?(\d{6,13})([.,]\d+)?", text) for text in self._scan())
        return sum(1 if len(number[1]) > 8 else -1 for number in numbers if number) > 0

    def item_labels(self, cell: str, separator: str = "|") -> list[str]:
        return list(filter(None, map(self.label, self.parts(cell, separator))))

    def parts(self, cell: str, separator: str) -> list[str]:
        if re.match(r"""\s*\[(['"\]]|null|[\d, ]+\]$)""", cell):
            # A list as JSON or Python writes it into a cell.
            for parse in (json.loads, ast.literal_eval):
                with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                    return [str(part) for part in parse(cell.strip()) if part is not None]
        if not separator or not self.text(cell):
            return [cell]
        # WooCommerce and Magento put a backslash before a separator that is part of a label.
        parts = re.split(rf"(?<!\\){re.escape(separator)}", cell)
        return [part.replace(f"\\{separator}", separator).strip() for part in parts]


class _PageText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.parts.append("" if tag in ("a", "b", "em", "i", "span", "strong", "sub", "sup", "u") else " ")

    def handle_endtag(self, tag: str) -> None:
        self.handle_starttag(tag, None)

    def handle_data(self, data: str) -> None:
        if self.cdata_elem is None:
            self.parts.append(data)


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
