"""Cells as instants, in seconds since 1970. A ValueError finishes a sentence that begins with the cell."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from multifr.errors import InvalidInput
from multifr.importing.names import plain
from multifr.importing.options import Options
from multifr.importing.values import CellReader, Scan

_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_ORDERS = ("day-first", "month-first")
TIME_FORMATS = (*_ORDERS, *_PER_SECOND, "excel")

# From 1973 to 2200, each unit's numbers lie apart from the others'. So do a spreadsheet's days from 1982 to 2064.
_EVIDENT_SECONDS = (10**8, 7_289_654_400)
_EVIDENT_DAYS = (30_000, 60_000)
_EARLIEST, _LATEST = datetime(1900, 1, 1, tzinfo=UTC).timestamp(), datetime(2201, 1, 1, tzinfo=UTC).timestamp()
_DAY_ZERO = datetime(1899, 12, 30)

_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
_NUMBER = re.compile(r"-?\d{1,20}([.,]\d+)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?")
_CLOCK = re.compile(
    r"(?:T|\bat )?(?<![\d+])(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\b\.?|uhr)?"
    r"\s*([a-z]{1,4}(?![a-z]))?\s*(?:([+-])(\d\d?):?(\d\d)?)?(?:\s*\([^()]*\))?",
    re.IGNORECASE,
)
_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b")
_YEAR_FIRST = re.compile(r"(\d{4})[./-] ?(\d\d?)[./-] ?(\d\d?)\.?")
# Abbreviations with several meanings, such as CST and IST, are left out.
_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_AMERICAN = {"Pacific": "Los Angeles", "Mountain": "Denver", "Central": "Chicago", "Eastern": "New York"}
_CITIES = {f"{name} Time (US & Canada)": city for name, city in _AMERICAN.items()}
_CITIES |= {"Atlantic Time (Canada)": "Halifax", "Edinburgh": "London", "Osaka": "Tokyo"}
_MONTH_NAMES = (
    "january januar janvier enero",
    "february februar fevrier febrero",
    "march marz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august aout agosto",
    "september septembre septiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember decembre diciembre",
)
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of|de")
_UNREADABLE = "is not a date or time. Mend it, or give its pattern, as in --time-format '%d/%m/%Y %H:%M'."


class TimeReader:
    """Reads one column. Whether 01/02/2024 is in January is settled by the column's other dates, or by an option."""

    def __init__(self, cells: CellReader, options: Options, scan: Scan) -> None:
        self._cells = cells
        self._scan = scan
        self._format = options.time_format
        if self._format and self._format not in TIME_FORMATS and "%" not in self._format:
            raise InvalidInput(f"--time-format must be one of {', '.join(TIME_FORMATS)}, or a pattern like %d/%m/%Y.")
        try:
            self._zone = zone_named(options.timezone or "UTC")
        except ValueError as error:
            raise InvalidInput(f"--timezone {options.timezone} is unknown. Give one like Europe/Berlin.") from error
        self.has_defaults = self._zone is UTC and not self._format and not options.missing
        self.order = self._format if self._format in _ORDERS else None
        self._date = lru_cache(maxsize=1 << 16)(self._read_date)

    def seconds(self, cell: str, zone: str | None = None) -> float | None:
        text = self._cells.text(cell)
        if text is None or text == "0" or text.startswith("0000-00-00"):
            return None
        try:
            moment = self._read(text)
        except OverflowError:
            moment = _LATEST
        if isinstance(moment, datetime):
            moment = (
                moment if moment.tzinfo else moment.replace(tzinfo=zone_named(zone) if zone else self._zone)
            ).timestamp()
        if not _EARLIEST <= moment < _LATEST:
            raise ValueError("lies outside the years 1900 to 2200. Mend it, or check --time-format.")
        return moment

    def _read(self, text: str) -> datetime | float:
        if self._format and "%" in self._format:
            try:
                return datetime.strptime(text, self._format)
            except (ValueError, re.error):
                # A sheet's own dates come in ISO 8601, whatever its texts look like.
                if not _ISO.match(text):
                    raise ValueError(f"does not fit --time-format {self._format!r}. Mend either.") from None
        if _NUMBER.fullmatch(text):
            return self._read_number(text)
        if _ISO.match(text) and text[10:11] != "+":
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
        clock = _CLOCK.search(text)
        if clock is None:
            return datetime.combine(self._date(text), time())
        return datetime.combine(self._date(f"{text[: clock.start()]} {text[clock.end() :]}"), _time(clock))

    def _read_number(self, text: str) -> datetime | float:
        number = int(text) if text.isdigit() else Decimal(text.replace(",", "."))
        if self._format in _PER_SECOND:
            return _in_seconds(number, _PER_SECOND[self._format])
        if self._format == "excel" or _EVIDENT_DAYS[0] <= number < _EVIDENT_DAYS[1]:
            return _DAY_ZERO + timedelta(seconds=round(number * 86_400))
        if len(text) in (8, 12, 14) and (compact := _COMPACT.fullmatch(text)):
            try:
                return datetime(*(int(part) for part in compact.groups("0")))  # type: ignore[arg-type]
            except ValueError:
                raise ValueError(_UNREADABLE) from None
        for per_second in _PER_SECOND.values():
            if _EVIDENT_SECONDS[0] * per_second <= number < _EVIDENT_SECONDS[1] * per_second:
                return _in_seconds(number, per_second)
        raise ValueError(
            "is a time in an ambiguous unit. Pass --time-format seconds, milliseconds or excel, "
            "or leave the column out with --ignore-col."
        )

    def _read_date(self, text: str) -> date:
        text = text.strip(" ,")
        if numeric := _DAY_AND_MONTH.fullmatch(text):
            if numeric[2] == "-" and len(numeric[4]) == 2 and not self._format:
                raise ValueError("could have its year first or last. Give its pattern, as in --time-format %y-%m-%d.")
            first, second, year = int(numeric[1]), int(numeric[3]), _year(numeric[4])
            day_first = first == second or self._settled_order(dotted=numeric[2] == ".") == "day-first"
            month, day = (second, first) if day_first else (first, second)
            if month > 12 >= day:
                raise ValueError(f"is not {self.order}, as the column is read. Mend it, or check --time-format.")
        elif numeric := _YEAR_FIRST.fullmatch(text):
            year, month, day = map(int, numeric.groups())
        else:
            year, month, day = _with_month_name(text)
        try:
            return date(year, month, day)
        except ValueError:
            raise ValueError("is not a day of the calendar. Mend it, or declare it missing with --missing.") from None

    def _settled_order(self, dotted: bool) -> str:
        if self.order is None:
            # Those who write dates with dots put the day first.
            self.order = next(filter(None, map(_evident_order, self._scan())), "day-first" if dotted else None)
        if self.order is None:
            raise ValueError(
                "is ambiguous, and no other date shows whether the day or the month comes first. "
                "Pass --time-format day-first or --time-format month-first."
            )
        return self.order


