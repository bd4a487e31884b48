// The arms of an A/B split side by side, and the placements.

import { badge, bullets, byId, h, named, render, table } from "../lib/dom.js";
import { chance, count, decimal, money, percent, ratio } from "../lib/format.js";
import { armName, linkTo, placementName } from "../lib/view.js";
import { intervalColumn } from "./quality.js";

/** A running split is read from its start, since daily looks at a window that slides would mislead. */
export async function loadArms(query, optional) {
  const running = (await optional("policy"))?.arms.length > 0;
  return optional("audit/arms", running ? { ...query, window: null } : query);
}

export function showComparisons({ arms, placements, choices: { policy } }) {
  render(byId("arms"), arms?.results.length > 1 && armsCard(arms, policy));
  render(byId("placements"), placements?.results.length > 1 && placementsCard(placements));
}

const figures = (results) => [
  intervalColumn(results),
  ["Quality", (row) => h("strong", decimal(row.ndcg))],
  ["Clicked", (row) => percent(row.click_through_rate)],
  ["Catalogue shown", (row) => percent(row.coverage)],
  ["Gini of exposure", (row) => ratio(row.exposure_gini)],
  ["Gini if random", (row) => ratio(row.uniform_exposure_gini)],
];

function placementsCard({ results }) {
  const columns = [
    ["Placement", ({ placement }) => h("a", { href: linkTo({ placement: placementName(placement) }) }, named(placementName(placement)))],
    ...figures(results),
    ["Lists", (row) => count(row.lists)],
    ["Share of exposure", (row) => percent(row.exposure_share)],
  ];
  return [
    h("h2", "Placements"),
    h("p.lead", "They differ in their visitors and their rules, so a gap between two is no experiment."),
    h("div.card", table("Placements", columns, results.toSorted((a, b) => b.exposure_share - a.exposure_share))),
  ];
}

function armsCard({ results, gap, p_value: p, privacy }, policy) {
  const hasEnded = ({ arm }) => arm !== "" && policy != null && !policy.arms.some(({ name }) => name === arm);
  const over = results.every((row) => !row.arm || hasEnded(row));
  const columns = [
    ["Arm", (row) => [named(armName(row.arm)), " ", hasEnded(row) && badge("neutral", "Ended")]],
    ...figures(results),
    ["Users", (row) => count(row.users)],
  ];
  const tested = results.filter((row) => row.revenue_test);
  const verdict = p == null ? "There is too little feedback to compare the arms." : `The best arm leads the worst by ${decimal(gap)}. ${chance(p)}`;
  return [
    h("h2", over ? "The A/B split has ended" : "The A/B split"),
    h("p.lead", over ? "All users now get the main policy. " : "It is read from its start, whatever the window. ", verdict, privacy && h("small", privacy.summary)),
    h(
      "div.stack",
      h("div.card", table("Arms", columns, results)),
      results.some((row) => row.revenue != null) &&
        h("div.card", h("h3", "What each arm earns"), table("Revenue", REVENUE, results), bullets(tested.map((row) => row.revenue_test.summary))),
    ),
  ];
}

const REVENUE = [
  ["Arm", (row) => named(armName(row.arm))],
  ["Per user", (row) => h("strong", money(row.revenue_per_user))],
  ["Difference", (row) => money(row.revenue_test?.difference)],
  ["95% interval", (row) => row.revenue_test?.difference_interval?.map(money).join(" to ") ?? "–"],
  ["Users who bought", (row) => percent(row.conversion)],
  ["Revenue", (row) => money(row.revenue)],
];
