// The first screen: who is under-served, how sure that is, and whether each target holds.

import { badge, byId, fold, h, named, render, shortList, tile } from "../lib/dom.js";
import { chance, count, decimal, moment, percent, plural, ratio, sentence, wholePercent } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { isClosed, scope } from "./scope.js";
import { FEWEST_LISTS, ruleItem } from "./targets.js";
import { UNFIT_WORTH_A_WARNING, groupsWithheld, userGroup } from "./words.js";
import { FILTERS, linkTo, linkToPage } from "../lib/view.js";
import { isUnderWay } from "../models/page.js";

const SHOWN = 3;
const VERY_SURE = 0.01;

export function showSummary(data) {
  const { audit, plain, view, experiments, askedFor } = data;
  if (!audit.lists) return render(byId("summary"), nothingYet(data));
  const [gaps, closed] = [clearGaps(audit.consumer), isClosed(view)];
  const idle = audit.rules.filter(({ in_force: inForce, placement }) => !closed && inForce && placement && askedFor && !askedFor.includes(placement));
  render(
    byId("summary"),
    h("h1", audit.policy === "fair" ? targetsSentence(audit, closed, idle.length) : "Plain top-k lists, which no target steers.", " ", usersSentence(audit, gaps)),
    scope(audit, experiments[0]?.status === "running" && experimentNote(experiments[0])),
    [...new Set(idle.map((rule) => rule.placement))].map((placement) => placementWarning(placement, askedFor)),
    audit.budgets.filter((each) => each.status === "missed" || each.unfit_rate >= UNFIT_WORTH_A_WARNING).map(budgetWarning),
    audit.unusual_traffic.length > 0 && trafficWarning(audit.unusual_traffic),
    h("div.columns", targetsCard(audit, plain, closed), usersCard(audit, gaps)),
    h("dl.tiles", TILES.map((tile) => figureTile(tile, audit, plain))),
  );
}

function experimentNote({ started_at: start }) {
  return [" ", button("An A/B experiment", () => byId("arms").scrollIntoView(), { class: "link" }), ` has been running since ${moment(start)}.`];
}

function placementWarning(placement, askedFor) {
  const meant = askedFor.find((name) => name.trim().toLowerCase() === placement.trim().toLowerCase());
  return h(
    "p.warning",
    h("strong", "No list has been asked for with the placement “", named(placement), "”, so its targets have no effect yet. "),
    meant ? ["Did you mean “", named(meant), "”? "] : askedFor.length > 0 && ["Lists have named ", named(askedFor.slice(0, SHOWN).join(", ")), askedFor.length > SHOWN ? " and others. " : ". "],
    h("a", { href: linkToPage("policy"), "data-needs": "admin" }, "Change the policy."),
  );
}

function budgetWarning({ status, summary }) {
  const title = status === "missed" ? "Fairness costs more than its budget. " : "Targets bring in items that hardly suit the shopper. ";
  return h("p.warning", h("strong", title), summary, " ", h("a", { href: linkToPage("policy"), "data-needs": "admin" }, "Change the policy."));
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
      h("p", { "data-needs": "admin" }, h("a", { href: linkToPage("data") }, "Import your orders"), ", then ", toModels("train a model"), ". Or do the same in a terminal:"),
      h("pre", "multifr import interactions orders.csv\nmultifr train"),
      h("p.quiet", "To see it with synthetic data first, run ", h("code", "multifr demo"), "."),
    );
  }
  return card(
    "No lists to audit in this window",
    h("p", audit.reason ?? ""),
    h("p", "Lists are counted here within seconds of your site asking for them. ", h("a", { href: linkToPage("lookup"), "data-needs": "admin" }, "See what a customer would get.")),
    h("p", h("a", { href: linkTo({ ...FILTERS, window: "90d" }) }, "Look at all fair lists of the last 90 days")),
  );
}

/** Of those in force, which for a `closed` window means at its end. */
function targetsSentence({ rules }, closed, idle) {
  const statuses = rules.filter((rule) => rule.in_force).map((rule) => rule.status);
  const [total, met, unjudged] = [statuses, ...["met", "insufficient_data"].map((status) => statuses.filter((each) => each === status))].map(({ length }) => length);
  const failing = total - met - unjudged;
  const [does, do_, holds, hold] = closed ? ["did", "did", "held", "held"] : ["does", "do", "holds", "hold"];
  if (!total) return "";
  if (idle === total) return total === 1 ? "The target has no effect yet." : "The targets have no effect yet.";
  if (total === 1) return failing ? `The target ${does} not hold.` : met ? `The target ${holds}.` : "The target needs more lists.";
  if (failing) return `${count(failing)} of ${count(total)} targets ${failing === 1 ? does : do_} not hold.`;
  if (!unjudged) return `${total === 2 ? "Both" : `All ${count(total)}`} targets ${hold}.`;
  return met ? `${count(met)} of ${count(total)} targets ${met === 1 ? holds : hold}, and none is missed.` : "The targets need more lists.";
}

