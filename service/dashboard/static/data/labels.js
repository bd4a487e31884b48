// The importer's options and fields, in the reader's words.

import { capital, spoken } from "../lib/format.js";

const OPTIONS = {
  user_col: "Customer", session_col: "Visit", item_col: "Item", time_col: "Time", event_col: "Kind of event", value_col: "Quantity or rating",
  order_col: "Order", revenue_col: "Revenue", title_col: "Title", description_col: "Description", available_col: "In stock", created_col: "Added on",
  vector_col: "Vector", zone_col: "Column of time zones", ignore_col: "Columns to leave out", user_groups: "Use as groups of users",
  item_groups: "Use as groups of items", numbers: "Columns of numbers", metadata: "Columns for an item’s tile", only_known: "Add no new ids",
  min_value: "Lowest rating that is a like", positive_events: "Events that are likes", group_separator: "Mark between labels", time_format: "Form of times",
  timezone: "Time zone", decimal: "Decimal mark", missing: "Texts that mean empty", not_missing: "Texts that are real values", encoding: "Text encoding",
  separator: "Mark between columns", no_quotes: "Quotes are plain text", short_rows: "Rows may be short", sheet: "Sheet", columns: "Names for the columns", sql: "SQL query",
};
const FIELDS = {
  user_id: "user_col", session_id: "session_col", item_id: "item_col", timestamp: "time_col", event_type: "event_col", value: "value_col",
  order_id: "order_col", created_at: "created_col", available: "available_col", positive: "liked",
};
const SWITCHES = ["only_known", "no_quotes", "short_rows"];
const OPTION_IN_TEXT = /(?:\b([Pp]ass|as in) )?(?<![^\s(])--([a-z]+(?:-[a-z]+)*)([ =]?)/g;

export const labelOf = (option) => OPTIONS[option] ?? capital(spoken(option));

/** Such as "user_id, groups.region". */
export function usesOf(fields) {
  const use = (field) => {
    const [, name, detail] = field.match(/^(.*?)( \([^(]*\))?$/s);
    const [, kind, own] = name.match(/^(?:\w+_)?(groups|numbers|metadata)\.(.*)/s) ?? [];
    const words = { groups: "Groups by", numbers: "The number", metadata: "The tile’s" }[kind];
    return (words ? `${words} ${own}` : labelOf(FIELDS[name] ?? name)) + (detail ?? "");
  };
  return fields.split(", ").map(use).join(", ");
}

/** The importer's messages name options of the command line, which here are the form's fields. */
export function withLabels(message) {
  const named = (whole, verb, flag, gap) => {
    const option = flag.replaceAll("-", "_");
    if (!Object.hasOwn(OPTIONS, option)) return whole;
    const [label, isSwitch] = [`“${OPTIONS[option]}”`, SWITCHES.includes(option)];
    if (verb === "as in") return "as in ";
    if (!verb) return label + (gap && " ");
    const act = isSwitch ? `tick ${label}${gap}` : `set ${label}${gap && " to "}`;
    return verb === "Pass" ? capital(act) : act;
  };
  return message.replace(OPTION_IN_TEXT, named).replace("needs --yes", "needs your confirmation");
}
