// One group's own report. It names no other group, so it can be printed for a seller.

import { sellersReport } from "../lib/api.js";
import { byId, h, named, render, table, tile } from "../lib/dom.js";
import { count, groupName, money, percent, plural, ratio } from "../lib/format.js";
import { itemLink } from "../lookup/item.js";
import { scope } from "./scope.js";
import { targetItem } from "./targets.js";
import { pager } from "../lib/forms.js";
import { auditQuery, labelInPath } from "../lib/view.js";

const PAGE = 100;

export const title = ({ attribute, group }) => `Report for ${attribute} ${groupName(attribute, group)}`;
export const filtered = () => true;
export const csv = (view) => [`audit/groups/${labelInPath(view.attribute)}/${labelInPath(view.group)}`, auditQuery(view)];

export async function load(view, { get }) {
  const [path, query] = csv(view);
  return { audit: await get(path, { ...query, offset: view.offset || 0, limit: PAGE }) };
}

export function show({ view, audit }) {
  render(
    byId("report"),
    h("h1", "Report for ", named(view.attribute), " “", named(groupName(view.attribute, audit.figures?.group ?? view.group)), "”"),
    audit.lists && audit.figures ? figures(audit, view) : h("p.lead", audit.reason ?? "No lists were served in this window."),
  );
}

/** The choosers are not printed. */
function covered({ policy, model_versions: versions, policy_revisions: revisions, arms }, view) {
  const some = (noun, names) => `${noun}${names.length > 1 ? "s" : ""} ${names.join(", ")}`;
  const parts = [
    `${policy === "fair" ? "Fair" : "Plain top-k"} lists`,
    some("policy revision", revisions),
    some("version", versions),
    view.arm ? `arm ${view.arm} only` : arms.length > 0 && `the main policy with ${some("arm", arms)}`,
    view.placement && `placement ${view.placement} only`,
  ];
  return `${parts.filter(Boolean).join("; ")}.`;
}

function figures(report, view) {
  const group = report.figures;
  return [
    scope(report, " ", covered(report, view)),
    h(
      "dl.tiles",
      tile("Share of exposure", percent(group.exposure_share), `With ${percent(group.target_share)} of the catalogue`),
      tile("Exposure per merit", ratio(group.exposure_per_merit), `1 would match its ${percent(group.merit_share)} of predicted relevance`),
      tile("Times listed", count(group.impressions), `${percent(group.slot_share)} of all slots`),
      tile("Clicks", count(group.clicks), `${percent(group.click_through_rate)} of the times listed`),
      tile("Items shown", percent(group.coverage), `Of its ${plural(group.items, "item")}`),
      group.revenue > 0 && tile("Revenue", money(group.revenue), "From purchases that lists led to"),
    ),
    h("div.stack", report.targets.length > 0 && targets(report), items(report, view)),
  ];
}

function targets({ targets, policy, from, figures }) {
  const differs = targets.some(({ share }) => share != null && percent(share) !== percent(figures.exposure_share));
  return h(
    "div.card",
    h("h2", "Its targets"),
    differs &&
      h("p.quiet", `The ${percent(figures.exposure_share)} above is of all lists in the window. A target is judged only on the lists that it steered, and no one user counts for much in it.`),
    h("ul.findings", targets.map((target) => targetItem(target, { since: from, steered: policy === "fair" }))),
  );
}

function items({ items, figures, next_offset: next }, view) {
  const columns = [
    ["Item", (row) => (sellersReport ? named(row.item_id) : itemLink(row.item_id))],
    ["Share of exposure", (row) => percent(row.exposure_share)],
    ["Times listed", (row) => count(row.impressions)],
    ["Clicks", (row) => count(row.clicks)],
    ["Clicked", (row) => percent(row.click_through_rate)],
    figures.revenue > 0 && ["Revenue", (row) => money(row.revenue)],
  ].filter(Boolean);
  const total = next == null ? Number(view.offset) + items.length : Math.max(figures.items, next + 1);
  return h("div.card.long", h("h2", "Its items"), table("Items", columns, items), pager(view, items.length, total, PAGE));
}
