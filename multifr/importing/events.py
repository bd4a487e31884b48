"""From the parsed rows to events: whose each is, its type, and whether it is liked, only seen, or a return."""

import math
from datetime import UTC, datetime

from multifr.data.event_types import MEANINGS
from multifr.errors import InvalidInput
from multifr.importing.names import COUNTS, bare, is_quantity, is_rating
from multifr.importing.options import Options
from multifr.importing.query import LayoutQuery
from multifr.importing.report import Reading
from multifr.importing.source import Source
from multifr.importing.sql import literals
from multifr.importing.values import PLACEHOLDER_IDS
from multifr.store.imports.guests import NOBODY, VISITOR, join_guests
from multifr.store.rows import GUEST_PREFIX

_SAMPLE_ROWS = 5
_MAX_TYPES_SHOWN = 20
_LARGEST_RATING = 10
_MOST_CUSTOMERS_OF_A_SESSION = 10
_NOT_POSITIVE = literals(name for name, known in MEANINGS.items() if not known.positive)
# An "unrated" row is seen, but no opinion, so it withdraws no like. A return's value is the units that came back.
_JUDGE = f"""
    INSERT INTO events BY NAME SELECT
        line, user_id, item_id, timestamp, request_id, event_id, session_id, coalesce(order_id, '') AS order_id,
        is_return AS returned, is_undone AS undone, if(is_return, -1, 1) * round(abs(amount), 9) + 0.0 AS revenue,
        CASE WHEN NOT is_return THEN value WHEN $is_quantity THEN abs(value) END AS value,
        coalesce(positive, true) AND kind NOT IN ({_NOT_POSITIVE}) AND NOT is_return AND NOT is_undone
            AND NOT coalesce(is_counted AND value = 0, false)
            AND (NOT is_judged OR coalesce(value >= $min_value, false)) AS positive,
        CASE WHEN kind = '' AND is_undone THEN 'purchase'
            WHEN is_judged AND value IS NULL AND NOT is_return THEN 'unrated'
            WHEN kind = '' AND is_judged AND $are_ratings AND NOT is_return THEN 'rating'
            WHEN kind = '' AND order_id IS NOT NULL THEN if(is_return, 'return', 'purchase')
            ELSE kind END AS event_type
    FROM (
        SELECT *, coalesce(event_type, '') AS kind, coalesce(revenue, order_total) AS amount,
            $is_quantity AND (kind IN ('', 'purchase') OR $counts_any_type) AS is_counted,
            $min_value IS NOT NULL AND (kind IN ('', 'rating') OR (value IS NOT NULL AND $judges_all)) AS is_judged,
            coalesce(kind = 'return' OR returned OR (is_counted AND value < 0) OR amount < 0, false) AS is_return,
            coalesce(cancelled, false) AND NOT is_return AS is_undone
        FROM parsed)"""
# Where an order has a row of its purchase too, the row that undoes it is a return of its own.
_UNDO = """
    UPDATE events SET returned = true, event_type = 'return', revenue = -revenue
    WHERE undone AND order_id != ''
        AND (order_id, user_id, item_id) IN (SELECT order_id, user_id, item_id FROM events WHERE positive)"""
# Of the rows that share an event id, only the first is stored.
_SHARED_IDS = """
    CREATE TABLE shared_ids AS
    SELECT event_id, min(rowid) AS place, min(line) AS first_line, max(line) AS last_line,
        min(hash(user_id, item_id, returned)) != max(hash(user_id, item_id, returned)) AS differ
    FROM events WHERE event_id IS NOT NULL GROUP BY event_id HAVING count(*) > 1;
    CREATE TABLE repeats AS
    SELECT events.rowid AS place FROM events JOIN shared_ids USING (event_id) WHERE events.rowid > place"""
_WITHOUT_REVENUE = "SELECT count_if(revenue IS NULL AND positive AND event_type = 'purchase') FROM events"
_COUNTED = "(FROM events WHERE rowid NOT IN (FROM repeats))"
_SHARE_TOTALS = """
    UPDATE events SET revenue = share FROM (
        SELECT rowid AS place, arg_min(revenue, rowid) OVER lines / count(*) OVER lines AS share
        FROM events WHERE rowid NOT IN (FROM repeats)
        WINDOW lines AS (PARTITION BY user_id, order_id, timestamp, event_type, returned))
    WHERE events.rowid = place"""