/** An intersection is named only where its attributes show nothing alone. */
function clearGaps({ attributes, intersections }) {
  const withGap = (all) => Object.entries(all).filter(([, found]) => found.verdict === "gap");
  const alone = withGap(attributes);
  const crossed = withGap(intersections).filter(([name]) => !alone.some(([part]) => name.split(" × ").includes(part)));
  return [...alone, ...crossed].sort(([, a], [, b]) => a.p_value - b.p_value);
}

/** There may be none, where the gap is one group's lead. */
const behind = (found) => found.groups.filter((group) => group.under_served).map((group) => userGroup(group.group));

function usersSentence(audit, gaps) {
  const { attributes, overall } = audit.consumer;
  const groups = gaps.flatMap(([, found]) => behind(found));
  if (groups.length === 1) return ["Users in the group “", named(groups[0]), "” are under-served."];
  if (groups.length) return `${count(groups.length)} groups of users are under-served.`;
  if (gaps.length) return "Some users are clearly served better than the rest.";
  const all = Object.values(attributes);
  if (all.some((found) => found.verdict === "no_clear_gap")) return "No group of users is clearly under-served.";
  if (!all.length) return "Users have no groups to compare.";
  if (groupsWithheld(audit)) return "Figures on groups of users are withheld.";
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
      "Lists for “", named(userGroup(found.worst_group)), "” score ", `${shortfall(found)} below those for “`, named(userGroup(found.best_group)), `”. ${chance(found.p_value)}`,
      explained >= 0.5 && " Most of it goes with how much they shop.",
    ),
  );
}

function otherItem([attribute, found], withheld) {
  const judged = found.verdict === "no_clear_gap";
  return h(
    "li",
    h("p.spread", h("strong", named(attribute)), judged ? badge("good", "No clear gap") : badge("neutral", withheld ? "Withheld" : "Cannot tell yet")),
    h("p.quiet", judged ? `The worst group scores ${shortfall(found)} below the best. ${chance(found.p_value)}` : sentence(attribute, found.summary)),
  );
}

function usersCard(audit, gaps) {
  const others = Object.entries(audit.consumer.attributes).filter(([, found]) => found.verdict !== "gap");
  const items = [...gaps.map(gapItem), ...others.map((each) => otherItem(each, groupsWithheld(audit)))];
  const howTo = h("p", "Give users groups, such as a region or an age band, and each is checked here. ", h("a", { href: linkToPage("data"), "data-needs": "admin" }, "Import your customers."));
  return h("div.card", h("h2", "Is anybody under-served?"), items.length ? shortList(items) : howTo);
}

function targetsCard({ rules, policy, from }, plain, closed) {
  const steered = policy === "fair";
  const items = (some) => some.map((rule) => ruleItem(rule, { plain, steered, since: from, closed }));
  const [inForce, earlier] = [rules.filter((rule) => rule.in_force), rules.filter((rule) => !rule.in_force && rule.worst[0].lists >= FEWEST_LISTS)];
  const add = h("a", { href: linkToPage("policy"), "data-needs": "admin" }, "Add one.");
  const none = h("p", steered ? ["None is set for these lists. A target gives a group of items a floor or a ceiling on exposure, with no retraining. ", add] : "Targets steer fair lists only.");
  return h(
    "div.card",
    h("h2", steered ? "Do the targets hold?" : "What the groups get without steering"),
    h("div", inForce.length ? shortList(items(inForce)) : none),
    earlier.length > 0 && fold(`${plural(earlier.length, "earlier target")}, since changed or removed`, h("ul.findings", items(earlier))),
  );
}

/** Crawlers never click, so they would lower it. */
function quality({ consumer }) {
  const { feedback_rate: answered, ndcg } = consumer.known_visitors ?? consumer.overall;
  return decimal(answered ? ndcg : null);
}

const TILES = [
  ["Under-shown: clicks", "Clicks on items that plain lists seldom show", ({ producer }) => percent(producer.under_shown.click_share)],
  ["Under-shown: sales", "Those items’ share of what lists sold", ({ producer }) => percent(producer.under_shown.revenue_share)],
  ["Inequality", "0 if items are shown equally, 1 if one gets all", ({ producer }) => ratio(producer.exposure_gini)],
  ["List quality", "1 if known visitors always click the top, 0 if never", quality],
  ["Relevance kept", "Predicted, against the plain list", ({ consumer }) => percent(consumer.overall.utility_kept)],
  ["Catalogue shown", "Items listed at least once", ({ producer }) => percent(producer.coverage)],
];

function figureTile([name, meaning, read], audit, plain) {
  return tile(name, read(audit), audit.consumer.known_visitors ? meaning : meaning.replace("known ", ""), plain && h("dd.beside", "Plain top-k ", h("strong", read(plain))));
}