def _in_seconds(number: int | Decimal, per_second: int) -> float:
    """To the microsecond, as the same time sent over HTTP would be."""
    return int(number * 10**6 // per_second) / 10**6


def _evident_order(cell: str) -> str | None:
    if not (numeric := _DAY_AND_MONTH.match(cell)):
        return None
    first, second = int(numeric[1]), int(numeric[3])
    return "day-first" if first > 12 >= second else "month-first" if second > 12 >= first else None


def _year(digits: str) -> int:
    return int(digits) + (0 if len(digits) > 2 else 1900 if int(digits) >= 69 else 2000)


def _with_month_name(text: str) -> tuple[int, int, int]:
    numbers = re.findall(r"\d+", text)
    words = [word for word in map(plain, re.findall(r"[^\W\d]+", text)) if not _FILLER.fullmatch(word)]
    if len(words) != 1 or len(words[0]) < 3 or len(numbers) != 2:
        raise ValueError(_UNREADABLE)
    months = [month for month, names in enumerate(_MONTH_NAMES, 1) if f" {words[0]}" in f" {names}"]
    day, year = reversed(numbers) if len(numbers[0]) == 4 else numbers
    if len(months) != 1 or len(year) not in (2, 4) or len(day) > 2:
        raise ValueError(_UNREADABLE)
    return _year(year), months[0], int(day)


def _time(clock: re.Match[str]) -> time:
    hour, minute, second, fraction, half, zone, sign, zone_hours, zone_minutes = clock.groups("")
    if zone and zone.upper() not in _ZONE_HOURS:
        raise ValueError(f"has the unclear time zone {zone}. Write an offset, or remove it and pass --timezone.")
    offset = timedelta(hours=int(zone_hours or 0), minutes=int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    try:
        return time(
            int(hour) % 12 + 12 * (half in "pP") if half and int(hour) <= 12 else int(hour),
            int(minute),
            int(second or 0),
            int(fraction[:6].ljust(6, "0")),
            timezone(offset if sign else timedelta(hours=_ZONE_HOURS[zone.upper()])) if zone or sign else None,
        )
    except ValueError:
        raise ValueError(_UNREADABLE) from None


def at_time(day: str, clock: str | None) -> str:
    """Joins a column of dates and a column of times. A date that has a time already stays as it is."""
    if not re.match(r"\s*\d\d?:\d\d", clock or ""):
        return day
    bare_day = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3", day.removesuffix(" 00:00:00"))
    return f"{bare_day} {clock}" if ":" not in bare_day and re.search(r"\d\D+\d", bare_day) else day


@lru_cache(maxsize=1024)
def zone_named(name: str) -> tzinfo:
    """By its name in the zone database, its offset, its city, or what Rails calls it."""
    with suppress(LookupError, ValueError, OSError):
        if "/" in name or name in ("CET", "EET"):
            return ZoneInfo(name)
    if (hours := _ZONE_HOURS.get(name.upper())) is not None:
        return timezone(timedelta(hours=hours)) if hours else UTC
    if offset := re.fullmatch(r"(?:UTC|GMT)? ?([+-])([01]?\d):?(\d\d)?", name):
        return timezone(timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)) * int(f"{offset[1]}1"))
    wanted = "/" + _CITIES.get(name, name).replace(" ", "_")
    if found := [zone for zone in available_timezones() if f"/{zone}".endswith(wanted)]:
        return ZoneInfo(min(found, key=lambda zone: (len(zone), zone)))
    raise ValueError(f"is in the unknown time zone {name!r}. Write one like Europe/Berlin, or pass --timezone.")
