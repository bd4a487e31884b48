// Every group of one item attribute, the worst served first.

import { badge, byId, empty, h, named, render, table } from "../lib/dom.js";
import { count, limits, percent, ratio } from "../lib/format.js";
import { field, form, pager, select } from "../lib/forms.js";
import { auditQuery, choose, labelInPath, linkTo } from "../lib/view.js";
import { groupLink } from "./exposure.js";
import { scope } from "./scope.js";
import { STATUSES, targetName } from "./targets.js";

const PAGE = 25;
const SELLER_WORDS = /seller|shop|vendor|provider|merchant|brand/i;

let attributeShown;

export const title = ({ attribute }) => `All groups${attribute && ` by ${attribute}`}`;
export const filtered = () => true;

export const csv = (view) => [
  `audit/groups/${labelInPath(view.attribute || attributeShown)}`,
  { ...auditQuery(view), search: view.search, sort: view.sort || "worst", status: view.status || null },
];

export async function load(view, { get }) {
  const { items } = await get("attributes");
  const attributes = Object.keys(items);
  const likeliest = attributes.filter((name) => SELLER_WORDS.test(name)).sort((a, b) => items[b].length - items[a].length);
  attributeShown = view.attribute || likeliest[0] || attributes[0];
  const [path, query] = csv(view);
  return { attributes, audit: await get(path, { ...query, offset: view.offset || 0, limit: PAGE }) };
}

export function show({ view, attributes, audit }) {
  const { attribute, groups } = audit;
  const narrow = (changes) => choose({ attribute, offset: "", ...changes });
  render(
    byId("sellers"),
    h("h1", "All groups by ", named(attribute)),
    scope({ ...audit, users: null }),
    h(
      "div.card",
      form(
        "form.fields",
        ({ elements }) => narrow({ search: elements.search.value.trim() }),
        field("Attribute", select(attributes.map((name) => [name, name]), attribute, (name) => narrow({ attribute: name, search: "" }))),
        field("Target", select([["", "Any, or none"], ...Object.entries(STATUSES).map(([status, [, words]]) => [status, words])], view.status, (status) => narrow({ status }))),
        field("Name contains", h("input", { type: "search", name: "search", value: view.search, onchange: ({ target }) => narrow({ search: target.value.trim() }) })),
        h("button", "Search"),
      ),
      h("div", groups.length ? table(`Groups by ${attribute}`, columns(view, audit), groups) : empty("No group matches.")),
      pager(view, groups.length, audit.total_groups, PAGE),
      h("p.quiet", "The worst served come first: those that miss a target, then by exposure over what is due. A group is due its floor, in the lists served since that was set, or else its share of the catalogue. Merit is its share of what shoppers are predicted to want."),
    ),
  );
}

function columns(view, { attribute, policy, groups }) {
  const sort = view.sort || "worst";
  const heading = (words, key, first = `-${key}`) => {
    const reversed = sort.startsWith("-") ? key : `-${key}`;
    const chosen = sort.replace("-", "") === key;
    return h("a.sort", { href: linkTo({ attribute, offset: "", sort: chosen ? reversed : first }) }, words, chosen && (sort === key ? " ↑" : " ↓"));
  };
  const target = ({ status, targets: [worst] }) =>
    status && [policy === "fair" && badge(...STATUSES[status]), " ", h("span.quiet.unbroken", limits(worst)), h("span.quiet", targetName(worst).slice(2).map(named))];
  return [
    [heading("Group", "group", "group"), ({ group, items }) => [groupLink(attribute, group), !items && h("small.quiet", "Nothing on sale")]],
    [heading("Of its due", "worst", "worst"), (row) => h("strong", percent(row.exposure_per_due))],
    [heading("Exposure", "exposure_share"), (row) => percent(row.exposure_share)],
    groups.some((row) => row.status) && ["Target", target, "words"],
    [heading("Catalogue", "target_share"), (row) => percent(row.target_share)],
    [heading("Per merit", "exposure_per_merit"), (row) => ratio(row.exposure_per_merit)],
    [heading("Items", "items"), (row) => count(row.items)],
    [heading("Listed", "impressions"), (row) => count(row.impressions)],
    [heading("Clicked", "click_through_rate"), (row) => percent(row.click_through_rate)],
  ].filter(Boolean);
}
