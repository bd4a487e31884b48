// The first screen: who is under-served, how sure that is, and whether each target holds.

import { badge, byId, h, named, render, shortList, tile } from "../lib/dom.js";
import { chance, count, decimal, percent, plural, ratio, sentence, wholePercent } from "../lib/format.js";
import { scope } from "./scope.js";
import { targetItem } from "./targets.js";
import { linkTo, linkToPage } from "../lib/view.js";
import { isUnderWay } from "../models/page.js";

const SHOWN = 3;
const VERY_SURE = 0.01;

export function showSummary(data) {
  const { audit, plain } = data;
  if (!audit.lists) return render(byId("summary"), nothingYet(data));
  const gaps = clearGaps(audit.consumer);
  render(
    byId("summary"),
    h("h1", audit.policy === "fair" ? targetsSentence(audit) : "Plain top-k lists, which no target steers.", " ", usersSentence(audit.consumer, gaps)),
    scope(audit),
    audit.budgets.filter((each) => each.status === "missed" || each.unfit_rate > 0).map(budgetWarning),
    audit.unusual_traffic.length > 0 && trafficWarning(audit.unusual_traffic),
    h("div.columns", usersCard(audit.consumer, gaps), targetsCard(audit, plain)),
    h("dl.tiles", TILES.map((tile) => figureTile(tile, audit, plain))),
  );
}

function budgetWarning({ status, summary }) {
  const title = status === "missed" ? "Fairness costs more than its budget. " : "Targets bring in items that hardly suit the shopper. ";
  return h("p.warning", h("strong", title), summary, " ", h("a", { href: linkToPage("policy") }, "Change the policy"), ".");
}

function trafficWarning(cases) {
  const items = [...new Set(cases.map((each) => each.item_id))];
  const names = items.slice(0, SHOWN).map((id, place) => [place > 0 && ", ", named(id)]);
  return h("p.warning", h("strong", "Some clicks may be fake. "), "Unusually many visitors who only browsed looked at ", names, items.length > SHOWN && " and others", ". They were not counted towards other people's lists.");
}

function nothingYet({ view, audit, jobs, choices: { models } }) {
  const card = (title, ...words) => h("div.card.welcome", h("h1", title), words);
  if (models?.length === 0) {
    const [job] = jobs ?? [];
    const toModels = (words) => h("a", { href: linkToPage("models") }, words);
    if (job && isUnderWay(job)) return card("The first model is on its way", h("p", "Lists can be served as soon as ", toModels("its job"), " succeeds."));
    return card(
      job?.status === "failed" ? "The first training job failed" : "No model yet",
      job?.status === "failed" && h("p.bad-text", job.error),
      h("p", h("a", { href: linkToPage("data") }, "Import your orders"), ", then ", toModels("train a model"), ". Or do the same in a terminal:"),
      h("pre", "multifr import interactions orders.csv\nmultifr train"),
      h("p.quiet", "To see it with synthetic data first, run ", h("code", "multifr demo"), "."),
    );
  }
  return card(
    "No lists to audit in this window",
    h("p", audit.reason ?? ""),
    h("p", "Ask for a list, and it is counted here within seconds:"),
    h("pre", `multifr recommend USER_ID${view.policy === "fair" ? "" : " --policy top_k"}`),
    h("p", h("a", { href: linkTo({ window: "90d", policy: "fair", model_version: "", arm: "", placement: "" }) }, "Look at all fair lists of the last 90 days")),
  );
}

/** The window may also hold targets that have been changed or removed since. */
function targetsSentence({ targets, target_counts: { met, missed, unreachable, insufficient_data: unjudged } }) {
  const [total, failing] = [met + missed + unreachable + unjudged, missed + unreachable];
  const [does, do_, holds, hold] = targets.every((target) => target.in_force) ? ["does", "do", "holds", "hold"] : ["did", "did", "held", "held"];
  if (!total) return "";
  if (total === 1) return failing ? `The target ${does} not hold.` : met ? `The target ${holds}.` : "The target needs more lists.";
  if (failing) return `${count(failing)} of ${count(total)} targets ${failing === 1 ? does : do_} not hold.`;
  return unjudged ? `${count(unjudged)} of ${count(total)} targets cannot be judged yet.` : `All ${count(total)} targets ${hold}.`;
}

/** An intersection is named only where its attributes show nothing alone. */
function clearGaps({ attributes, intersections }) {
  const withGap = (all) => Object.entries(all).filter(([, found]) => found.verdict === "gap");
  const alone = withGap(attributes);
  const crossed = withGap(intersections).filter(([name]) => !alone.some(([part]) => name.split(" × ").includes(part)));
  return [...alone, ...crossed].sort(([, a], [, b]) => a.p_value - b.p_value);
}

