// A version's model card: its accuracy, its signals, the Pareto set with the chosen point, and MGDA's weights.

import { shareBar } from "../audit/targets.js";
import { bars, dots, drawChart, seriesColour } from "../lib/charts.js";
import { byId, h, named, render, table } from "../lib/dom.js";
import { capital, count, decimal, percent, ratio, spoken, wholePercent } from "../lib/format.js";
import { field, select } from "../lib/forms.js";
import { choose } from "../lib/view.js";

const SIDES = { consumer: "users", producer: "items" };
const WITHOUT_MULTI_FR = "This version was trained without balancing groups.";
// A name that is missing here is shown by itself.
const SIGNALS = {
  factors: "What users of similar taste chose",
  neighbours: "What goes with the user’s latest items",
  popularity: "Bestsellers and trends",
  repeats: "What the user has had before",
  sequence: "The order of the user’s events",
  similar_users: "What users with the same items also chose",
  text: "Titles, descriptions and labels",
};
const RULES = {
  "matrix factorisation": "What users of similar taste chose",
  "neighbours of recent events": "What goes with the user’s latest items",
  "own favourites": "What the user chose most",
  "similar users": "What users with the same items also chose",
};
const AMOUNTS = { rating: "Rated", purchase: "In a quantity of", return: "In a quantity of" };

const explained = (name, meanings) => [capital(spoken(name)), h("small.quiet", meanings[name])];

export function showCard({ view, card }) {
  byId("training").hidden = !card;
  if (!card) return;
  const heldOut = card.judged_on === "future" ? "the newest events" : "a random part of the events";
  byId("training-title").textContent = `About version ${card.version}`;
  byId("card").textContent = `It learnt from ${count(card.data.users)} users and ${count(card.data.items)} items. Its lists of 20 were tested on ${heldOut}, which it had not seen.`;
  render(byId("accuracy"), accuracy(card), outcomes(card), card.signals && signals(card), card.event_worth?.length > 0 && eventWorth(card));
  drawPareto(card, view.objective);
  drawWeights(card);
}

function barTable(label, heading, rows, format) {
  const full = Math.max(...rows.map(([, value]) => value ?? 0));
  const drawn = ([, value, ours]) => h(ours ? "div" : "div.plain", shareBar(Math.max(0, value), [], full));
  return table(label, [[label, ([name]) => name], [h("span.unseen", "Drawn"), drawn, "drawn"], [heading, ([, value]) => format(value)]], rows);
}

/** A version of an earlier release was compared with bestsellers only. */
function accuracy({ metrics, rules = [{ name: "most popular", ndcg: metrics.popularity_ndcg }] }) {
  const rows = [["Plain lists", metrics.ndcg, true], ["Fair lists", metrics.fair_ndcg, true], ...rules.map(({ name, ndcg }) => [explained(name, RULES), ndcg])];
  return h("div.card", h("h3", "Beside the simple rules"), h("p.quiet", "What simpler ways to make lists would score in the same test."), barTable("Lists", "Accuracy", rows, decimal));
}

/** Cards of earlier releases have no such figures. */
function outcomes({ metrics, calibration }) {
  if (calibration?.under_shown_hits == null) return null;
  const rows = [
    ["Hits of under-shown items", `${ratio(calibration.under_shown_hits)}×`, "1×"],
    ["Hits of all items", percent(calibration.hits_kept), "100%"],
    ["Inequality", ratio(metrics.fair_exposure_gini), ratio(metrics.exposure_gini)],
  ];
  const words = "A hit is a listed item that the user went on to choose. Under-shown items are the least shown ones, which together get a tenth of the attention in plain lists.";
  const columns = [["Outcome", (row) => row[0]], ["Fair lists", (row) => row[1]], ["Plain lists", (row) => row[2]]];
  return h("div.card", h("h3", "What fair lists change"), h("p.quiet", words), table("Outcomes", columns, rows));
}

function signals({ signals, ranker, metrics }) {
  const rows = signals.map(({ name, used, adds_ndcg: gain }) => [[explained(name, SIGNALS), !used && h("small.quiet", "Not used")], gain, used]);
  const signed = (gain) => `${gain > 0 ? "+" : ""}${decimal(gain)}`;
  const words = "A signal is one kind of evidence. This is the accuracy that would be lost without it, so signals that overlap look small.";
  return h("div.card", h("h3", "What each signal adds"), h("p.quiet", words), barTable("Signal", "Accuracy", rows.sort((a, b) => b[1] - a[1]), signed), ranker && h("p.quiet", ranking(ranker, metrics.candidate_recall)));
}

