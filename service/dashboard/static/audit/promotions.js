// What each promotion's items got while it ran.

import { byId, h, named, render, table } from "../lib/dom.js";
import { capital, count, money, percent } from "../lib/format.js";

const COLUMNS = [
  ["Promotion", ({ name }) => named(name)],
  ["Rule", ({ rule }) => named(capital(rule)), "words"],
  ["Lists", ({ lists }) => count(lists)],
  ["Of their exposure", (row) => percent(row.share_in_its_lists)],
  ["Of all exposure", (row) => percent(row.exposure_share)],
  ["Clicks", ({ clicks }) => count(clicks)],
  ["Revenue", ({ revenue }) => money(revenue)],
];

export function showPromotions({ audit: { promotions } }) {
  byId("promotions").hidden = !promotions.length;
  const note = "All that its items got in the lists where it was in force, also what they would have had without it.";
  render(byId("promotions"), h("h2", "Promotions"), h("div.card", h("p.quiet", note), table("Promotions", COLUMNS, promotions)));
}