/** There may be none, where the gap is one group's lead. */
const behind = (found) => found.groups.filter((group) => group.under_served).map((group) => group.group);

function usersSentence({ attributes, overall }, gaps) {
  const groups = gaps.flatMap(([, found]) => behind(found));
  if (groups.length === 1) return ["Users in the group “", named(groups[0]), "” are under-served."];
  if (groups.length) return `${count(groups.length)} groups of users are under-served.`;
  if (gaps.length) return "Some users are clearly served better than the rest.";
  const all = Object.values(attributes);
  if (all.some((found) => found.verdict === "no_clear_gap")) return "No group of users is clearly under-served.";
  if (!all.length) return "Users have no groups to compare.";
  return overall.feedback_rate === 0 ? "Groups of users cannot be compared without feedback." : "It is too early to compare groups of users.";
}

/** The gap as a share of the best group's quality. Where groups are paged, only the worst is sure to be here. */
function shortfall({ gap, groups, worst_group: worst }) {
  const lowest = groups.find(({ group }) => group === worst)?.ndcg;
  return lowest + gap > 0 ? wholePercent(gap / (lowest + gap)) : decimal(gap);
}

function gapItem([attribute, found]) {
  const names = behind(found);
  const sureness = badge("bad", found.p_value <= VERY_SURE ? "Very sure" : "Fairly sure");
  if (!names.length) return h("li", h("p.spread", h("strong", named(attribute)), sureness), h("p", sentence(attribute, found.summary)));
  const explained = found.adjusted_gap == null ? 0 : 1 - found.adjusted_gap / found.gap;
  return h(
    "li",
    h(
      "p.spread",
      h("strong", named(attribute), ": ", named(names.slice(0, SHOWN).join(", ")), names.length > SHOWN && " and others"),
      sureness,
    ),
    h(
      "p",
      "Lists for “", named(found.worst_group), "” score ", `${shortfall(found)} below those for “`, named(found.best_group), `”. ${chance(found.p_value)}`,
      explained >= 0.5 && " Activity accounts for most of it.",
    ),
  );
}

function otherItem([attribute, found]) {
  const judged = found.verdict === "no_clear_gap";
  return h(
    "li",
    h("p.spread", h("strong", named(attribute)), judged ? badge("good", "No clear gap") : badge("neutral", "Cannot tell yet")),
    h("p.quiet", judged ? `The worst group scores ${shortfall(found)} below the best. ${chance(found.p_value)}` : sentence(attribute, found.summary)),
  );
}

function usersCard({ attributes }, gaps) {
  const others = Object.entries(attributes).filter(([, found]) => found.verdict !== "gap");
  const items = [...gaps.map(gapItem), ...others.map(otherItem)];
  const howTo = [h("p", "Give users groups, such as a region or an age band, and each is checked here."), h("pre", "multifr import users FILE --user-groups region")];
  return h("div.card", h("h2", "Is anybody under-served?"), items.length ? shortList(items) : howTo);
}

function targetsCard({ targets, target_counts: counts, policy, from }, plain) {
  const total = Object.values(counts).reduce((sum, number) => sum + number);
  const steered = policy === "fair";
  const none = h("p", "None is set. A target gives a group of items a floor or a ceiling on exposure, with no retraining. ", h("a", { href: linkToPage("policy") }, "Add one"), ".");
  return h(
    "div.card",
    h("h2", steered ? "Do the targets hold?" : "What the groups get without steering"),
    targets.length ? shortList(targets.map((target) => targetItem(target, { plain, steered, since: from }))) : steered ? none : h("p", "Targets steer fair lists only."),
    total > targets.length &&
      h("p.quiet", `These are the worst ${count(targets.length)} of `, h("a", { href: linkToPage("sellers", { attribute: targets[0].attribute }) }, plural(total, "target")), "."),
  );
}

const TILES = [
  ["Under-shown: clicks", "Share of items that plain lists seldom show", ({ producer }) => percent(producer.under_shown.click_share)],
  ["Under-shown: sales", "Their share of what lists sold", ({ producer }) => percent(producer.under_shown.revenue_share)],
  ["Inequality", "Gini of exposure; 0 is equal", ({ producer }) => ratio(producer.exposure_gini)],
  ["List quality", "NDCG, from feedback", ({ consumer }) => decimal(consumer.overall.feedback_rate ? consumer.overall.ndcg : null)],
  ["Relevance kept", "Predicted, against the plain list", ({ consumer }) => percent(consumer.overall.utility_kept)],
  ["Catalogue shown", "Items listed at least once", ({ producer }) => percent(producer.coverage)],
];

function figureTile([name, meaning, read], audit, plain) {
  return tile(name, read(audit), meaning, plain && h("dd.beside", "Plain top-k ", h("strong", read(plain))));
}
