// The arms of an A/B experiment side by side, and the placements.

import { badge, bullets, byId, empty, h, named, render, table } from "../lib/dom.js";
import { capital, chance, count, day, decimal, exactPercent, money, percent, ratio, wholePercent } from "../lib/format.js";
import { field, select } from "../lib/forms.js";
import { auditQuery, choose, linkTo, placementName } from "../lib/view.js";
import { intervalColumn } from "./quality.js";
import { protection } from "./scope.js";
import { withCrawlers } from "./words.js";

/** It is read from its start, since daily looks at a window that slides would mislead. */
export async function loadExperiment(view, optional) {
  const experiments = view.arm ? [] : ((await optional("audit/experiments"))?.experiments ?? []);
  const chosen = experiments.find((each) => String(each.experiment_id) === view.experiment) ?? experiments[0];
  return { experiments, arms: chosen && (await optional("audit/arms", { ...auditQuery(view), window: null, from: null, to: null, experiment: chosen.experiment_id })) };
}

export function showExperiment({ audit, arms, experiments, faults }) {
  const fault = faults["audit/arms"];
  render(byId("arms"), arms ? experimentCards(arms, experiments, audit) : fault && [h("h2", "A/B experiment"), h("div.card", empty(fault))]);
}

export function showPlacements({ audit, placements }) {
  render(byId("placements"), placements && placements.results.length + placements.withheld.length > 1 && placementsCard(placements, audit));
}

const legend = (audit) =>
  h(
    "p.quiet",
    "Quality is 1 when the top of a list draws the clicks, and 0 when nothing in it does.",
    withCrawlers(audit),
    " Inequality is 0 when all items are shown equally, and near 1 when one gets everything.",
  );

const figures = (results) => [
  intervalColumn(results),
  ["Quality", (row) => h("strong", decimal(row.ndcg))],
  ["Clicked", (row) => percent(row.click_through_rate)],
  ["Under-shown items’ clicks", (row) => percent(row.under_shown.click_share)],
  ["Catalogue shown", (row) => percent(row.coverage)],
  ["Inequality", (row) => ratio(row.exposure_gini)],
  ["Inequality if random", (row) => ratio(row.uniform_exposure_gini)],
];

function placementsCard({ results, withheld, reason }, audit) {
  const columns = [
    ["Placement", ({ placement }) => h("a", { href: linkTo({ placement: placementName(placement) }) }, named(placementName(placement)))],
    ...figures(results),
    ["Lists", (row) => count(row.lists)],
    ["Share of exposure", (row) => percent(row.exposure_share)],
  ];
  return [
    h("h2", "Placements"),
    h("p.lead", "They differ in their visitors and their rules, so a gap between two is no experiment.", withheld.length > 0 && h("small", reason)),
    results.length > 0 && h("div.card", table("Placements", columns, results.toSorted((a, b) => b.exposure_share - a.exposure_share)), legend(audit)),
  ];
}

const ARM = ["Arm", ({ arm }) => named(arm || "Main policy")];

function experimentCards(reply, experiments, audit) {
  const { experiment, results, privacy } = reply;
  const running = experiment.status === "running";
  const rows = experiment.arms.flatMap(({ arm }) => results.filter((row) => row.arm === arm));
  const waiting = running ? `Figures follow once its arms have served ${privacy ? "enough " : ""}lists.` : "It has no lists to show.";
  return [
    h("h2", `A/B experiment ${experiment.experiment_id} ${running ? "is running" : "has ended"}`),
    h("div.lead", story(reply), reply.withheld.length > 0 && h("small", reply.reason), privacy && protection(privacy)),
    h(
      "div.stack",
      designCard(reply, experiments),
      rows.length ? [rows.some((row) => row.revenue != null) && revenueCard(rows, running), qualityCard(reply, rows, audit)] : h("div.card", empty(waiting)),
    ),
  ];
}

function story({ experiment: { started_at: start, ended_at: end, follows, changes }, final }) {
  const earlier = h("a", { href: linkTo({ experiment: follows }) }, `experiment ${follows}`);
  return [
    end ? `It ran from ${day(start)} to ${day(end)}. ` : `It counts everything since ${day(start)}, whatever the window. You may look every day. `,
    final && "This is its result as it ended: later orders and refunds do not change it. ",
    follows && ["It started afresh after a change (", named(changes.join("; ")), "), and what came before is in ", earlier, "."],
  ];
}

function designCard({ experiment, results }, experiments) {
  const title = ({ experiment_id: number, status, started_at: start, arms }) => {
    const names = arms.filter(({ arm }) => arm).map(({ arm, share }) => `${arm} ${exactPercent(share)}`);
    return [String(number), `${number}: ${names.join(", ")} (${status === "running" ? "running" : day(start)})`];
  };
  const chooser = select(experiments.map(title), String(experiment.experiment_id), (value) => choose({ experiment: value }));
  const differences = ({ arm, settings }) => (arm ? named(settings.map(capital).join(". ") || "Nothing") : "–");
  const columns = [
    ARM,
    ["What differs from the main policy", differences, "words"],
    ["Share of users", (row) => exactPercent(row.share)],
    ["Users", ({ arm }) => count(results.find((row) => row.arm === arm)?.users)],
  ];
  return h("div.card", h("div.spread", h("h3", "What is compared"), experiments.length > 1 && field("Experiment", chooser)), table("Arms", columns, experiment.arms));
}

function revenueCard(rows, running) {
  const verdicts = {
    higher: ["good", "Earns more"],
    lower: ["bad", "Earns less"],
    equal: ["neutral", "Earns the same"],
    open: ["neutral", running ? "Too early to tell" : "No clear difference"],
  };
  const columns = [
    ["Arm", (row) => [ARM[1](row), " ", row.revenue_test && badge(...verdicts[row.revenue_test.verdict])]],
    ["Per user", (row) => h("strong", money(row.revenue_per_user))],
    ["Difference", (row) => money(row.revenue_test?.difference)],
    ["95% interval", (row) => row.revenue_test?.difference_interval?.map(money).join(" to ") ?? "–"],
    ["Users who bought", (row) => percent(row.conversion)],
    ["Revenue", (row) => money(row.revenue)],
  ];
  return h("div.card", h("h3", "What each arm earns"), table("Revenue", columns, rows), bullets(rows.flatMap((row) => row.revenue_test?.summary ?? [])));
}

function qualityCard({ gap, gap_interval: range, p_value: p, privacy }, rows, audit) {
  const untested = privacy ? "Whether one arm is really ahead is withheld from this key. An admin key gets that verdict." : "The arms have too few users, or too few clicks, to be compared.";
  const ranked = rows.filter((row) => row.ndcg != null).toSorted((a, b) => b.ndcg - a.ndcg);
  const name = ({ arm }) => (arm ? `arm ${arm}` : "the main policy");
  const part = (difference) => wholePercent(Math.min(1, difference / (ranked[0].ndcg || 1)));
  const verdict = () =>
    range[0] > 0
      ? `Lists score ${part(gap)} lower in ${name(ranked.at(-1))} than in ${name(ranked[0])}. ${chance(p)}`
      : `No arm is clearly ahead in quality, though a gap of up to ${part(range[1])} is possible.`;
  return h("div.card", h("h3", "How good and how even each arm’s lists are"), h("p", p == null ? untested : verdict()), table("Lists by arm", [ARM, ...figures(rows)], rows), legend(audit));
}
