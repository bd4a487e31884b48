// Looking at one user or one item.

import { byId, h, render } from "../lib/dom.js";
import { field, form } from "../lib/forms.js";
import { choose, refreshPage } from "../lib/view.js";
import { loadItem, showItem } from "./item.js";
import { loadUser, userOf } from "./user.js";

// A user's id stays out of the title, which browsers keep and sync.
export const title = ({ user, item }) => (user ? "One user" : item ? `Item ${item}` : "Look up");
export const filtered = ({ user, item }) => !user && item !== "";
// Fair lists are drawn afresh each time, and should not change under the reader's eyes.
export const refreshMs = () => Infinity;

/** A mistyped id is said beside its field. */
export async function load(view, read) {
  try {
    if (view.user) return await loadUser(view, read);
    return view.item ? await loadItem(view, read) : await read.get("attributes");
  } catch (error) {
    if (![404, 422].includes(error.status)) throw error;
    return { missing: error.message };
  }
}

export function show(data) {
  const { view, missing, user, item } = data;
  const finder = (name, label) => {
    const find = ({ elements: [{ value }] }) => (value === view[name] ? refreshPage() : choose({ user: "", item: "", [name]: value }));
    return form("form.fields", find, field(label, h("input", { value: view[name], required: true, autocomplete: "off" })), h("button", `Look at this ${name}`));
  };
  render(
    byId("finders"),
    h("h1", "Look up"),
    h("p.lead", "What one user would be shown, or why one item is or is not listed."),
    h("div.card", h("div.columns", finder("user", "User id"), finder("item", "Item id")), h("p.status.bad-text", { role: "status" }, missing)),
  );
  render(byId("user"), user && userOf(user));
  byId("item").hidden = !item;
  if (item) showItem(data);
}
