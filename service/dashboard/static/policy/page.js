// Editing the policy: a draft, its preview, and saving it over nobody's change.

import { get, send } from "../lib/api.js";
import { badge, byId, h, render } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { Action, button, field, form, input } from "../lib/forms.js";
import { refreshPage } from "../lib/view.js";
import { Draft } from "./draft.js";
import { editor } from "./editor.js";
import { DEFAULT, account, history } from "./history.js";
import { loadPreview, previewOf } from "./preview.js";

const PAGE = 20;

let loaded, draft, preview;
let groups = [];
let newestSearch = 0;
const action = new Action(draw);

export const title = () => "Policy";

/** The newest revision brings its policy with it, so that the two always agree. */
export async function load({ offset }, { get, optional }) {
  const revisions = async (before) => (await get("policy/history", { limit: PAGE, before })).revisions;
  const [newest, older, attributes, catalogue, models] = await Promise.all([revisions(), offset && revisions(offset), get("attributes"), get("catalogue"), optional("models")]);
  return { newest, listed: older || newest, attributes, catalogue, versions: models?.models.map(({ version }) => version) ?? [] };
}

const inForce = () => loaded.newest[0] ?? DEFAULT;
const overtaken = () => draft.revision < inForce().revision;

export function show(data) {
  loaded = data;
  if (!draft || (!draft.changed && overtaken())) [draft, preview] = [new Draft(inForce()), null];
  draw();
}

function edited() {
  preview = null;
  action.clear();
  draw();
}

function edit(holder, name, value) {
  if (value == null) delete holder[name];
  else holder[name] = value;
  edited();
}

async function suggest(attribute, search) {
  const mine = ++newestSearch;
  const { items } = search ? await get("attributes", { search }).catch(() => loaded.attributes) : loaded.attributes;
  if (mine !== newestSearch) return;
  groups = (items[attribute] ?? []).map((group) => [attribute, group]);
  draw();
}

function showPreview() {
  action.run("Drawing lists for the held-out users…", async () => {
    const asked = structuredClone({ base: draft.base, policy: draft.policy });
    const found = await loadPreview(asked);
    if (JSON.stringify(asked.policy) === JSON.stringify(draft.policy)) preview = found;
  });
}

function save() {
  if (!byId("policy").querySelector("form").reportValidity()) return;
  action.run("Saving…", async () => {
    if (!draft.changed) return "There is no change to save.";
    const request = { body: draft.policy, query: { reason: draft.reason || null }, headers: { "If-Match": `"${draft.revision}"` } };
    try {
      const { revision, changed_at: _, unreachable, ...policy } = await send("PUT", "policy", request);
      [draft, preview] = [new Draft({ revision, policy }), null];
      refreshPage();
      return `Saved as revision ${revision}. ${unreachable.length ? `${plural(unreachable.length, "target")} cannot be met with today’s items.` : "It applies from the next list."}`;
    } catch (error) {
      if (error.status !== 412) throw error;
      refreshPage();
      throw new Error("Nothing was saved, since somebody else has changed the policy.");
    }
  });
}

function startFrom(policy, reason = "") {
  draft = Object.assign(new Draft(inForce(), policy), { reason });
  edited();
  byId("reason").focus();
}

function goBack({ revision, policy }) {
  startFrom(policy, revision ? `Back to revision ${revision}` : "Back to the default");
  showPreview();
}

function draw() {
  const { attributes, catalogue, versions } = loaded;
  const choices = { items: Object.keys(attributes.items), users: attributes.users, numbers: attributes.numbers, catalogue, versions, groups, suggest };
  render(
    byId("policy"),
    h("h1", "Policy"),
    h("p.lead", draft.revision ? `You are editing revision ${draft.revision}.` : "The default policy is in force.", " A change needs no retraining."),
    form("form.columns.wide-first", showPreview, h("div.stack", editor(draft.policy, edit, choices)), review()),
    h("section", h("h2", "History"), h("div.card", history(loaded, goBack))),
  );
}

function review() {
  return h(
    "div.card.review",
    h("div.spread", h("h2", "Preview and save"), draft.changed && badge("neutral", "Not saved yet")),
    h("div", { role: "alert" }, overtaken() && conflict()),
    h("div", preview ? previewOf(preview) : h("p.quiet", "The preview says what your changes would cost and achieve, and changes nothing.")),
    field("Why", input(draft.reason, (text) => (draft.reason = text), { id: "reason", maxlength: 1000, placeholder: "Kept in the history" })),
    h("div.buttons", h("button", "Preview"), button("Save", save, { class: "primary" }), draft.changed && button("Discard", () => startFrom(inForce().policy))),
    action.status(),
  );
}

function conflict() {
  const carryOver = () => {
    draft.moveOnto(inForce());
    edited();
    byId("reason").focus();
    showPreview();
  };
  return h(
    "div.warning",
    h("strong", "The policy has changed since you began."),
    loaded.newest.filter(({ revision }) => revision > draft.revision).map(account),
    h("div.buttons", button("Add my changes to it", carryOver)),
  );
}

addEventListener("beforeunload", (event) => draft?.changed && event.preventDefault());
