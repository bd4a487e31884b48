// A group's share of exposure, drawn against its floor and ceiling.

import { badge, h, named } from "../lib/dom.js";
import { groupName, limits, moment, percent, plural } from "../lib/format.js";

export const STATUSES = {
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

export const targetName = ({ attribute, group, arm, placement }) => [
  `${attribute}: `,
  groupName(attribute, group),
  placement ? `, in ${placement}` : "",
  arm ? `, in arm ${arm}` : "",
];

/**
 * `plain` is the audit of the plain top-k lists, where there are any, and `since` the start of the window.
 * Lists that are not `steered` get no verdict, and a preview's figures are `expected`.
 */
export function targetItem(target, { plain, since, steered = true, expected = false } = {}) {
  const { share, status, open, narrowed, newcomers, in_force: inForce = true } = target;
  const unsteered = target.placement ? null : shareIn(plain, target.attribute, target.group);
  const full = Math.min(1, 1.4 * Math.max(share ?? 0, target.min_share ?? 0, target.max_share ?? 0, unsteered ?? 0));
  const outside = share < target.min_share || share > (target.max_share ?? 1);
  const labelledBar = (label, share) => [h("span.quiet", label), shareBar(share, targetMarks(target), full), h("span", percent(share))];
  const [tone, verdict] = STATUSES[status];
  const period = !inForce ? `from ${moment(target.from)} to ${moment(target.to)}` : new Date(target.from) > new Date(since) && `since ${moment(target.from)}`;
  return h(
    "li",
    h("p.spread", h("strong", targetName(target).map(named)), steered && badge(tone, status === "met" && !inForce ? "Held" : verdict)),
    unsteered == null ? shareBar(share, targetMarks(target), full) : h("div.compared", labelledBar("Fair", share), labelledBar("Plain top-k", unsteered)),
    h(
      "p",
      share != null && `${expected ? "Would get" : inForce ? "Gets" : "Got"} ${percent(share)} of exposure. `,
      `The target ${inForce ? "is" : "was"} ${limits(target)}.`,
      steered && status === "met" && outside && " That is near enough to count as met.",
      status === "unreachable" && " Too few items could meet it.",
    ),
    period && h("p.quiet", `Judged on the ${plural(target.lists, "list")} served while it was set, ${period}.`),
    narrowed?.lists > 0 && h("p.quiet", `Lists from the whole catalogue gave it ${percent(open.share)}, and narrowed lists that had a choice ${percent(narrowed.share)}.`),
    newcomers?.lists > 0 && h("p.quiet", `Newcomers' lists are judged apart, and gave it ${percent(newcomers.share)}.`),
  );
}
