// What the reader says about a file: its columns' meanings, its groups, and the importer's other options.

import { h, named, table } from "../lib/dom.js";
import { checkbox, field, input, select } from "../lib/forms.js";
import { labelOf } from "./labels.js";

const MEANINGS = {
  interactions: ["user_col", "session_col", "item_col", "time_col", "event_col", "value_col", "order_col", "revenue_col", "title_col"],
  items: ["item_col", "title_col", "description_col", "available_col", "created_col", "vector_col"],
  users: ["user_col"],
};
// Every kind of file takes the options that are named neither here nor among the meanings.
const OWN_OPTIONS = {
  interactions: ["zone_col", "min_value", "positive_events", "group_separator", "decimal"],
  items: ["numbers", "metadata", "only_known", "group_separator", "decimal"],
  users: ["only_known"],
};
// Without a column of their own, these are worked out from others.
const DERIVED = ["revenue_col", "available_col"];
const ELSEWHERE = ["kind", "name", "dry_run", "replace", "yes", "user_groups", "item_groups"];

const flag = (name) => `--${name.replaceAll("_", "-")}`;

export function firstRows({ columns, rows }) {
  const cells = columns.map((name, place) => [named(name), (row) => h("bdi.clipped", row[place] ?? ""), "words"]);
  return h("div.first-rows", table("The file’s first rows", cells, rows));
}

/** A meaning that is left as it was found sets no option. `set` takes the options that change. */
export function meaningChoosers(kind, { columns, meanings }, options, set) {
  const ignored = options.ignore_col ?? [];
  const taken = MEANINGS[kind].map((name) => options[name]);
  const chooser = (name) => {
    const found = meanings[name];
    const shown = options[name] ?? (found && !ignored.includes(found) && !taken.includes(found) ? found : "");
    const choose = (column) => {
      const others = ignored.filter((each) => each !== found && each !== column);
      const leftOut = !column && found && !taken.includes(found) && kind !== "users" ? [...others, found] : others;
      set({ [name]: column && column !== found ? column : undefined, ignore_col: leftOut.length ? leftOut : undefined });
    };
    return field(labelOf(name), select([["", !found && DERIVED.includes(name) ? "(automatic)" : "(none)"], ...columns.map((column) => [column, column])], shown, choose));
  };
  return h("fieldset", h("legend", "Which column holds what"), h("div.fields.options.meanings", MEANINGS[kind].map(chooser)));
}

/** Columns that could be groups, or are already. */
export function groupChoices(side, offered, options, set) {
  const name = `${side}_groups`;
  const chosen = options[name] ?? [];
  const columns = [...new Set([...chosen, ...(offered[side] ?? [])])].sort();
  const toggle = (column) => (checked) => set({ [name]: checked ? [...chosen, column] : chosen.filter((each) => each !== column) });
  return h("div", columns.length > 0 && h("fieldset.buttons", h("legend", labelOf(name)), columns.map((column) => checkbox(column, chosen.includes(column), toggle(column)))));
}

/** The route's parameters that have no chooser: those that a fault has named, and the rest. */
export function otherOptions(parameters, kind, faults) {
  const free = parameters.filter(({ name }) => !ELSEWHERE.includes(name) && !MEANINGS[kind].includes(name));
  free.sort((a, b) => (a.name === "sql") - (b.name === "sql"));
  const isNamed = ({ name }) => faults.includes(flag(name));
  const isOfAnotherKind = ({ name }) => [MEANINGS, OWN_OPTIONS].flatMap(Object.values).flat().includes(name) && !OWN_OPTIONS[kind].includes(name);
  return [free.filter(isNamed), free.filter((each) => !isNamed(each) && !isOfAnotherKind(each))];
}

export function optionField({ name, schema }, options, set) {
  const label = labelOf(name);
  if (schema.type === "boolean") return checkbox(label, options[name] === true, (checked) => set({ [name]: checked || undefined }));
  const many = schema.type === "array";
  const type = (text) => set({ [name]: text === "" ? undefined : many ? text.split(",") : text });
  if (name === "sql") return h("label.whole-row", h("span", label), h("textarea", { rows: 3, spellcheck: "false", oninput: ({ target }) => type(target.value) }, options.sql));
  return field(label, input(options[name]?.toString(), type, { placeholder: many ? "a,b" : schema.default }));
}