function ranking({ name, adds_ndcg: gain }, recall) {
  const combined = name === "network" ? `A small neural network combines the signals, and adds ${decimal(gain)} to the accuracy of their weighted sum.` : "The signals are combined in a weighted sum.";
  return recall < 1 ? `${combined} Only the items that they propose are scored, which finds ${percent(recall)} of what scoring every item would list.` : combined;
}

function eventWorth({ event_worth: kinds }) {
  const untyped = kinds.some(({ type }) => type) ? "Other events" : "Any event";
  const amount = ({ type, values }) => values && `${AMOUNTS[type] ?? "With a quantity or rating of"} ${[...new Set(values)].map((value) => value.toLocaleString("en")).join(" to ")}`;
  const name = (kind) => [named(capital(kind.type) || untyped), h("small.quiet", amount(kind))];
  const columns = [["Event", name], ["The same item", (kind) => percent(kind.same_item)], ["Ten similar items", (kind) => percent(kind.similar_items)]];
  const words = "After one such event on an item, the chance that the user’s next choice is that item, or one of the ten most like it.";
  return h("div.card", h("h3", "What an event is worth"), h("p.quiet", words), table("Events", columns, kinds));
}

function objectiveName(card, name) {
  const { kind, attribute } = card.objectives.find((objective) => objective.name === name) ?? {};
  return SIDES[kind] ? `${SIDES[kind]} by ${attribute}` : name;
}

function drawPareto(card, asked) {
  const names = Object.keys(card.pareto[0]?.objectives ?? {}).filter((name) => name !== "accuracy");
  const objective = [asked, "producer:popularity", ...names].find((name) => names.includes(name));
  const drawable = objective && card.pareto.length > 1;
  const choices = names.map((name) => [name, objectiveName(card, name)]);
  render(byId("objective"), drawable ? field("Gaps between", select(choices, objective, (name) => choose({ objective: name }))) : null);
  // Since cards have had rules, the default Multi-FR is judged on served lists, against prices alone.
  const served = card.rules && card.recipe.multi_fr.trains === "groups";
  const start = "Before balancing groups";
  const describe = (point) =>
    `${point.round < 0 ? start : `Round ${point.round + 1}, step ${point.step}`}: accuracy ${decimal(point.ndcg)}`;
  const kind = (name, colour, belongs, marker) => {
    const points = card.pareto.filter(belongs);
    return dots(name, colour, points.map((point) => point.objectives[objective]), points.map((point) => point.ndcg), points.map(describe), marker);
  };
  const kinds = [
    kind("Other settings", "--faint", (point) => !point.non_dominated && point.round >= 0),
    kind("Best trade-offs", "--series-1", (point) => point.non_dominated && point.round >= 0 && point.within_budget),
    kind("Best trade-offs, over the accuracy budget", "--plain", (point) => point.non_dominated && !point.within_budget),
    kind(start, "--ink", (point) => point.round < 0),
    kind("Chosen", "--series-2", (point) => point.chosen, { symbol: "circle-open", size: 19, line: { width: 3 } }),
  ];
  drawChart("pareto", drawable ? kinds.filter(({ trace }) => trace.x.length) : [], {
    x: { title: "Gap between groups (left is fairer)", exponentformat: "none" },
    y: { title: served ? "Accuracy, at equal inequality" : "Accuracy" },
    otherwise: WITHOUT_MULTI_FR,
  });
}

function drawWeights(card) {
  const history = card.alpha_history;
  const places = history.map((_, index) => index);
  const starts = places.filter((index) => history[index].round !== history[index - 1]?.round);
  const stacks = Object.keys(history[0]?.alpha ?? {}).map((name, index) => {
    const label = objectiveName(card, name);
    const hovers = history.map(({ step, alpha }) => `Step ${step}, ${label}: ${wholePercent(alpha[name])}`);
    return bars(label, seriesColour(index), places, history.map(({ alpha }) => alpha[name]), hovers);
  });
  drawChart("alpha", stacks, {
    x: { tickvals: starts, ticktext: starts.map((index) => `Round ${history[index].round + 1}`) },
    y: { tickformat: ".0%", range: [0, 1] },
    otherwise: WITHOUT_MULTI_FR,
  });
}
