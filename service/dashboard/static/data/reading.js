// The importer's report.

import { bullets, fold, h, named, table } from "../lib/dom.js";
import { capital, count, money, plural } from "../lib/format.js";

const spoken = (name) => name.replaceAll("_", " ");

export function readingOf(reading, kind) {
  const { rows, users, items, positive, returned, first_time: first, last_time: last, sample } = reading;
  const members = [users && plural(users, "user"), items && plural(items, "item")].filter(Boolean).join(" and ");
  const facts = [
    kind === "interactions" && `${count(positive)} liked, ${count(rows - positive - returned)} only seen, ${count(returned)} returned.`,
    Object.keys(reading.event_types).length > 0 && `Events: ${Object.entries(reading.event_types).map(([type, number]) => `${count(number)} ${type}`).join(", ")}.`,
    reading.orders > 0 && `${plural(reading.orders, "order")}.`,
    reading.revenue != null && `Revenue adds up to ${money(reading.revenue)}.`,
    first && `Times run from ${first} to ${last}.`,
    ...Object.entries(reading.skipped).map(([reason, skipped]) => `Skipped ${plural(skipped.rows, "row")}: ${reason} (first at line ${skipped.first_line}).`),
    ...Object.entries(reading.groups).flatMap(([side, all]) => Object.entries(all).map(([name, size]) => `${capital(side)}s fall into ${plural(size, "group")} by ${name}.`)),
    ...reading.notes,
  ];
  const sampleColumns = Object.keys(sample[0] ?? {}).map((name) => [capital(spoken(name)), (row) => named(String(row[name] ?? "–")), "unbroken"]);
  return [
    h("p", `${plural(rows, "row")} of ${members}, from `, named(reading.file), ` (${reading.format}).`),
    h(
      "div.columns",
      table("Columns", [["Column", ([name]) => named(name)], ["Read as", ([, use]) => named(use), "words"]], Object.entries(reading.columns)),
      bullets(facts.filter(Boolean)),
    ),
    h("div", sample.length > 0 && fold("The first rows", table("The first rows", sampleColumns, sample))),
  ];
}

export function storedOf({ stored, ...reading }, kind) {
  const changed = Object.entries(stored).filter(([name, number]) => /^(new|changed|corrected|completed)_/.test(name) && (number || name === `new_${kind}`));
  return h(
    "p",
    h("strong", `Stored ${changed.map(([name, number]) => `${count(number)} ${spoken(name)}`).join(", ")}.`),
    stored.rows_of_erased_users > 0 && ` Skipped ${plural(stored.rows_of_erased_users, "row")} of erased users.`,
    kind !== "interactions" && stored.has_interactions && stored[`new_${kind}`] === reading[kind] &&
      ` None of these ${kind} has an interaction. Check that the id column is the one that interactions use.`,
    stored.left_out_items > 0 && kind !== "users" &&
      ` Lists hold only your catalogue, and leave out ${plural(stored.left_out_items, "id")} that only events name.`,
    stored.unchosen_items > 0 && kind !== "users" &&
      ` Nobody has chosen ${count(stored.unchosen_items)} of the ${count(stored.available_items)} available items. Fair lists promote such items, so mark dead stock with --available-col.`,
  );
}
