// Uploading an export: see how it reads and what it would change, then import it.

import { send } from "../lib/api.js";
import { bullets, byId, h, render } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { Action, button, checkbox, field, form, select } from "../lib/forms.js";
import { linkToPage, refreshPage } from "../lib/view.js";
import { firstRows, groupChoices, meaningChoosers, optionField, otherOptions } from "./choices.js";
import { History, holdings } from "./history.js";
import { withLabels } from "./labels.js";
import { readingOf } from "./reading.js";

const KINDS = { interactions: "Orders, ratings or clicks", items: "Items", users: "Users" };
const WHILE_RUNNING_MS = 2000;

let routes, loaded, fileName, glance, reading;
let kind = "interactions";
let isKindChosen = false;
let options = {};
let offeredGroups = {};
// All that has been said against this file. The options that it names stand outside the fold.
let faults = "";
let isConfirmed = false;
// Until a reading succeeds, what is said of it stands by the file.
let isReading = false;
// What `glance` and `reading` were made with. Only what has been seen may be imported.
let glancedWith, readWith;
// After a lost reply: the imports that there were before it.
let earlierImports;
const action = new Action(draw);
const history = new History(draw);

export const title = () => "Import";
export const refreshMs = ({ past }) => (past.running ? WHILE_RUNNING_MS : undefined);

/** The service describes the importer's options and its size limit. */
export async function load(_view, { get }) {
  const [paths, past] = await Promise.all([routes ?? get("openapi.json").then(({ paths }) => paths), get("imports", { limit: 30 })]);
  // Counting takes long in a large store.
  const [totals, catalogue] = past.running && loaded ? [loaded.totals, loaded.catalogue] : await Promise.all([get("totals"), get("catalogue")]);
  return { paths, past, totals, catalogue };
}

export function show(data) {
  [loaded, routes] = [data, data.paths];
  const { imports } = data.past;
  const late = earlierImports && imports.find(({ import_id: id, report, status }) => !earlierImports.includes(id) && report.file === reading?.file && status === "stored");
  if (late) {
    [reading, earlierImports] = [{ ...reading, ...late.report, import_id: late.import_id }, null];
    action.clear();
  }
  if (imports.some(({ import_id: id, undone_at: at }) => at && id === reading?.import_id)) {
    reading = null;
    action.clear();
  }
  draw();
}

const limit = () => routes["/imports"].post["x-max-body-bytes"];
const fileInput = () => byId("data").querySelector("[type=file]");
const ofFile = () => Object.fromEntries(routes["/files/preview"].post.parameters.map(({ name }) => [name, options[name]]));

function request(what) {
  const file = fileInput()?.files[0];
  return JSON.stringify([kind, what, file?.name, file?.size, file?.lastModified]);
}

/** A browser refuses to read a chosen file once it has changed on disk. */
async function upload(path, query) {
  const [file] = fileInput().files;
  if (!file) throw new Error("Choose the file.");
  if (file.size > limit()) throw new Error(`This file is larger than ${limit() >> 20} MiB. Compress it with gzip, or split it.`);
  const bytes = await file.arrayBuffer().catch(() => {
    fileInput().value = "";
    throw new Error("The file has changed or moved since you chose it. Choose it again; your other choices stay.");
  });
  return send("POST", path, { body: new Blob([bytes]), query: { ...query, name: file.name } });
}

/** A failure is brought into view. */
function attempt(meanwhile, work) {
  const noting = () =>
    work().catch((error) => {
      faults += error.message;
      error.message = withLabels(error.message);
      throw error;
    });
  return action.run(meanwhile, noting).then(() => byId("data").querySelector(".status.bad-text")?.scrollIntoView({ block: "center" }));
}

async function glanceAtFile() {
  while (glancedWith !== request(ofFile())) {
    const [asked, askedKind, file] = [request(ofFile()), isKindChosen && kind, fileInput().files[0]];
    const found = await upload("files/preview", { ...ofFile(), kind: askedKind || undefined });
    if (asked !== request(ofFile()) || file !== fileInput().files[0]) continue;
    [glance, kind] = [found, askedKind || found.kind || kind];
    glancedWith = request(ofFile());
    draw();
  }
}

/** If the file or its kind is changed meanwhile, it is read again. */
function read() {
  if (action.busy) return;
  [isReading, isConfirmed, earlierImports] = [true, false, null];
  attempt("Reading the file…", async () => {
    for (let asked; asked !== request(); ) {
      await glanceAtFile();
      asked = request();
      const askedWith = request(options);
      const found = await upload("imports", { ...options, kind, dry_run: true }).catch((error) => {
        if (asked === request() || !fileInput().files.length) throw error;
      });
      if (asked === request()) [reading, readWith, offeredGroups] = [found, askedWith, found.possible_groups];
    }
    isReading = false;
    return "Nothing is stored yet.";
  });
}

