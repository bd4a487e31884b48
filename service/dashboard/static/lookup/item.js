// One item: why it is or is not listed, its exposure over time, and the items like it.

import { groupLink } from "../audit/exposure.js";
import { TIME_AXIS, localTime } from "../audit/trends.js";
import { pageLink } from "../lib/access.js";
import { PERCENT_TICKS, bars, drawChart } from "../lib/charts.js";
import { badge, bullets, byId, empty, h, named, render } from "../lib/dom.js";
import { capital, count, duration, percent, plural } from "../lib/format.js";
import { FILTERS, auditQuery } from "../lib/view.js";

// So that a lone bar does not fill the chart.
const FEWEST_STEPS = 12;

export const itemLink = (id, titles = {}) => pageLink("lookup", named(Object.hasOwn(titles, id) ? titles[id] : id), { item: id }, { title: id });

export function groupsOf(groups, draw = (_, group) => named(group)) {
  return Object.entries(groups).map(([attribute, labels]) => [named(capital(attribute)), ": ", [labels].flat().map((label, index) => [index > 0 && ", ", draw(attribute, label)]), ". "]);
}

export async function loadItem(view, { get, optional }) {
  const [item, audit] = await Promise.all([get("lookup/item", { item_id: view.item }), optional("audit/item", { ...auditQuery(view), item_id: view.item })]);
  return { item, audit };
}

export function showItem({ view, item, audit, faults }) {
  const { similar, titles } = item;
  render(byId("item-head"), h("h2", named(item.title || item.item_id)), h("p.lead", "Item “", named(item.item_id), "”. ", groupsOf(item.groups, groupLink)));
  render(byId("item-why"), h("div.spread", h("h3", "Why it is or is not listed"), item.listable ? badge("good", "Can be listed") : badge("bad", "Not listed")), bullets(item.findings));
  render(byId("item-similar"), h("h3", "Similar items"), similar.length ? h("ul.similar", similar.map((id) => h("li", itemLink(id, titles)))) : empty("None is known."));
  const points = audit?.points ?? [];
  const listed = points.reduce((sum, point) => sum + point.impressions, 0);
  byId("item-total").textContent = audit?.lists ? `In ${plural(listed, "list")} of ${count(audit.lists)}. Its share of all exposure, in steps of ${duration(audit.step_seconds)}.` : "";
  const hovers = points.map((point) => `${percent(point.exposure_share)} of exposure, in ${plural(point.impressions, "list")}`);
  const shares = bars("", "--series-1", points.map((point) => localTime(point.start)), points.map((point) => point.exposure_share), hovers);
  shares.trace.width = 800 * audit?.step_seconds;
  const stepsOn = (steps) => localTime(new Date(Date.parse(points.at(-1).start) + 1000 * steps * audit.step_seconds).toISOString());
  const isBrief = listed > 0 && shares.trace.x[0] > stepsOn(1 - FEWEST_STEPS);
  const isNarrowed = Object.keys(FILTERS).some((name) => name !== "window" && view[name] !== FILTERS[name]);
  drawChart("item-exposure", listed ? [shares] : [], {
    x: { ...TIME_AXIS, ...(isBrief && { range: [stepsOn(-FEWEST_STEPS), stepsOn(1)] }) },
    y: { rangemode: "tozero", tickformat: PERCENT_TICKS },
    otherwise: faults["audit/item"] ?? (isNarrowed ? "It was in none of the lists that are chosen at the top of the page. Others may have held it." : "It was in no list in this window."),
  });
}