# Sessions may well be numbered from 0. Then there is a 1 too, and the 0 is no more crowded than the others.
_STRANGERS = """
    WITH visits AS (
        SELECT {0} AS id, min(line) AS line, count(*) AS size, min(user_id) != max(user_id) AS is_shared
        FROM parsed WHERE {0} IS NOT NULL {1} GROUP BY ALL)
    SELECT id, line, size FROM visits WHERE lower(id) IN ({2}) AND (id != '0' OR is_shared
        OR '1' NOT IN (SELECT id FROM visits) OR size > 3 * (SELECT max(size) FROM visits WHERE id != '0') + 20)
    ORDER BY line LIMIT 1"""
_CROWDED = f"""
    SELECT session_id, min(line), count(*) FROM parsed
    WHERE session_id IN (SELECT session_id FROM parsed WHERE user_id IS NULL)
    GROUP BY ALL HAVING count(DISTINCT user_id) > {_MOST_CUSTOMERS_OF_A_SESSION} ORDER BY 2 LIMIT 1"""


class EventJudge:
    def __init__(
        self, source: Source, query: LayoutQuery, fields: set[str], options: Options, reading: Reading
    ) -> None:
        self._source, self._query, self._fields, self._options, self._reading = source, query, fields, options, reading
        self._run = source.workspace.run
        self._value_name = query.copied_from("value") or "value"

    def _column(self, field: str) -> str:
        return repr(next((column.name for column in self._query.columns_of(field)), field))

    def name_guests(self) -> None:
        """A row without a customer is its session's, or else its order's. Neither may be one that strangers share."""
        placeholders = literals((PLACEHOLDER_IDS | {"false"}) - {text.lower() for text in self._options.not_missing})
        if nobody := NOBODY.difference(self._options.not_missing):
            self._run(f"UPDATE parsed SET user_id = NULL WHERE user_id IN ({literals(nobody)})")
        has_guests = self._run("SELECT 1 FROM parsed WHERE user_id IS NULL LIMIT 1")
        for field, which in (("session_id", ""), ("order_id", "AND session_id IS NULL")):
            if field not in self._fields or (which and not has_guests):
                continue
            is_suspect = self._run(f"SELECT 1 FROM parsed WHERE lower({field}) IN ({placeholders}) LIMIT 1")
            found = self._run(_STRANGERS.format(field, which, placeholders)) if is_suspect else []
            for text, line, rows in found or (self._run(_CROWDED) if has_guests and not which else []):
                if text not in self._options.not_missing:
                    what = field.removesuffix("_id")
                    raise InvalidInput(
                        f"{self._source.place(line)}: the {what} id {text!r} in {self._column(field)}, "
                        f"on {rows:,} rows, seems to be one that strangers share. If it means no {what}, pass "
                        f"--missing={text!r}. If it is one visitor's, pass --not-missing={text!r}."
                    )
        if has_guests:
            self._run(f"UPDATE parsed SET user_id = {VISITOR} WHERE user_id IS NULL")

    def add_events(self) -> None:
        name, min_value, reading = self._value_name, self._options.min_value, self._reading
        if min_value is not None and ("value" not in self._fields or not math.isfinite(min_value)):
            raise InvalidInput("--min-value needs a number, and a column of values. Name that with --value-col.")
        if "event_type" in self._fields and "positive" not in self._fields:
            self._require_known_undoings()
        rated = (
            self._run("SELECT 1 FROM parsed WHERE event_type = 'rating' LIMIT 1")
            if "event_type" in self._fields
            else []
        )
        if (
            min_value is None
            and "value" in self._fields
            and ("positive" not in self._fields or self._options.positive_events)
        ):
            self._require_no_ratings()
        is_small = min_value is None or not self._run(
            f"SELECT 1 FROM (FROM parsed LIMIT 5000) WHERE value > {_LARGEST_RATING} LIMIT 1"
        )
        facts = {
            "min_value": min_value,
            "is_quantity": not is_rating(name) and (is_quantity(name) or min_value is None),
            "counts_any_type": is_quantity(name),
            # Beside ratings, the values of other events may be prices or seconds.
            "judges_all": is_rating(name) or not rated,
            "are_ratings": is_rating(name) or (bare(name) not in COUNTS and is_small),
        }
        self._source.workspace.connection.execute(_JUDGE, facts)
        reading.guests, reading.guests_rows = join_guests(self._source.workspace)
        if facts["is_quantity"] and not is_quantity(name) and self._fields & {"value", "event_type"} == {"value"}:
            reading.notes.append(f"Any {name!r} above 0 counts as liked. If it is a rating, pass --min-value.")
        self._account_for_revenue()
        self._count()

    def _require_known_undoings(self) -> None:
        """A type that is not known counts as liked."""
        odd = f"""
            SELECT event_type, min(line) FROM parsed WHERE event_type NOT IN ({literals(MEANINGS)}) GROUP BY ALL
            HAVING regexp_matches(event_type, 'cancel|refund|return|remov|annul|rembours|storn') ORDER BY 2 LIMIT 1"""
        for event_type, line in self._run(odd):
            raise InvalidInput(
                f"{self._source.place(line)}: the type {event_type!r} in {self._column('event_type')} is not "
                "understood. Name the types that count as liked with --positive-events, or translate it with --sql."
            )

    def _require_no_ratings(self) -> None:
        """Where neither name nor type tells: ratings keep to a short scale, and unlike quantities are seldom 1."""
        name = self._value_name
        on_a_scale = f"""
            SELECT count(value) >= 20 AND min(value) >= 0 AND min(value) < max(value)
                AND max(value) <= {_LARGEST_RATING} AND median(value) > 1 AND bool_and(coalesce(event_type, '') = '')
            FROM (FROM parsed WHERE value IS NOT NULL LIMIT 50000)"""
        are_all = is_rating(name) or (not is_quantity(name) and self._run(on_a_scale)[0][0])
        ((low, high),) = self._run(
            "SELECT min(value), max(value) FROM parsed WHERE ? OR event_type = 'rating'", bool(are_all)
        )
        if low is not None:
            raise InvalidInput(
                f"{name!r} holds ratings, from {low:g} to {high:g}. Give the lowest that counts as liked with "
                "--min-value; lower ones are stored as only seen. If they are counts, pass --min-value 1; if they are "
                "not the users' own ratings, --ignore-col."
            )

    def _account_for_revenue(self) -> None:
        """Rows that share an event id are one event, so a column that is really an order number would lose rows."""
        self._run(_SHARED_IDS)
        for first, last, event_id in self._run(
            "SELECT first_line, last_line, event_id FROM shared_ids WHERE differ ORDER BY 1 LIMIT 1"
        ):
            raise InvalidInput(
                f"{self._source.place(last)}: the event id {event_id!r} already names another interaction, on "
                f"{self._source.unit} {first}. If it is no event's id, pass --ignore-col {self._column('event_id')}."
            )
        if "order_total" in self._fields:
            if "revenue" in self._fields:
                raise InvalidInput("The query gives both revenue and order_total. Give one of them.")
            self._run(_SHARE_TOTALS)
        else:
            self._leave_out("a repeated event id", "events WHERE rowid IN (FROM repeats)")
        if self._run("SELECT 1 FROM events WHERE undone LIMIT 1"):
            self._run(_UNDO)
            self._leave_out("cancelled or refunded", f"{_COUNTED} WHERE undone AND NOT returned")
            self._run("UPDATE events SET revenue = NULL WHERE undone AND NOT returned")

    def _leave_out(self, reason: str, rows: str) -> None:
        if amount := self._run(f"SELECT round(sum(revenue), 6) FROM {rows}")[0][0]:
            self._reading.revenue_left_out[reason] = amount

    def _count(self) -> None:
        reading, counted = self._reading, _COUNTED if "event_id" in self._fields else "events"
        totals = f"""
            SELECT count_if(positive), count_if(returned), count_if(undone AND NOT returned), round(sum(revenue), 6),
                count(DISTINCT nullif(order_id, '')), min(timestamp), max(timestamp) FROM {counted}"""
        reading.positive, reading.returned, reading.cancelled, reading.revenue, reading.orders, *span = self._run(
            totals
        )[0]
        types = f"SELECT event_type, count(*) FROM {counted} WHERE event_type != '' GROUP BY 1 ORDER BY 2 DESC, 1"
        reading.event_types = dict(self._run(f"{types} LIMIT {_MAX_TYPES_SHOWN}"))
        reading.first_time, reading.last_time = map(_iso, span)
        if unrated := reading.event_types.get("unrated"):
            reading.notes.append(f"{unrated:,} rows have no {self._value_name!r}, and count as only seen.")
        if "timestamp" not in self._fields:
            reading.notes.append("The rows are undated. If a column holds their time, name it with --time-col.")
        elif undated := self._run("SELECT count_if(timestamp IS NULL) FROM events")[0][0]:
            reading.notes.append(f"{undated:,} rows have no time, and count as older than all others.")
        if reading.revenue and (unpaid := self._run(_WITHOUT_REVENUE)[0][0]) and "order_total" not in self._fields:
            reading.notes.append(f"{unpaid:,} purchases have no revenue.")
        fields = ("line", "user_id", "item_id", "timestamp", "event_type", "value", "revenue", "positive", "returned")
        for row in self._run(f"SELECT {', '.join(fields)} FROM events LIMIT {_SAMPLE_ROWS}"):
            shown = {"timestamp": _iso(row[3]), "user_id": row[1].replace(GUEST_PREFIX, "guest ")}
            reading.sample.append(dict(zip(fields, row, strict=True)) | shown)


def _iso(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
