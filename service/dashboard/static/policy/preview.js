// What the draft would cost and achieve, beside the policy in force.

import { targetItem } from "../audit/targets.js";
import { send } from "../lib/api.js";
import { bullets, h, shortList, table } from "../lib/dom.js";
import { count, percent, ratio } from "../lib/format.js";

const sameRule = (a, b) => ["attribute", "group", "placement", "min_share", "max_share"].every((name) => a[name] === b[name]);

/** One after the other, since the service takes few previews at a time. */
export async function loadPreview({ base, policy }) {
  const preview = (body, arm) => send("POST", "policy/preview", { body, query: { arm } });
  const main = await preview(policy);
  const [now, arms] = [await preview(base).catch(() => null), []];
  for (const { name } of policy.arms) arms.push([name, await preview(policy, name)]);
  return { main, now, arms };
}

function warnings(lists, { over_budget: over, utility_kept: kept, unfit_rate: unfit }) {
  const words = [
    over && `${lists} would give up ${percent(1 - kept)} of predicted accuracy, which is over the budget.`,
    unfit > 0 && `${lists} would hold an item that hardly suits the shopper ${percent(unfit)} of the time, to meet a target.`,
  ].filter(Boolean);
  return words.length > 0 && h("p.warning", words.join(" "));
}

export function previewOf({ main, now, arms }) {
  if (!main.targets) {
    const unreachable = main.unreachable.map(({ attribute, group }) => `${attribute} ${group} cannot meet its target with today’s items.`);
    return [bullets([...main.changes, ...unreachable]), h("p.quiet", "The expected figures come from single users’ data, so they need an admin key.")];
  }
  const rows = [now && ["In force", now], ["With your changes", main], ...arms.map(([name, found]) => [`Arm ${name}`, found])].filter(Boolean);
  const columns = [
    ["Policy", ([name]) => name],
    ["Under-shown items’ hits", ([, found]) => (found.under_shown_hits == null ? ratio(null) : `${ratio(found.under_shown_hits)}×`)],
    ["NDCG kept", ([, found]) => percent(found.ndcg_kept)],
    ["Hits kept", ([, found]) => percent(found.hits_kept)],
    ["Gini of exposure", ([, found]) => ratio(found.exposure_gini)],
  ];
  const plain = ["Plain top-k", { under_shown_hits: 1, ndcg_kept: 1, hits_kept: 1, exposure_gini: main.top_k_exposure_gini }];
  const ownTargets = ([arm, found]) => found.targets.filter((target) => !main.targets.some((each) => sameRule(each, target))).map((target) => ({ ...target, arm }));
  return [
    bullets(main.changes),
    warnings("Lists", main),
    arms.map(([name, found]) => warnings(`In arm ${name}, lists`, found)),
    table("Expected figures", columns, [...rows, plain]),
    shortList([...main.targets, ...arms.flatMap(ownTargets)].map((target) => targetItem(target, { expected: true }))),
    h("p.quiet", `From lists of 20 for ${count(main.users)} held-out users, once prices have settled. Hits are weighted by attention. Under-shown items are those that share a tenth of plain lists’ exposure.`),
    main.targets.some((target) => target.placement) && h("p.quiet", "The table is of lists with no placement, so it leaves out what a placement’s targets cost."),
  ];
}
