// Sealing a period, and opening the reports that have been sealed.

import { download, get, readText, send } from "../lib/api.js";
import { byId, empty, h, render } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { Action, button, field, form, input } from "../lib/forms.js";
import { linkTo, refreshPage } from "../lib/view.js";
import { FEWEST_LISTS } from "./targets.js";

const PAGE = 25;

const minuteOf = (time) => new Date(time).toISOString().slice(0, 16);
const shown = (time) => minuteOf(time).replace("T", " ").replace(" 00:00", "");
const monthStart = (months) => minuteOf(Date.UTC(new Date().getUTCFullYear(), new Date().getUTCMonth() + months));

// `checked` is a period that has been looked at, with its number of lists. Only that can be sealed.
let loaded, checked;
const period = { from: monthStart(-1), to: monthStart(0) };
const [sealing, opening] = [new Action(draw), new Action(draw)];

export const title = () => "Sealed reports";
export const load = ({ offset }, { get }) => get("reports", { offset: offset || 0, limit: PAGE });

export function show(data) {
  loaded = data;
  draw();
}

function setTime(name, text) {
  [period[name], checked] = [text, null];
  sealing.clear();
  draw();
}

function check() {
  sealing.run("Counting its lists…", async () => {
    const asked = { ...period };
    if (asked.from >= asked.to) throw new Error("The period must start before it ends.");
    const { lists } = await get("audit/groups/popularity", { ...asked, limit: 1 });
    if (asked.from === period.from && asked.to === period.to) checked = { ...asked, lists };
  });
}

function confirmation({ from, to, lists }) {
  const seal = () =>
    sealing.run("Sealing…", async () => {
      const { report_id: id } = await send("POST", "reports", { body: { from, to } });
      checked = null;
      byId("sealed").querySelector("form button").focus();
      refreshPage();
      return `Sealed as ${id}.`;
    });
  const isEmpty = lists < FEWEST_LISTS;
  return h(
    isEmpty ? "div.next.warning" : "div.next",
    h("p", h("strong", `${shown(from)} to ${shown(to)} UTC has ${lists ? plural(lists, "fair list") : "no fair list"}. `), isEmpty && "Its report would have no figures. ", "A report cannot be changed or deleted."),
    h("div.buttons", button(isEmpty ? "Seal an empty report" : "Seal it for good", seal, { class: !isEmpty && "primary" })),
  );
}

/** A plain link could not carry the key. The new tab inherits this page's policy, which admits styles only by the CSSOM. */
async function openPage(path) {
  const tab = open();
  if (!tab) throw new Error("The browser did not open a tab. Download the page instead.");
  const page = await readText(path, { format: "html" }).catch((error) => {
    tab.close();
    throw error;
  });
  const [element, rules] = page.match(/<style>([^]*?)<\/style>/);
  tab.document.write(page.replace(element, ""));
  tab.document.close();
  tab.document.adoptedStyleSheets = [await new tab.CSSStyleSheet().replace(rules)];
}

function entry({ report_id: id, from, to, sealed_at: sealedAt, digest }) {
  const path = `reports/${encodeURIComponent(id)}`;
  const fetching = (label, work) => button(label, () => opening.run("Fetching the report…", work), { "aria-label": `${label}: ${id}` });
  const saving = (label, format) => fetching(label, () => download(path, { format }, `multifr-report-${id}.${format}`));
  return h(
    "li",
    h("p.spread", h("strong", `${shown(from)} to ${shown(to)} UTC`), h("span.actions", fetching("Open", () => openPage(path)), saving("Save page", "html"), saving("Save JSON", "json"))),
    h("p.quiet", `Sealed ${shown(sealedAt)} UTC, with the digest `, h("code", digest)),
  );
}

function draw() {
  const { reports, next_offset: next, view } = loaded;
  const time = (label, name) => field(label, input(period[name], (text) => setTime(name, text), { type: "datetime-local", required: true, max: minuteOf(Date.now()) }));
  const link = (offset, words) => h("a", { href: linkTo({ offset }) }, words);
  render(
    byId("sealed"),
    h("h1", "Sealed reports"),
    h("p.lead", "A sealed report holds a period’s figures, targets, versions and changes of policy. It names no user, never changes, and cannot be deleted."),
    h(
      "div.stack",
      h(
        "div.card",
        { "data-needs": "admin" },
        h("h2", "Seal a period"),
        form("form.fields", check, time("From, UTC", "from"), time("Until, UTC", "to"), h("button", "Check this period")),
        h("div", { role: "status" }, checked && confirmation(checked)),
        sealing.status(),
      ),
      h(
        "div.card",
        h("h2", "Reports"),
        opening.status(),
        reports.length ? h("ul.findings", reports.map(entry)) : empty("None has been sealed yet."),
        h("p.buttons", view.offset !== "" && link("", "Latest reports"), next != null && link(next, "Earlier reports")),
      ),
    ),
  );
}
