// The arms of an A/B split side by side.

import { badge, byId, h, named, render, table } from "../lib/dom.js";
import { chance, count, decimal, percent, ratio } from "../lib/format.js";
import { armName } from "../lib/view.js";
import { intervalColumn } from "./quality.js";

export function showArms({ arms, choices: { policy } }) {
  render(byId("arms"), arms?.results.length > 1 && armsCard(arms, policy));
}

function armsCard({ results, gap, p_value: p }, policy) {
  const hasEnded = ({ arm }) => arm !== "" && policy != null && !policy.arms.some(({ name }) => name === arm);
  const over = results.every((row) => !row.arm || hasEnded(row));
  const columns = [
    ["Arm", (row) => [named(armName(row.arm)), " ", hasEnded(row) && badge("neutral", "Ended")]],
    intervalColumn(results),
    ["Quality", (row) => h("strong", decimal(row.ndcg))],
    ["Users", (row) => count(row.users)],
    ["Clicked", (row) => percent(row.click_through_rate)],
    ["Catalogue shown", (row) => percent(row.coverage)],
    ["Gini of exposure", (row) => ratio(row.exposure_gini)],
  ];
  const verdict = p == null ? "There is too little feedback to compare the arms." : `The best arm leads the worst by ${decimal(gap)}. ${chance(p)}`;
  return [
    h("h2", over ? "The A/B split has ended" : "The A/B split"),
    h("p.lead", over && "All users now get the main policy. ", verdict),
    h("div.card", table("Arms", columns, results)),
  ];
}
