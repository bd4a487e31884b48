// Each group of users' list quality with its interval.

import { badge, byId, empty, fold, h, named, render, table } from "../lib/dom.js";
import { capital, count, decimal, interval, percent, sentence } from "../lib/format.js";
import { groupsWithheld, userGroup } from "./words.js";

const ROWS_SHOWN = 10;

export function showQuality({ audit }) {
  const { attributes, intersections } = audit.consumer;
  const cards = (all) => h("div.columns", Object.entries(all).sort(([, a], [, b]) => (a.p_value ?? 1) - (b.p_value ?? 1)).map((each) => attributeCard(each, groupsWithheld(audit))));
  const pairs = Object.keys(intersections);
  render(
    byId("quality"),
    Object.keys(attributes).length ? cards(attributes) : h("div.card", empty("Users have no groups yet. Import your customers with a column such as their region.")),
    pairs.length > 0 && fold(["Combinations: ", named(pairs.join(", "))], cards(intersections)),
  );
}

/** The column that draws each row's NDCG and interval, on one scale from zero. */
export function intervalColumn(rows) {
  const full = 1.05 * Math.max(...rows.map((row) => row.ndcg_interval?.[1] ?? row.ndcg ?? 0)) || 1;
  const place = (value) => `${(100 * Math.max(0, value)) / full}%`;
  const draw = ({ ndcg, ndcg_interval: range, under_served: behind }) =>
    ndcg != null &&
    h(
      behind ? "div.range.behind" : "div.range",
      { role: "img", "aria-label": interval(range), title: `95% interval: ${interval(range)}` },
      range && h("span.whisker", { style: `left: ${place(range[0])}; width: ${place(range[1] - Math.max(0, range[0]))}` }),
      h("span.dot", { style: `left: ${place(ndcg)}` }),
    );
  return [h("span.unseen", "95% interval"), draw, "drawn"];
}

const groupCell = ({ group }) => named(userGroup(group) === group ? group : capital(userGroup(group)));

function attributeCard([name, found], withheld) {
  const label = (row) => [groupCell(row), row.under_served && h("small.bad-text", "under-served"), row.group === "(unknown)" && h("small.quiet", "Also guests and crawlers. Not compared."), row.reason && h("small.quiet", row.reason)];
  const columns = [
    ["Group", label],
    intervalColumn(found.groups),
    ["Quality", (row) => h("strong", decimal(row.ndcg))],
    ["Users", (row) => count(row.users)],
  ];
  const details = [
    ["Group", groupCell],
    ["95% interval", (row) => interval(row.ndcg_interval)],
    ["If all shopped equally often", (row) => decimal(row.adjusted_ndcg)],
    ["Lists with feedback", (row) => percent(row.feedback_rate)],
    ["Their quality", (row) => decimal(row.ndcg_with_feedback)],
    ["Relevance kept", (row) => percent(row.utility_kept)],
  ];
  const verdict = { gap: ["bad", "Clear gap"], no_clear_gap: ["good", "No clear gap"], unknown: ["neutral", withheld ? "Withheld" : "Cannot tell yet"] };
  const worstFirst = found.groups.toSorted((a, b) => b.compared - a.compared || a.ndcg - b.ndcg);
  return h(
    "div.card",
    h("div.spread", h("h3", "By ", named(name)), badge(...verdict[found.verdict])),
    h("p.quiet", sentence(name, found.summary)),
    worstFirst.length > 0 && table(`Quality by ${name}`, columns, worstFirst.slice(0, ROWS_SHOWN)),
    worstFirst.length > 0 && fold(
      found.total_groups > ROWS_SHOWN ? `All figures, for ${count(found.groups.length)} of ${count(found.total_groups)} groups` : "All figures",
      found.gap != null && h("p.quiet", `The best group’s quality is ${decimal(found.gap)} above the worst’s, and very likely ${interval(found.gap_interval)}.`, found.adjusted_gap != null && ` If all groups shopped equally often, it would be ${decimal(found.adjusted_gap)}.`),
      table(`All figures by ${name}`, details, worstFirst),
    ),
  );
}
