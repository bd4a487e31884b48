// The versions side by side, each with the way to make it serve.

import { badge, h, table } from "../lib/dom.js";
import { decimal, moment, ratio } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { linkTo } from "../lib/view.js";

export function versionTable(models, card, serve) {
  const serving = models.findIndex(({ active }) => active);
  const state = (model) => {
    if (model.active) return badge("good", "Serving");
    const verb = serving >= 0 && models.indexOf(model) > serving ? "Roll back" : "Activate";
    return [button(verb, () => serve(model.version), { "aria-label": `${verb}: ${model.version}` }), model.error && h("small.bad-text", model.error)];
  };
  const columns = [
    ["Version", ({ version, created_at: at }) => [h("a.unbroken", { href: linkTo({ model_version: version }), "aria-current": version === card.version && "true" }, version), h("small.quiet", moment(at))]],
    ["State", state, "words"],
    ["Fair NDCG", ({ metrics }) => h("strong", decimal(metrics.fair_ndcg))],
    ["Top-k NDCG", ({ metrics }) => decimal(metrics.ndcg)],
    ["Best simple rule", ({ metrics }) => decimal(metrics.best_rule_ndcg ?? metrics.popularity_ndcg)],
    ["Fair Gini", ({ metrics }) => h("strong", ratio(metrics.fair_exposure_gini))],
    ["Top-k Gini", ({ metrics }) => ratio(metrics.exposure_gini)],
  ];
  return [
    h("p.quiet", "Each is judged on its own held-out data, so compare a version with the simple rule beside it first. Gini is of exposure; 0 is equal."),
    table("Versions", columns, models),
  ];
}
