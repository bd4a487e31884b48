// One user's recent events, and their fair list beside the plain one.

import { badge, empty, h, named, table } from "../lib/dom.js";
import { capital, count, day, plural } from "../lib/format.js";
import { groupsOf, itemLink } from "./item.js";

export const loadUser = async ({ user }, { get }) => ({ user: await get("lookup/user", { user_id: user }) });

export function userOf({ user_id: id, groups, interactions, events, fair, plain, titles }) {
  const happened = ({ event_type: type, positive, returned }) => type || (returned ? "returned" : positive ? "chosen" : "only seen");
  const columns = [
    ["Item", (event) => itemLink(event.item_id, titles)],
    ["What", (event) => named(happened(event)), "words"],
    ["Value", (event) => event.value ?? "–"],
    ["When", (event) => day(event.occurred_at)],
  ];
  const card = (heading, words, ...content) => h("div.card", h("h3", heading), h("p.quiet", words), content);
  return [
    h("h2", "User “", named(id), "”"),
    h("p.lead", groupsOf(groups), `${plural(interactions, "event")}. `, fair?.arm && `In arm ${fair.arm}. `, "Looking logs no exposure."),
    h(
      "div.stack",
      fair
        ? h("div.columns", card("Fair list", "One draw. Look again for another.", listOf(fair, titles)), card("Plain top-k", "The model’s own order.", listOf(plain, titles)))
        : h("div.card", empty("No model is active, so there are no lists yet.")),
      card("Recent events", events.length < interactions && `The newest ${count(events.length)}.`, events.length ? table("Recent events", columns, events) : empty("There are none.")),
    ),
  ];
}

function listOf({ items }, titles) {
  const item = ({ item_id: id, rank, reasons: { text, moved_by_fairness: moved } }) =>
    h(
      "li",
      h("p.spread", h("span", h("span.rank", rank), itemLink(id, titles)), moved !== 0 && badge(moved > 0 ? "good" : "neutral", `${moved > 0 ? "Up" : "Down"} ${count(Math.abs(moved))}`)),
      h("p.quiet", named(capital(text))),
    );
  return items.length ? h("ul.findings.ranked", items.map(item)) : empty("No item can be listed for this user.");
}
