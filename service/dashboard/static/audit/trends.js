// The audit's main figures over time.

import { PERCENT_TICKS, bars, drawChart, line, seriesColour } from "../lib/charts.js";
import { byId } from "../lib/dom.js";
import { count, decimal, duration, percent } from "../lib/format.js";
import { targetName } from "./targets.js";

const LINES_SHOWN = 6;

export const TIME_AXIS = { type: "date", nticks: 5, tickangle: 0 };

/** Plotly ignores time zones, so it is given the reader's wall-clock time. */
export function localTime(iso) {
  const moment = new Date(iso);
  return new Date(moment - 60_000 * moment.getTimezoneOffset()).toISOString().slice(0, -1);
}

export function showTrends({ audit, series, faults }) {
  const points = series?.points.length > 1 ? series.points : [];
  const noPoints = series ? "A trend needs lists from more than one moment." : faults["audit/series"];
  const times = points.map((point) => localTime(point.start));
  const trend = (name, colour, read, format, style) => {
    const values = points.map((point) => read(point) ?? null);
    return line(name, colour, times, values, values.map((value) => `${name}: ${format(value)}`), style);
  };
  const draw = (id, allSeries, y, otherwise) => {
    const drawable = allSeries.some(({ trace }) => trace.y.some((value) => value != null));
    drawChart(id, drawable ? allSeries : [], {
      x: TIME_AXIS,
      y: { rangemode: "tozero", ...y },
      otherwise: points.length ? otherwise : noPoints,
    });
  };
  const lists = points.map((point) => point.lists);
  const gini = [
    trend("These lists", "--series-1", (point) => point.exposure_gini, decimal),
    trend("Random lists", "--plain", (point) => point.uniform_exposure_gini, decimal, { dash: "dot" }),
  ];
  byId("step").textContent = points.length ? `In steps of ${duration(series.step_seconds)}, in your local time.` : "";
  draw("trend-shares", shareTrends(points, times, trend), { tickformat: PERCENT_TICKS }, "No target steers these lists.");
  draw("trend-quality", qualityTrends(audit, points, trend), {}, "No step has feedback from enough users.");
  draw("trend-gini", gini, { range: [0, 1] }, "No item has been listed.");
  draw("trend-lists", [bars("", "--series-1", times, lists, lists.map((number) => `${count(number)} lists`))], {});
}

/** Each target is drawn from its own arm's lists, against the limits that it had at the time. */
function shareTrends(points, times, trend) {
  const nameOf = (target) => targetName(target).join("");
  const names = new Set(points.toReversed().flatMap((point) => point.target_shares.map(nameOf)));
  return [...names].slice(0, LINES_SHOWN).flatMap((name, index) => {
    const read = (figure) => (point) => point.target_shares.findLast((target) => nameOf(target) === name)?.[figure] ?? null;
    const limits = ["min_share", "max_share"].map((limit) => points.map(read(limit))).filter((values) => values.some((value) => value != null));
    return [
      trend(name, seriesColour(index), read("share"), percent),
      ...limits.map((values) => line("", seriesColour(index), times, values, [], { dash: "dash", shape: "hv" })),
    ];
  });
}

/** Everybody, and the groups at both ends of the surest gap. */
function qualityTrends({ consumer }, points, trend) {
  if (!consumer.overall.feedback_rate) return [];
  const gaps = Object.entries(consumer.attributes).filter(([, found]) => found.verdict === "gap");
  const [attribute, found] = gaps.sort(([, a], [, b]) => a.p_value - b.p_value)[0] ?? [];
  const ends = points.some((point) => point.group_ndcg[attribute]) ? [found.best_group, found.worst_group] : [];
  return [
    trend("Everybody", ends.length ? "--plain" : "--series-1", (point) => point.ndcg, decimal),
    ...ends.map((group, index) =>
      trend(`${attribute}: ${group}`, seriesColour(index), (point) => point.group_ndcg[attribute]?.[group], decimal),
    ),
  ];
}
