// The audit's overview.

import { byId } from "../lib/dom.js";
import { auditQuery } from "../lib/view.js";
import { showAttention } from "./attention.js";
import { loadExperiment, showExperiment, showPlacements } from "./comparisons.js";
import { showExposure } from "./exposure.js";
import { showPromotions } from "./promotions.js";
import { showQuality } from "./quality.js";
import { showSample } from "./sample.js";
import { showSummary } from "./summary.js";
import { showTrends } from "./trends.js";

export const title = () => "Fairness audit";
export const filtered = () => true;
export const csv = (view) => ["audit/fairness", auditQuery(view)];

export async function load(view, { get, optional }) {
  const query = auditQuery(view);
  const [audit, experiment] = await Promise.all([get("audit/fairness", query), loadExperiment(view, optional)]);
  if (!audit.lists) return { audit, ...experiment, jobs: (await optional("train", { limit: 1 }))?.jobs };
  const [plain, series, placements, attention, names] = await Promise.all([
    view.policy === "fair" ? optional("audit/fairness", { ...query, policy: "top_k" }) : null,
    optional("audit/series", query),
    (audit.placements.length || audit.privacy) && !view.placement ? optional("audit/placements", query) : null,
    optional("attention"),
    audit.rules.some(({ in_force: inForce, placement, worst }) => inForce && placement && !worst[0].lists) ? optional("attributes") : null,
  ]);
  return { audit, plain: plain?.lists ? plain : null, series, ...experiment, placements, attention, askedFor: names?.placements };
}

export function show(data) {
  showSummary(data);
  showExperiment(data);
  // An experiment is shown whole, also where the window has no lists.
  for (const section of byId("traffic").children) section.hidden = !data.audit.lists && section.id !== "arms";
  if (data.audit.lists) for (const section of [showExposure, showQuality, showPlacements, showPromotions, showAttention, showTrends, showSample]) section(data);
}
