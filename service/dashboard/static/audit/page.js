// The audit's overview.

import { byId } from "../lib/dom.js";
import { auditQuery } from "../lib/view.js";
import { loadArms, showComparisons } from "./comparisons.js";
import { showExposure } from "./exposure.js";
import { showQuality } from "./quality.js";
import { showSample } from "./sample.js";
import { showSummary } from "./summary.js";
import { showTrends } from "./trends.js";

export const title = () => "Fairness audit";
export const filtered = () => true;
export const csv = (view) => ["audit/fairness", auditQuery(view)];

export async function load(view, { get, optional }) {
  const query = auditQuery(view);
  const audit = await get("audit/fairness", query);
  if (!audit.lists) return { audit, jobs: (await optional("train", { limit: 1 }))?.jobs };
  const [plain, series, arms, placements] = await Promise.all([
    view.policy === "fair" ? optional("audit/fairness", { ...query, policy: "top_k" }) : null,
    optional("audit/series", query),
    audit.arms.length && !view.arm ? loadArms(query, optional) : null,
    audit.placements.length && !view.placement ? optional("audit/placements", query) : null,
  ]);
  return { audit, plain: plain?.lists ? plain : null, series, arms, placements };
}

export function show(data) {
  showSummary(data);
  byId("traffic").hidden = !data.audit.lists;
  if (data.audit.lists) for (const section of [showExposure, showQuality, showComparisons, showTrends, showSample]) section(data);
}
