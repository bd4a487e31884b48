// The importer's report.

import { bullets, fold, h, named, table } from "../lib/dom.js";
import { capital, count, eventTimeInUtc, money, plural } from "../lib/format.js";
import { usesOf, withLabels } from "./labels.js";

function cellOf(name, value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  return name === "timestamp" ? eventTimeInUtc(value) : String(value ?? "–");
}

export const skippedRows = ({ skipped = {} }) =>
  Object.entries(skipped).map(([reason, { rows, first_line: line }]) => `Skipped ${plural(rows, "row")}: ${reason}${line ? ` (first at line ${line})` : ""}.`);

export function readingOf(reading) {
  const { kind, rows, users, guests, items, positive, returned, first_time: first, last_time: last, sample, query, unused_columns: unused = [] } = reading;
  const repeats = (reading.stored ?? reading.would_store)?.rows_repeating_an_id ?? 0;
  const members = [users && plural(users, "user"), items && plural(items, "item")].filter(Boolean).join(" and ");
  const facts = [
    kind === "interactions" && `${count(positive)} liked, ${count(Math.max(0, rows - repeats - positive - returned))} only seen${reading.cancelled ? ` (${count(reading.cancelled)} cancelled or refunded)` : ""}, ${count(returned)} returned.`,
    guests > 0 && `${plural(reading.guests_rows, "row")} without a customer, of ${plural(guests, "guest")}.`,
    Object.keys(reading.event_types).length > 0 && `Events: ${Object.entries(reading.event_types).map(([type, number]) => `${count(number)} ${type}`).join(", ")}.`,
    reading.orders > 0 && `${plural(reading.orders, "order")}.`,
    reading.revenue != null && `Revenue adds up to ${money(reading.revenue)}.`,
    ...Object.entries(reading.revenue_left_out ?? {}).map(([reason, amount]) => `Revenue of ${money(amount)} is left out: ${reason}.`),
    first && `Times run from ${eventTimeInUtc(first)} to ${eventTimeInUtc(last)}.`,
    reading.file_rows > 0 && reading.file_rows !== rows && `The file has ${plural(reading.file_rows, "row")}.`,
    ...skippedRows(reading),
    ...Object.entries(reading.groups).flatMap(([side, all]) => Object.entries(all).map(([name, size]) => `${capital(side)}s fall into ${plural(size, "group")} by ${name}.`)),
    unused.length > 0 && `Not used: ${unused.join(", ")}.`,
    ...reading.notes.map(withLabels),
  ];
  const sampleColumns = Object.keys(sample[0] ?? {}).map((name) => [usesOf(name), (row) => named(cellOf(name, row[name])), "unbroken"]);
  return [
    h("p", `${plural(rows, "row")}${members && ` of ${members}`}, from `, named(reading.file), ` (${reading.format}).`),
    h(
      "div.columns",
      table("Columns", [["Column", ([name]) => named(name)], ["Read as", ([, use]) => named(usesOf(use)), "words"]], Object.entries(reading.columns)),
      bullets(facts.filter(Boolean)),
    ),
    h("div", sample.length > 0 && fold("The first rows, as they were read", table("The first rows", sampleColumns, sample))),
    h("div", query ? fold("The query that read it", h("pre", query)) : null),
  ];
}
