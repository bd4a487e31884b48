// Editing the policy: a draft, its preview, and saving it over nobody's change.

import { may } from "../lib/access.js";
import { get, send } from "../lib/api.js";
import { badge, bullets, byId, h, render } from "../lib/dom.js";
import { Action, button, field, form, input } from "../lib/forms.js";
import { refreshPage } from "../lib/view.js";
import { Draft } from "./draft.js";
import { editor } from "./editor.js";
import { DEFAULT, account, history } from "./history.js";
import { inFormsWords } from "./names.js";
import { idleRules, loadPreview, previewOf } from "./preview.js";

const PAGE = 20;

let loaded, draft, preview;
let groups = [];
let warnings = [];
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
  draft ??= new Draft(inForce());
  const own = draft.recognise(data.newest);
  if (own) action.run("", () => savedAs(own.revision));
  if (!draft.changed && overtaken()) {
    draft.moveOnto(inForce());
    [preview, warnings] = [null, []];
  }
  draw();
}

function edited() {
  [preview, warnings] = [null, []];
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

const refused = (policy) => (error) => {
  throw error.status === 422 ? new Error(inFormsWords(error.message, policy)) : error;
};

function showPreview() {
  action.run("Trying it on past shoppers…", async () => {
    const asked = structuredClone({ base: draft.base, policy: draft.policy });
    const found = await loadPreview(asked).catch(refused(asked.policy));
    if (JSON.stringify(asked.policy) === JSON.stringify(draft.policy)) [preview, warnings] = [found, []];
  });
}

function savedAs(revision) {
  preview = null;
  return `Saved as revision ${revision}. ${draft.changed ? "What you have changed since is not saved yet." : "It applies from the next list."}`;
}

function save() {
  if (!byId("policy").querySelector("form").reportValidity()) return;
  action.run("Saving…", async () => {
    if (!draft.changed) return "There is no change to save.";
    const sent = draft.send();
    const request = { body: sent.policy, query: { reason: sent.reason || null }, headers: { "If-Match": `"${sent.revision}"` } };
    try {
      const { revision, changed_at: _, unreachable: __, warnings: idle, ...policy } = await send("PUT", "policy", request);
      draft.saved(sent, { revision, policy });
      warnings = idle;
    } catch (error) {
      if (error.status < 500 && error.status !== 412) refused(sent.policy)(error);
      // The save, or an earlier try, may have arrived although its reply did not.
      const history = await get("policy/history", { limit: 1, before: sent.revision + 2 }).catch(() => null);
      draft.recognise(history?.revisions ?? []);
      if (error.status === 412) refreshPage();
      if (draft.revision === sent.revision) throw new Error(whyNotSaved(error, history));
    }
    refreshPage();
    return savedAs(sent.revision + 1);
  });
}

function whyNotSaved({ status, message }, history) {
  if (status === 412) return "Nothing was saved, since somebody else has changed the policy.";
  return `${message} ${history ? "Nothing has been saved." : "It is not known whether your change was saved."} Your draft is kept, and it is safe to save again.`;
}

function startFrom(policy, reason = "") {
  if (overtaken()) draft.moveOnto(inForce());
  draft.replace(policy, reason);
  edited();
  byId("reason").focus();
}

function goBack({ revision, policy }) {
  if (draft.changed && !confirm("You have changes that are not saved. Discard them, and go back?")) return;
  startFrom(policy, revision ? `Back to revision ${revision}` : "Back to the default");
  showPreview();
}

function draw() {
  const { attributes, catalogue, versions } = loaded;
  const choices = { items: Object.keys(attributes.items), users: attributes.users, numbers: attributes.numbers, placements: attributes.placements, catalogue, versions, groups, suggest };
  render(
    byId("policy"),
    h("h1", "Policy"),
    h(
      "p.lead",
      draft.revision ? `${may("admin") ? "You are editing" : "This is"} revision ${draft.revision}.` : "The default policy is in force.",
      may("admin") ? " A change needs no retraining." : " This key can try changes in a preview, but cannot save them.",
    ),
    form("form.columns.wide-first", showPreview, h("div.stack", editor(draft.policy, edit, choices)), review()),
    h("section", h("h2", "History"), h("div.card", history(loaded, goBack))),
  );
}

function review() {
  return h(
    "div.card.review",
    h("div.spread", h("h2", may("admin") ? "Preview and save" : "Preview"), draft.changed && badge("neutral", may("admin") ? "Not saved yet" : "Needs an admin key to save")),
    h("div", { role: "alert" }, overtaken() && conflict()),
    h("div", { role: "alert" }, idleRules(warnings)),
    h("div", preview ? previewOf(preview) : h("p.quiet", "The preview says what your changes would cost and achieve, and changes nothing.")),
    field("Why", input(draft.reason, (text) => (draft.reason = text), { id: "reason", maxlength: 1000, placeholder: "Kept in the history" })),
    h("div.buttons", h("button", "Preview"), button("Save", save, { class: "primary", "data-needs": "admin" }), draft.changed && button("Discard", () => startFrom(overtaken() ? inForce().policy : draft.base))),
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
  const clashes = draft.clashesWith(inForce());
  return h(
    "div.warning",
    h("strong", "The policy has changed since you began."),
    loaded.newest.filter(({ revision }) => revision > draft.revision).map(account),
    clashes.length > 0 && [h("p", h("strong", "You both changed these, and your choice would stand:")), bullets(clashes)],
    h("div.buttons", button("Add my changes to it", carryOver)),
  );
}

addEventListener("beforeunload", (event) => draft?.changed && event.preventDefault());
