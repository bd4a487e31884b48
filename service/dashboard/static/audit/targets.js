// A group's share of exposure, drawn against its floor and ceiling.

import { badge, h, named } from "../lib/dom.js";
import { count, groupName, limits, moment, percent, plural } from "../lib/format.js";
import { linkToPage } from "../lib/view.js";

// The audit gives no verdict on fewer, and a share of so few would mislead.
export const FEWEST_LISTS = 50;
// A group’s price has settled once it has been due so many lists’ exposure.
const LISTS_DUE = 5;
// What it missed until then stays over the tenth that a verdict allows, up to this much.
const LISTS_DUE_TO_MAKE_UP = 10 * LISTS_DUE;

export const STATUSES = {
  met: ["good", "Holds"],
  missed: ["bad", "Missed"],
  unreachable: ["bad", "Unreachable"],
  insufficient_data: ["neutral", "Too few lists"],
};
const EXPECTED = { ...STATUSES, met: ["good", "Would hold"], missed: ["bad", "Would miss"], insufficient_data: ["neutral", "Too small to tell"], no_lists: ["bad", "No effect yet"] };

const verdict = (status, { expected, over }) => badge(...(expected ? EXPECTED[status] : over && status === "met" ? ["good", "Held"] : STATUSES[status]));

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
  ...(group == null ? ["Every ", attribute] : [`${attribute}: `, groupName(attribute, group)]),
  placement ? `, in ${placement}` : "",
  arm ? `, in arm ${arm}` : "",
];

/** A target as the policy states it. `options` are those of `targetItem`. */
export function ruleItem(rule, options) {
  if (rule.group != null) return targetItem({ ...rule.worst[0], arm: rule.arm }, options);
  const { attribute, counts, status, worst: [worst] } = rule;
  const { expected, since, steered = true, closed } = options;
  const over = closed || rule.in_force === false;
  const total = Object.values(counts).reduce((sum, number) => sum + number);
  const due = !expected && !over && steered && status === "missed" && worst.min_share > worst.share ? worst.lists * worst.min_share : Infinity;
  const parts = [
    ["met", "good", expected ? "would meet it" : "met it"],
    ["missed", "bad", expected ? "would miss it" : "missed it"],
    ["unreachable", "bad", "cannot meet it with the items on sale"],
    ["insufficient_data", "neutral", expected ? "too small to tell from a preview" : "with too few lists to tell"],
    ["no_lists", "neutral", "waiting for lists of that placement"],
  ].filter(([name]) => counts[name]);
  return h(
    "li",
    h("p.spread", h("strong", targetName(rule).map(named)), steered && verdict(status, { expected, over })),
    h("div.track.parted", { "aria-hidden": "true" }, parts.map(([name, tone]) => h(`span.${tone}`, { style: `flex-grow: ${counts[name]}` }))),
    h("p", `The target ${over ? "was" : "is"} ${rule.demand}. Of ${plural(total, "group")}: ${parts.map(([name, , words]) => `${count(counts[name])} ${words}`).join(", ")}.`),
    ["missed", "unreachable"].includes(status) && h("p.quiet", "Furthest from it is ", named(groupName(attribute, worst.group)), `, with ${percent(worst.share)} of exposure for a target of ${limits(worst)}.`),
    due < LISTS_DUE_TO_MAKE_UP &&
      h(
        "p",
        h("strong", "It may still be settling. "),
        `That group needs about ${count(Number((LISTS_DUE / worst.min_share).toPrecision(2)))} lists before its floor takes hold, and smaller ones need more. `,
        "Those first lists count here too. Once they are over, choose a “Window” that leaves them out, to judge the recent lists alone.",
      ),
    expected && counts.insufficient_data > 0 && h("p.warning", "Small groups’ floors take hold only after many more lists than a preview has, so they may cost much more than the table shows."),
    !expected && h("p.quiet", period(worst, since), " ", rule.in_force && h("a", { href: linkToPage("sellers", { attribute }) }, "See each group")),
  );
}

function period({ from, to, lists, placement, in_force: inForce }, since) {
  const when = !inForce ? `from ${moment(from)} to ${moment(to)}` : new Date(from) > new Date(since) && `since ${moment(from)}`;
  if (!lists && placement) return ["No list of the placement “", named(placement), `” has been counted ${when || "in this window"}.`];
  return when && (lists ? `Judged on the ${plural(lists, "list")} served while it was set, ${when}.` : `No list has been counted ${when}.`);
}

/** Kinds of lists that are judged apart, where more than one kind has enough. */
function strata({ open, narrowed, newcomers }) {
  const kinds = [["lists from the whole catalogue", open], ["filtered lists that had a choice", narrowed], ["newcomers’ lists", newcomers]];
  const shown = kinds.filter(([, each]) => each?.lists >= FEWEST_LISTS).map(([words, { share, status }]) => `${percent(share)} in ${words}${status === "insufficient_data" ? " (too few to tell)" : ""}`);
  return shown.length > 1 && h("p.quiet", `Each of these must meet it: ${shown.join(", ")}.`);
}

/**
 * `plain` is the audit of the plain top-k lists, where there are any, and `since` the start of a window that may be `closed`.
 * Lists that are not `steered` get no verdict, and a preview's figures are `expected`.
 */
export function targetItem(target, { plain, since, closed, steered = true, expected = false }) {
  const { status, lists = Infinity } = target;
  const [share, over] = [lists < FEWEST_LISTS || status === "no_lists" ? null : target.share, closed || target.in_force === false];
  const unsteered = target.placement || share == null ? null : shareIn(plain, target.attribute, target.group);
  const full = Math.min(1, 1.4 * Math.max(share ?? 0, target.min_share ?? 0, target.max_share ?? 0, unsteered ?? 0));
  const outside = share < target.min_share || share > (target.max_share ?? 1);
  const labelledBar = (label, share) => [h("span.quiet", label), shareBar(share, targetMarks(target), full), h("span", percent(share))];
  const when = !expected && period(target, since);
  return h(
    "li",
    h("p.spread", h("strong", targetName(target).map(named)), steered && verdict(status, { expected, over })),
    unsteered == null ? shareBar(share, targetMarks(target), full) : h("div.compared", labelledBar("Fair", share), labelledBar("Plain top-k", unsteered)),
    h(
      "p",
      share != null && `${expected ? "Would get" : over ? "Got" : "Gets"} ${percent(share)} of exposure. `,
      `The target ${over ? "was" : "is"} ${limits(target)}.`,
      steered && status === "met" && outside && " That is near enough to count as met.",
      status === "unreachable" && " Too few items could meet it.",
    ),
    when && h("p.quiet", when),
    strata(target),
  );
}
