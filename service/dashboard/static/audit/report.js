// One group's own report. It names no other group, so it can be printed for a seller.

import { sellersReport } from "../lib/api.js";
import { byId, h, named, render, table, tile } from "../lib/dom.js";
import { count, day, groupName, money, percent, plural, ratio } from "../lib/format.js";
import { itemLink } from "../lookup/item.js";
import { isClosed, untilNow } from "./scope.js";
import { FEWEST_LISTS, targetItem } from "./targets.js";
import { button, pager } from "../lib/forms.js";
import { auditQuery, labelInPath } from "../lib/view.js";

// The most that the service gives. All of them are printed, however few the screen shows.
const PAGE = 10_000;
const ROWS_SHOWN = 100;

let unfolded = null;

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
    view.newcomer && (view.newcomer === "true" ? "newcomers only" : "known visitors only"),
  ];
  return `${parts.filter(Boolean).join("; ")}.`;
}

/** What a seller asks first comes first, and in their words. */
function figures(report, view) {
  const group = report.figures;
  return [
    h("p.lead", `What recommendations did for ${plural(report.total_items, "item")}, ${day(report.from)} to ${day(untilNow(report.to))}.`, report.privacy?.incomplete && h("small", report.privacy.incomplete)),
    h(
      "dl.tiles",
      tile("Times listed", count(group.impressions), "How often an item stood in a shopper’s recommendations. Where the shop reports views, only tiles seen count"),
      tile("Clicks", count(group.clicks), `${percent(group.click_through_rate)} of the times listed. A purchase counts as a click`),
      tile("Revenue", money(group.revenue), "From purchases that followed a recommendation, less refunds"),
    ),
    h("div.stack", targets(report, view), items(report, view), background(report, view)),
  ];
}

function background(report, view) {
  const group = report.figures;
  return h(
    "div.card",
    h("h2", "About these figures"),
    h("p", `These items got ${percent(group.exposure_share)} of all exposure, in which higher places count for more. They are ${percent(group.target_share)} of the catalogue.`),
    group.merit_share > 0 &&
      h("p", `By what shoppers are predicted to want, they would get ${percent(group.merit_share)}. They got ${ratio(group.exposure_per_merit)} times that.`),
    h("p", group.items ? `Of the items that were on sale, ${percent(group.coverage)} were listed at least once.` : "None of them was on sale."),
    report.privacy && h("p", report.privacy.summary),
    h("p.quiet", `From ${plural(report.lists, "list")} in the whole shop. `, covered(report, view)),
  );
}

function targets({ targets: all, policy, from, figures }, view) {
  const targets = all.filter((target) => target.in_force || target.lists >= FEWEST_LISTS);
  if (!targets.length) return null;
  const differs = targets.some(({ share, lists }) => lists >= FEWEST_LISTS && percent(share) !== percent(figures.exposure_share));
  return h(
    "div.card",
    h("h2", "Targets"),
    differs &&
      h("p.quiet", `These items got ${percent(figures.exposure_share)} of the exposure in all lists. A target is judged only on the lists that it steered, and no one user counts for much in it.`),
    h("ul.findings", targets.map((target) => targetItem(target, { since: from, closed: isClosed(view), steered: policy === "fair" }))),
  );
}

function items({ items, total_items: total }, view) {
  const name = ({ item_id: id, title }) => {
    const label = sellersReport ? named(id) : itemLink(id);
    return title ? [named(title), h("small.quiet", label)] : label;
  };
  const columns = [
    ["Item", name],
    ["Times listed", (row) => count(row.impressions)],
    ["Clicks", (row) => count(row.clicks)],
    ["Revenue", (row) => money(row.revenue)],
    !sellersReport && ["Clicked", (row) => percent(row.click_through_rate)],
    !sellersReport && ["Share of exposure", (row) => percent(row.exposure_share)],
  ].filter(Boolean);
  const unfold = ({ target }) => {
    unfolded = title(view);
    const card = target.closest(".card");
    card.classList.remove("folded");
    card.querySelector(".scroller").focus({ preventScroll: true });
  };
  return h(
    items.length > ROWS_SHOWN && unfolded !== title(view) ? "div.card.long.folded" : "div.card.long",
    h("h2", "Items"),
    table("Items", columns, items),
    button(`Show all ${count(items.length)} items`, unfold, { class: "unfold" }),
    pager(view, items.length, total, PAGE),
  );
}
