// A version's model card: the Pareto set with the chosen point, and MGDA's weights over training.

import { bars, dots, drawChart, seriesColour } from "../lib/charts.js";
import { byId, render } from "../lib/dom.js";
import { count, decimal, wholePercent } from "../lib/format.js";
import { field, select } from "../lib/forms.js";
import { choose } from "../lib/view.js";

const SIDES = { consumer: "users", producer: "items" };
const WITHOUT_MULTI_FR = "This version was trained without Multi-FR.";

export function showCard({ view, card }) {
  byId("training").hidden = !card;
  if (!card) return;
  const { backbone, data, metrics } = card;
  byId("card").textContent =
    `Version ${card.version}: ${backbone.name.toUpperCase()} on ${count(data.positives)} interactions. ` +
    `On held-out ones its fair lists score ${decimal(metrics.fair_ndcg)}, its plain top-k ${decimal(metrics.ndcg)}, ` +
    `and a list of bestsellers ${decimal(metrics.popularity_ndcg)}.`;
  drawPareto(card, view.objective);
  drawWeights(card);
}

function objectiveName(card, name) {
  const { kind, attribute } = card.objectives.find((objective) => objective.name === name) ?? {};
  return SIDES[kind] ? `${SIDES[kind]} by ${attribute}` : name;
}

function drawPareto(card, asked) {
  const names = card.objectives.filter(({ kind }) => kind !== "accuracy").map(({ name }) => name);
  const objective = [asked, "producer:popularity", ...names].find((name) => names.includes(name));
  const drawable = objective && card.pareto.length > 1;
  const choices = names.map((name) => [name, objectiveName(card, name)]);
  render(byId("objective"), drawable ? field("Disparity of", select(choices, objective, (name) => choose({ objective: name }))) : null);
  const describe = (point) =>
    `${point.round < 0 ? "Before Multi-FR" : `Round ${point.round + 1}, step ${point.step}`}: NDCG ${decimal(point.ndcg)}`;
  const kind = (name, colour, belongs, marker) => {
    const points = card.pareto.filter(belongs);
    return dots(name, colour, points.map((point) => point.objectives[objective]), points.map((point) => point.ndcg), points.map(describe), marker);
  };
  const kinds = [
    kind("Other candidates", "--faint", (point) => !point.non_dominated && point.round >= 0),
    kind("Pareto set", "--series-1", (point) => point.non_dominated && point.round >= 0 && point.within_budget),
    kind("Pareto set, over the accuracy budget", "--plain", (point) => point.non_dominated && !point.within_budget),
    kind("Before Multi-FR", "--ink", (point) => point.round < 0),
    kind("Chosen", "--series-2", (point) => point.chosen, { symbol: "circle-open", size: 19, line: { width: 3 } }),
  ];
  drawChart("pareto", drawable ? kinds.filter(({ trace }) => trace.x.length) : [], {
    x: { title: "Disparity (left is fairer)", exponentformat: "none" },
    y: { title: "Accuracy (NDCG@20)" },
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
    x: { title: "Checkpoints", tickvals: starts, ticktext: starts.map((index) => `Round ${history[index].round + 1}`) },
    y: { tickformat: ".0%", range: [0, 1] },
    otherwise: WITHOUT_MULTI_FR,
  });
}
