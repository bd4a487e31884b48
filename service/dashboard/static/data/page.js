// Uploading an export: see how it reads, then import it.

import { send } from "../lib/api.js";
import { byId, h, render } from "../lib/dom.js";
import { Action, button, checkbox, field, form, input, select } from "../lib/forms.js";
import { linkToPage, refreshPage } from "../lib/view.js";
import { catalogueNote } from "./catalogue.js";
import { readingOf, storedOf } from "./reading.js";

const KINDS = [["interactions", "Orders, ratings or clicks"], ["items", "Items"], ["users", "Users"]];
const NOT_OPTIONS = ["kind", "name", "dry_run"];

let route, catalogue, file, reading;
let kind = "interactions";
let options = {};
// The options with which `reading` was made. Only what has been seen may be imported.
let readWith;
const action = new Action(draw);

export const title = () => "Import";
export const refreshMs = () => Infinity;

/** The service describes the importer's options and its size limit. The other call also asks for a key where one is needed. */
export async function load(_view, { get }) {
  const [schema, catalogue] = await Promise.all([get("openapi.json"), get("catalogue")]);
  return { route: schema.paths["/imports"].post, catalogue };
}

export function show(data) {
  ({ route, catalogue } = data);
  draw();
}

const limit = () => route["x-max-body-bytes"];

function upload(dryRun) {
  if (file.size > limit()) throw new Error(`This file is larger than ${limit() >> 20} MiB. Compress it with gzip, or use multifr import.`);
  return send("POST", "imports", { body: file, query: { ...options, kind, name: file.name, dry_run: dryRun } });
}

function read() {
  if (!file) return;
  action.run("Reading the file…", async () => {
    const asked = request();
    reading = null;
    try {
      [reading, readWith] = [await upload(true), asked];
    } catch (error) {
      if (error.message.includes("--")) byId("data").querySelector("details").open = true;
      throw error;
    }
    return "Nothing is stored yet.";
  });
}

function store() {
  action.run("Importing…", async () => {
    reading = await upload(false);
    refreshPage();
    return "Imported.";
  }).then(() => byId("data").querySelector(".next a")?.focus());
}

const request = () => JSON.stringify([kind, options, file?.name, file?.size, file?.lastModified]);

function startAfresh() {
  [reading, options] = [null, {}];
  action.clear();
  draw();
}

function setOption(name, value) {
  options = { ...options, [name]: value };
  draw();
}

function optionField({ name, schema }) {
  const label = h("code", `--${name.replaceAll("_", "-")}`);
  if (schema.type === "boolean") return checkbox(label, options[name] === true, (checked) => setOption(name, checked || undefined));
  const many = schema.type === "array";
  const set = (text) => setOption(name, text === "" ? undefined : many ? text.split(",") : text);
  return field(label, input(options[name]?.toString(), set, { placeholder: many ? "a,b" : schema.default }));
}

/** Columns that could be groups, or are already. */
function groupChoices(side) {
  const name = `${side}_groups`;
  const chosen = options[name] ?? [];
  const columns = [...new Set([...chosen, ...(reading.possible_groups[side] ?? [])])].sort();
  const toggle = (column) => (checked) => setOption(name, checked ? [...chosen, column] : chosen.filter((each) => each !== column));
  return columns.length > 0 && h("fieldset.buttons", h("legend", `Use as groups of ${side}s`), columns.map((column) => checkbox(column, chosen.includes(column), toggle(column))));
}

function draw() {
  const chooseFile = ({ target }) => {
    [file] = target.files;
    startAfresh();
  };
  const chooseKind = (chosen) => {
    kind = chosen;
    startAfresh();
  };
  render(
    byId("data"),
    h("h1", "Import an export"),
    h("p.lead", `CSV, TSV, JSON, Parquet or a workbook, up to ${limit() >> 20} MiB. Begin with orders, then add items and users. A row that is imported twice counts once.`),
    h(
      "div.stack",
      form(
        "form.card",
        read,
        h(
          "div.fields",
          field("The file holds", select(KINDS, kind, chooseKind)),
          field("File", h("input", { type: "file", required: true, onchange: chooseFile })),
          h("button", "Read it"),
        ),
        h(
          "details",
          h("summary", "Correct the reading"),
          h("p.quiet", "These are the options of ", h("code", "multifr import"), ". Where one is needed, the reading or its error names it."),
          h("div.fields.options", route.parameters.filter(({ name }) => !NOT_OPTIONS.includes(name)).map(optionField)),
        ),
        h("div", !reading && action.status()),
      ),
      reading && h("div.card", h("h2", "How it was read"), readingOf(reading, kind), reading.stored ? imported() : decision(), action.status()),
      !reading && catalogue.left_out > 0 && h("div.card", catalogueNote(catalogue)),
    ),
  );
}

function decision() {
  const seen = readWith === request();
  return h("div.next", ["user", "item"].map(groupChoices), h("div.buttons", button(seen ? "Import" : "Read it again", seen ? store : read, { class: "primary" })));
}

function imported() {
  return h("div.next", storedOf(reading, kind), h("p", h("a", { href: linkToPage("models") }, "Train a model"), ", or choose another file above."));
}
