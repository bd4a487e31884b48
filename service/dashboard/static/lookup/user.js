// One user's or guest's recent events, and their fair list beside the plain one.

import { badge, empty, h, named, table } from "../lib/dom.js";
import { capital, count, eventTime, ordinal, plural } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { refreshPage } from "../lib/view.js";
import { groupsOf, itemLink } from "./item.js";

export const loadUser = async ({ user, guest }, { get }) => ({ user: await get("lookup/user", user ? { user_id: user } : { session_id: guest }) });

export const visitorName = ({ user_id: user, session_id: guest }) => [user ? "User “" : "Guest “", named(user ?? guest), "”"];

function impersonal({ personalise, fair }) {
  if (!personalise) return "They have asked for lists without profiling, so they get what any new visitor gets. ";
  return fair?.source === "popular" && "Nothing is known of their taste, so they get what any new visitor gets. ";
}

export function userOf(user) {
  const { groups, interactions, events, fair, plain, titles } = user;
  const happened = ({ event_type: type, positive, returned }) => type || (returned ? "returned" : positive ? "chosen" : "only seen");
  const columns = [
    ["Item", (event) => itemLink(event.item_id, titles)],
    ["What", (event) => named(happened(event)), "unbroken"],
    events.some(({ value }) => value != null) && ["Quantity or rating", (event) => event.value ?? "–"],
    ["When", (event) => eventTime(event.occurred_at), "words"],
  ].filter(Boolean);
  const card = (heading, words, ...content) => h("div.card", h("h3", heading), h("p.quiet", words), content);
  const lists = () => [
    card("Fair list", "What they would get. Badges give an item’s place in the plain list.", listOf(fair, titles), h("div.buttons", button("Draw another", refreshPage))),
    card("Plain list", "The likeliest choices first, with no regard to fairness.", listOf(plain, titles)),
  ];
  return [
    h("h2", visitorName(user)),
    h("p.lead", groupsOf(groups), `${plural(interactions, "event")}. `, impersonal(user), fair?.arm && ["In the A/B arm ", named(fair.arm), ". "], "Lists that you see here do not count in the audit."),
    h(
      "div.stack",
      fair ? h("div.columns", lists()) : h("div.card", empty("No version of the model is serving, so there are no lists yet.")),
      card("Recent events", events.length < interactions && `The newest ${count(events.length)}.`, events.length ? table("Recent events", columns, events) : empty("There are none.")),
    ),
  ];
}

function listOf({ items }, titles) {
  const item = ({ item_id: id, rank, reasons: { text, plain_rank: was } }) =>
    h(
      "li",
      h("p.spread", h("span.entry", h("span.rank", rank), itemLink(id, titles)), was !== rank && badge(was > rank ? "good" : "neutral", `${was > rank ? "Up" : "Down"} from ${ordinal(was)}`)),
      h("p.quiet", named(capital(text))),
    );
  return items.length ? h("ul.findings.ranked", items.map(item)) : empty("No item can be listed for this user.");
}
