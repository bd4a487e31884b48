// The figures that rest on a sample of whole lists: reach, and measures from the research literature.

import { byId, fold, h, named, render, table } from "../lib/dom.js";
import { decimal, groupName, percent, plural } from "../lib/format.js";
import { userGroup } from "./words.js";

export function showSample({ audit: { sample } }) {
  const parts = [sample.reach.length > 0 && reach(sample.reach), sample.measures && measures(sample.measures)];
  render(
    byId("sample"),
    parts.some(Boolean) && [h("h2", "In more depth"), h("p.lead", `From a sample of ${plural(sample.lists, "list")}.`), h("div.card", parts)],
  );
}

function reach(rows) {
  const columns = [
    ["Items", (row) => [named(row.producer_attribute), ": ", named(groupName(row.producer_attribute, row.producer_group))]],
    ["Users", (row) => [named(row.consumer_attribute), ": ", named(userGroup(row.consumer_group))], "words"],
    ["Lists that hold one", (row) => percent(row.reach)],
    ["Share of exposure", (row) => percent(row.exposure_share)],
  ];
  return fold("Which items reach which users", h("div.tall", table("Reach", columns, rows)));
}

function measures(found) {
  const pairwise = found.pairwise_accuracy.overall;
  const rows = [
    ["Protected-group ratio", found.protected_ratio, "Their slots over the other items’"],
    ["rND", found.rnd, "0 is fair, 1 the worst possible"],
    ["rKL", found.rkl, "0 is fair, 1 the worst possible"],
    ["rRD", found.rrd, "0 is fair, 1 the worst possible"],
    ["Attention gap", found.attention_gap, "0 is attention in proportion to their number"],
    ["Pairwise accuracy, these items", pairwise?.protected, "How often a clicked item stood above an unclicked one"],
    ["Pairwise accuracy, the others", pairwise?.others, "The same, for comparison"],
    ["Expected exposure loss", found.expected_exposure?.loss, "Lower is nearer to what relevance deserves"],
  ];
  const columns = [["Measure", ([name]) => name], ["Value", ([, value]) => decimal(value)], ["Meaning", ([, , meaning]) => meaning, "words"]];
  return fold(["Researchers’ measures of how first pages treat the ", named(found.protected)], table("Measures", columns, rows));
}
