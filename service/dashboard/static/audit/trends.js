// The audit's main figures over time.

import { PERCENT_TICKS, bars, drawChart, line, seriesColour } from "../lib/charts.js";
import { byId } from "../lib/dom.js";
import { count, decimal, duration, percent } from "../lib/format.js";
import { targetName } from "./targets.js";
import { userGroup } from "./words.js";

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
  const draw = (id, allSeries, y, otherwise, note) => {
    const drawable = allSeries.some(({ trace }) => trace.y.some((value) => value != null));
    drawChart(id, drawable ? allSeries : [], {
      x: TIME_AXIS,
      y: { rangemode: "tozero", ...y },
      otherwise: points.length ? otherwise : noPoints,
      note,
    });
  };
  const lists = points.map((point) => point.lists);
  const gini = [
    trend("These lists", "--series-1", (point) => point.exposure_gini, decimal),
    trend("Random lists", "--plain", (point) => point.uniform_exposure_gini, decimal, { dash: "dot" }),
  ];
  byId("step").textContent = points.length ? `In steps of ${duration(series.step_seconds)}, in your local time.` : "";
  const [shares, rules] = [drawn(audit, points, "target_shares", true), drawn(audit, points, "rule_progress", false)];
  byId("trend-rules").hidden = !rules.names.length;
  byId("trend-shares").hidden = rules.names.length > 0 && !shares.names.length;
  draw("trend-shares", shareTrends(shares, points, times, trend), { tickformat: PERCENT_TICKS }, "No target steers these lists.", shares.note);
  draw("trend-rules", ruleTrends(rules, trend), { tickformat: ".0%", range: [0, 1.04] }, "", rules.note);
  draw("trend-quality", qualityTrends(audit, points, trend), {}, audit.privacy ? "No step has been counted with its feedback yet." : "No step has feedback from enough users.");
  draw("trend-gini", gini, { range: [0, 1] }, "No item has been listed.");
  draw("trend-lists", [bars("", "--series-1", times, lists, lists.map((number) => `${count(number)} lists`))], {});
}

const nameOf = (target) => targetName(target).join("");

/** The rules to draw, of those that name their group or of the others. The audit has those in force first. */
function drawn({ rules }, points, field, ofOneGroup) {
  const withPoints = new Set(points.flatMap((point) => point[field].map(nameOf)));
  const all = [...new Set(rules.filter((rule) => (rule.group != null) === ofOneGroup && (rule.in_force || rule.worst[0].lists > 0)).map(nameOf))];
  const names = all.filter((name) => withPoints.has(name)).slice(0, LINES_SHOWN);
  const label = (name) => (rules.some((rule) => rule.in_force && nameOf(rule) === name) ? name : `${name} (removed)`);
  return { names, label, note: names.length < all.length && `${count(names.length)} of ${count(all.length)} targets are drawn. The top of this page has the others.` };
}

function ruleTrends({ names, label }, trend) {
  const read = (name) => (point) => {
    const found = point.rule_progress.findLast((rule) => nameOf(rule) === name);
    return found && found.within_limits / found.groups;
  };
  return names.map((name, index) => trend(label(name), seriesColour(index), read(name), percent));
}

/** Each target is drawn from its own arm's lists, against the limits that it had at the time. */
function shareTrends({ names, label }, points, times, trend) {
  return names.flatMap((name, index) => {
    const read = (figure) => (point) => point.target_shares.findLast((target) => nameOf(target) === name)?.[figure] ?? null;
    const limits = ["min_share", "max_share"].map((limit) => points.map(read(limit))).filter((values) => values.some((value) => value != null));
    return [
      trend(label(name), seriesColour(index), read("share"), percent),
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
    trend(consumer.known_visitors ? "Everybody, with crawlers" : "Everybody", ends.length ? "--plain" : "--series-1", (point) => point.ndcg, decimal),
    ...ends.map((group, index) =>
      trend(`${attribute}: ${userGroup(group)}`, seriesColour(index), (point) => point.group_ndcg[attribute]?.[group], decimal),
    ),
  ];
}
