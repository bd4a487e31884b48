// Finding one user, guest or item, and looking at it.

import { badge, byId, h, named, render } from "../lib/dom.js";
import { field, form } from "../lib/forms.js";
import { choose, linkTo, refreshPage } from "../lib/view.js";
import { loadItem, showItem } from "./item.js";
import { loadUser, userOf, visitorName } from "./user.js";

const NOBODY = { user: "", guest: "", item: "" };

// A user's id stays out of the title, which browsers keep and sync.
export const title = ({ user, guest, item }) => (user || guest ? "One user" : item ? `Item ${item}` : "Look up");
export const filtered = ({ user, guest, item }) => !user && !guest && item !== "";
// Fair lists are drawn afresh each time, and should not change under the reader's eyes.
export const refreshMs = () => Infinity;

const linkToMatch = ({ user_id: user, session_id: guest, item_id: item }) => linkTo({ user: user ?? "", guest: guest ?? "", item: item ?? "" });

/** What is not found is said beside the field. */
export async function load(view, read) {
  try {
    if (view.user || view.guest) return await loadUser(view, read);
    if (view.item) return await loadItem(view, read);
    const matches = await read.get("lookup", { search: view.search });
    const all = [...matches.visitors, ...matches.items];
    if (view.search && all.length === 1) location.replace(linkToMatch(all[0]));
    return all.length || !view.search ? { matches } : { missing: `No user, guest or item matches “${view.search}”.` };
  } catch (error) {
    if (![404, 422].includes(error.status)) throw error;
    return { missing: error.message };
  }
}

export function show(data) {
  const { view, missing, matches, user, item } = data;
  const find = ({ elements: [{ value: search }] }) => (linkTo({ ...NOBODY, search }) === linkTo({}) ? refreshPage() : choose({ ...NOBODY, search }));
  const box = h("input", { type: "search", value: view.search, maxlength: 1000, autocomplete: "off" });
  render(
    byId("finders"),
    h("h1", "Look up"),
    h("p.lead", "What one user would be shown, or why one item is or is not listed."),
    h(
      "div.card",
      form("form.fields", find, field("A user’s id, a guest’s session id, or an item’s title or id", box), h("button", "Find")),
      h("p.status.bad-text", { role: "status" }, missing),
      matches && matchList(matches, view),
    ),
  );
  render(byId("user"), user && userOf(user));
  byId("item").hidden = !item;
  if (item) showItem(data);
}

function matchList({ visitors, items, more_items: more }, { search }) {
  const visitor = (match) => h("li", h("a", { href: linkToMatch(match) }, visitorName(match)));
  const item = (match) =>
    h("li", h("a", { href: linkToMatch(match) }, named(match.title || match.item_id)), " ", h("span.quiet.id", "Item “", named(match.item_id), "”"), " ", !match.available && badge("neutral", "Off sale"));
  const suggestion = visitors.length ? "Or see the lists of one of your users:" : "Nobody has chosen an item yet.";
  return [
    h("p.quiet.suggestion", !search.trim() && suggestion),
    h("ul.matches", { "aria-label": "Matches" }, visitors.map(visitor), items.map(item)),
    h("p.quiet", more && "More items match. Add a word to narrow them down."),
  ];
}