function store() {
  attempt("Importing…", async () => {
    if (reading.would_store?.needs_confirmation && !isConfirmed) throw new Error("Tick the box to confirm that most items go off sale.");
    const before = loaded.past.imports.map((past) => past.import_id);
    try {
      reading = await upload("imports", { ...options, kind, yes: isConfirmed || undefined });
    } catch (error) {
      if (error.status < 500 || !fileInput().files.length) throw error;
      earlierImports = before;
      throw new Error(`${error.message} The file may have been stored all the same; this page will show it if so.`);
    } finally {
      refreshPage();
    }
    isKindChosen = false;
    return "Imported.";
  }).then(() => byId("data").querySelector(".next a")?.focus());
}

/** A mended file keeps the choices that were made for it. */
function chooseFile({ target }) {
  const [file] = target.files;
  if (!file) return;
  if (file.name !== fileName) [options, offeredGroups, glance, faults] = [{}, {}, null, ""];
  [fileName, reading, glancedWith] = [file.name, null, null];
  read();
}

function chooseKind(chosen) {
  [kind, isKindChosen, options, offeredGroups, reading] = [chosen, true, ofFile(), {}, null];
  if (glance) glance = { ...glance, meanings: {} };
  if (fileInput().files.length) read();
  draw();
}

function setOptions(changes) {
  options = { ...options, ...changes };
  draw();
}

function draw() {
  const isSeen = reading && readWith === request(options);
  const isStored = Boolean(reading?.stored);
  const [needed, more] = otherOptions(routes["/imports"].post.parameters, kind, faults).map((some) => some.map((each) => optionField(each, options, setOptions)));
  const isDeciding = (isSeen || isStored) && !isReading;
  render(
    byId("data"),
    h("h1", "Import a file"),
    h("p.lead", `CSV, TSV, JSON, Parquet or a workbook, up to ${limit() >> 20} MiB. Begin with orders, then add items and users. A row that is imported twice counts once.`),
    h(
      "div.stack",
      form(
        "form.card",
        read,
        h("div.fields", field("File", h("input", { type: "file", onchange: chooseFile })), field("The file holds", select(Object.entries(KINDS), kind, chooseKind)), h("button", "Read it")),
        h("div", !isDeciding && action.status()),
        h("div", glance && !isStored && choices()),
        h("div.fields.options", { hidden: isStored || !needed.length }, needed),
        h(
          "details.more",
          { hidden: isStored },
          h("summary", "More options"),
          h("p.quiet", "Most files need none of these. Where one is needed, a message names it."),
          h("div.fields.options", more),
        ),
        h("div.buttons", glance && !isSeen && !isStored && button("Read it again", read, { class: "primary" })),
      ),
      h("div.card", { hidden: !reading }, reading && [h("h2", "How it was read"), readingOf(reading), isStored ? imported() : isDeciding && decision(), isDeciding && action.status()]),
      holdings(loaded.totals, loaded.catalogue),
      history.card(loaded.past),
    ),
  );
}

function choices() {
  const suggestion = glance.kind === kind ? !isKindChosen && "The kind of file was found by its columns." : glance.kind && `This looks like a file of ${KINDS[glance.kind].toLowerCase()}.`;
  return [
    h("p.quiet.suggestion", suggestion),
    firstRows(glance),
    meaningChoosers(kind, glance, options, setOptions),
    ["user", "item"].map((side) => groupChoices(side, offeredGroups, options, setOptions)),
    h("div.buttons", kind === "items" && checkbox("This is my whole catalogue: take all other items off sale", options.replace === true, (checked) => setOptions({ replace: checked || undefined }))),
  ];
}

function decision() {
  const { needs_confirmation: isDrastic, retired_items: retired } = reading.would_store ?? {};
  const confirm = (checked) => {
    isConfirmed = checked;
    draw();
  };
  return h(
    "div.next",
    outcome("What will change"),
    h("div", isDrastic && h("div.warning", h("strong", "Most of your items would go off sale."), checkbox(`Yes, take ${count(retired)} items off sale`, isConfirmed, confirm))),
    h("div.buttons", button("Import", store, { class: "primary" })),
  );
}

const outcome = (heading) => [h("h3", heading), bullets(reading.outcome.map(withLabels))];

function imported() {
  return h("div.next", outcome("What has changed"), h("p", h("a", { href: linkToPage("models") }, "Train a model"), ", or choose another file above."));
}
