// Item groups' shares against the catalogue and the targets, and the Lorenz curve.

import { drawChart, line, swatch } from "../lib/charts.js";
import { byId, h, named, render, table } from "../lib/dom.js";
import { groupName, percent, plural, ratio, wholePercent } from "../lib/format.js";
import { shareBar, shareIn, targetMarks } from "./targets.js";
import { linkTo, linkToPage } from "../lib/view.js";

const ROWS_SHOWN = 10;
const UNLABELLED = "(unknown)";

export const groupLink = (attribute, group) =>
  group === UNLABELLED ? "No label" : h("a", { href: linkTo({ attribute, group, offset: "" }) }, named(groupName(attribute, group)));

export function showExposure({ view, audit, plain }) {
  const { attributes } = audit.producer;
  const names = Object.keys(attributes).filter((name) => name !== "popularity");
  const chosen = [view.attribute, ...audit.rules.filter((rule) => rule.in_force).map((rule) => rule.attribute), ...names].find((name) => names.includes(name));
  const tab = (name) => h("a", { href: linkTo({ attribute: name }), "aria-current": name === chosen && "true" }, named(name));
  render(
    byId("exposure"),
    h("div.spread", h("h3", "Share of exposure"), names.length > 1 && h("nav.tabs", { "aria-label": "Group items by" }, names.map(tab))),
    h("p.quiet", "The top of a list counts most. Merit is a group’s share of predicted relevance. A name opens that group’s own report."),
    [chosen, "popularity"].filter((name) => attributes[name]).map((name) => h("div", groupTables(name, audit, plain))),
    h(
      "ul.legend",
      h("li", swatch("--series-1"), "Exposure"),
      h("li", h("span.key.catalogue"), "Share of the catalogue"),
      [chosen, "popularity"].some((name) => markedTargets(audit, name).length) && h("li", h("span.key.target"), "Target"),
    ),
  );
  drawLorenz(audit, plain);
}

/** Those in force on all lists. A rule for every group is marked only if each group's limits are known here. */
function markedTargets({ rules }, attribute) {
  const whole = ({ counts, worst }) => Object.values(counts).reduce((sum, number) => sum + number) === worst.length;
  return rules.filter((rule) => rule.attribute === attribute && rule.in_force && !rule.arm && !rule.placement && whole(rule)).flatMap((rule) => rule.worst);
}

function groupTables(attribute, audit, plain) {
  const { groups, total_groups: total } = audit.producer.attributes[attribute];
  const rows = attribute === "popularity" ? groups.toReversed() : groups.toSorted((a, b) => b.exposure_share - a.exposure_share);
  const targets = markedTargets(audit, attribute);
  const marks = (row) => [["catalogue", row.target_share], ...targets.filter((target) => target.group === row.group).flatMap(targetMarks)];
  const full = 1.05 * Math.max(...rows.flatMap((row) => [row.exposure_share, ...marks(row).map(([, share]) => share)]));
  const columns = [
    [["By ", named(attribute)], ({ group }) => groupLink(attribute, group)],
    [h("span.unseen", "Drawn"), (row) => shareBar(row.exposure_share, marks(row), full), "drawn"],
    ["Exposure", (row) => h("strong", percent(row.exposure_share))],
    plain && ["Plain", (row) => percent(shareIn(plain, attribute, row.group))],
    ["Catalogue", (row) => percent(row.target_share)],
    ["Merit", (row) => percent(row.merit_share)],
    ["Clicked", (row) => percent(row.click_through_rate)],
  ].filter(Boolean);
  const all = h("a", { href: linkToPage("sellers", { attribute }) }, `all ${plural(total, "group")}`);
  return [
    table(`Exposure by ${attribute}`, columns, rows.slice(0, ROWS_SHOWN)),
    total > ROWS_SHOWN && h("p.quiet", `These are the ${ROWS_SHOWN} most exposed. See `, all, ", the worst served first."),
  ];
}

function drawLorenz(audit, plain) {
  const curve = ({ policy, producer: { lorenz, exposure_gini: gini } }) => {
    const name = `${policy === "fair" ? "Fair" : "Plain top-k"}, inequality ${ratio(gini)}`;
    const hovers = lorenz.items.map((items, index) => `The least shown ${wholePercent(items)} of items: ${percent(lorenz.exposure[index])} of exposure`);
    return line(name, policy === "fair" ? "--series-1" : "--plain", lorenz.items, lorenz.exposure, hovers);
  };
  const curves = [audit, plain].filter((each) => each?.producer.lorenz.items.length).map(curve);
  const equal = line("All equal", "--faint", [0, 1], [0, 1], [], { dash: "dot" });
  drawChart("lorenz", curves.length ? [...curves, equal] : [], {
    x: { title: "Items, least shown first", tickformat: ".0%", range: [0, 1.02] },
    y: { title: "Their share of exposure", tickformat: ".0%", range: [0, 1.02] },
    otherwise: "No item has been listed in this window.",
  });
}
