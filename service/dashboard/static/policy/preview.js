// What the draft would cost and achieve, beside the policy in force.

import { ruleItem } from "../audit/targets.js";
import { UNFIT_WORTH_A_WARNING } from "../audit/words.js";
import { send } from "../lib/api.js";
import { bullets, h, named, table } from "../lib/dom.js";
import { count, percent, ratio } from "../lib/format.js";

const sameRule = (a, b) => ["attribute", "group", "placement", "demand"].every((name) => a[name] === b[name]);

/** One after the other, since the service takes few previews at a time. */
export async function loadPreview({ base, policy }) {
  const preview = (body, arm) => send("POST", "policy/preview", { body, query: { arm } });
  const main = await preview(policy);
  if (!main.rules) return { main };
  const [now, arms] = [await preview(base).catch(() => null), []];
  for (const { name } of policy.arms) arms.push([name, await preview(policy, name)]);
  return { main, now, arms };
}

export const idleRules = (warnings) => warnings.map((words) => h("p.warning", named(words)));

function costs(lists, { over_budget: over, utility_kept: kept, unfit_rate: unfit }) {
  const words = [
    over && `${lists} would give up ${percent(1 - kept)} of predicted accuracy, which is over the budget.`,
    unfit >= UNFIT_WORTH_A_WARNING && `${lists} would hold an item that hardly suits the shopper ${percent(unfit)} of the time, to meet a target.`,
  ].filter(Boolean);
  return words.length > 0 && h("p.warning", words.join(" "));
}

export function previewOf({ main, now, arms }) {
  const changes = [main.changes.length ? bullets(main.changes) : h("p", "Nothing has been changed."), idleRules(main.warnings)];
  if (!main.rules) return [changes, h("p.quiet", "The expected figures come from single users’ data, so they need an admin key.")];
  const rows = [now && ["In force", now], ["With your changes", main], ...arms.map(([name, found]) => [`Arm ${name}`, found])].filter(Boolean);
  const columns = [
    ["Policy", ([name]) => name],
    ["Under-shown items’ hits", ([, found]) => (found.under_shown_hits == null ? ratio(null) : `${ratio(found.under_shown_hits)}×`)],
    ["Quality kept", ([, found]) => percent(found.ndcg_kept)],
    ["Hits kept", ([, found]) => percent(found.hits_kept)],
    ["Inequality", ([, found]) => ratio(found.exposure_gini)],
  ];
  const plain = ["Plain top-k", { under_shown_hits: 1, ndcg_kept: 1, hits_kept: 1, exposure_gini: main.top_k_exposure_gini }];
  const ownRules = ([arm, found]) => found.rules.filter((rule) => !main.rules.some((each) => sameRule(each, rule))).map((rule) => ({ ...rule, arm }));
  const isOld = (rule) => Boolean(!rule.arm && now?.rules.some((each) => sameRule(each, rule)));
  const rules = [...main.rules, ...arms.flatMap(ownRules)].toSorted((a, b) => isOld(a) - isOld(b));
  return [
    changes,
    costs("Lists", main),
    arms.map(([name, found]) => costs(`In arm ${name}, lists`, found)),
    table("Expected figures", columns, [...rows, plain]),
    h("ul.findings", rules.map((rule) => ruleItem(rule, { expected: true }))),
    h(
      "p.quiet",
      `From lists of 20, tried on ${count(main.users)} past visits. A hit is a listed item that the shopper went on to choose, and quality is higher the nearer to the top hits stand. `,
      "Under-shown items are those that share a tenth of plain lists’ exposure. Inequality is 0 if all items are shown equally, and near 1 if one gets everything.",
    ),
    main.rules.some((rule) => rule.placement) && h("p.quiet", "The table is of lists with no placement, so it leaves out what a placement’s targets cost."),
  ];
}
