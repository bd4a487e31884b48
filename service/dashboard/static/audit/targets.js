// A group's share of exposure, drawn against its floor and ceiling.

import { badge, h, named } from "../lib/dom.js";
import { groupName, limits, percent } from "../lib/format.js";

const STATUSES = {
  met: ["good", "Holds"],
  missed: ["bad", "Missed"],
  unreachable: ["bad", "Unreachable"],
  insufficient_data: ["neutral", "Too few lists"],
};

/** `marks` are [kind, share] pairs, and `full` is the share at the bar's right end. The figures stand beside it. */
export function shareBar(share, marks, full) {
  const place = (value) => `${Math.min(100, (100 * value) / (full || 1))}%`;
  return h(
    "div.track",
    { "aria-hidden": "true" },
    h("span.fill", { style: `width: ${place(share ?? 0)}` }),
    marks.filter(([, value]) => value != null).map(([kind, value]) => h(`span.mark.${kind}`, { style: `left: ${place(value)}` })),
  );
}

export const targetMarks = (target) => [["target", target.min_share], ["target", target.max_share]];

export const shareIn = (audit, attribute, group) =>
  audit?.producer.attributes[attribute]?.groups.find((row) => row.group === group)?.exposure_share;

/** `plain` is the audit of the plain top-k lists, where there are any. Lists that are not `steered` get no verdict. */
export function targetItem(target, { plain, steered = true, expected = false } = {}) {
  const unsteered = shareIn(plain, target.attribute, target.group);
  const full = Math.min(1, 1.4 * Math.max(target.share ?? 0, target.min_share ?? 0, target.max_share ?? 0, unsteered ?? 0));
  const outside = target.share < target.min_share || target.share > (target.max_share ?? 1);
  const labelledBar = (label, share) => [h("span.quiet", label), shareBar(share, targetMarks(target), full), h("span", percent(share))];
  return h(
    "li",
    h("p.spread", h("strong", named(target.attribute), ": ", named(groupName(target.attribute, target.group)), target.arm && `, in arm ${target.arm}`), steered && badge(...STATUSES[target.status])),
    unsteered == null
      ? shareBar(target.share, targetMarks(target), full)
      : h("div.compared", labelledBar("Fair", target.share), labelledBar("Plain top-k", unsteered)),
    h(
      "p",
      target.share != null && `${expected ? "Would get" : "Gets"} ${percent(target.share)} of exposure. `,
      `The target is ${limits(target)}.`,
      steered && target.status === "met" && outside && " That is near enough to count as met.",
      target.status === "unreachable" && " Too few items could meet it.",
    ),
  );
}
