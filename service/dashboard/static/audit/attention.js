// How often each rank is seen, in the placements that report impressions.

import { drawChart, line, seriesColour } from "../lib/charts.js";
import { badge, byId, h, named, render, table } from "../lib/dom.js";
import { count, percent } from "../lib/format.js";
import { placementName } from "../lib/view.js";

const CURVES_SHOWN = 8;
const PATIENCE = 0.8;

const ranks = (length) => Array.from({ length }, (_, index) => index + 1);

function counted({ measure, set_by_policy: set, reports_stopped: stopped }) {
  const words = `${measure === "seen" ? "Tiles seen" : "Lists served"}${set ? ", by the policy" : ""}`;
  return [words, " ", stopped && !(set && measure === "served") && badge("bad", "Reports have stopped")];
}

export function showAttention({ view, attention }) {
  const rows = (attention?.placements ?? [])
    .filter(({ placement }) => !view.placement || view.placement === placementName(placement))
    .toSorted((a, b) => b.reported_lists - a.reported_lists);
  byId("attention").hidden = !rows.length;
  if (!rows.length) return;
  const columns = [
    ["Placement", ({ placement }) => named(placementName(placement))],
    ["Exposure counts", counted, "text"],
    ["Lists reported", (row) => percent(row.reported_share)],
    ["Learnt from", (row) => count(row.reported_lists)],
  ];
  render(
    byId("attention-placements"),
    h("h3", "Placements that report impressions"),
    h("p.quiet", "As they are now, whatever the window. Where tiles seen count, a list that nobody reports counts for nothing."),
    table("Placements that report impressions", columns, rows),
  );
  const shown = rows.slice(0, CURVES_SHOWN);
  const curves = shown.map(({ placement, attention: seen }, index) =>
    line(placementName(placement), seriesColour(index), ranks(seen.length), seen, seen.map((share, place) => `Rank ${place + 1}: ${percent(share)} seen`)),
  );
  const all = ranks(Math.max(...shown.map((row) => row.attention.length)));
  const assumed = line("Assumed without reports", "--faint", all, all.map((rank) => PATIENCE ** (rank - 1)), [], { dash: "dot" });
  drawChart("attention-curves", [...curves, assumed], {
    x: { title: "Rank", tickformat: "d", dtick: Math.ceil(all.length / 12) },
    y: { title: "Tiles seen", tickformat: ".0%", range: [0, 1.04] },
    note: shown.length < rows.length && `These are the ${shown.length} of ${rows.length} placements with most reports.`,
  });
}
