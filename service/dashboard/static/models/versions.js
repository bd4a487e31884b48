// The versions side by side, each with the way to make it serve.

import { pageLink } from "../lib/access.js";
import { badge, h, named, table } from "../lib/dom.js";
import { decimal, moment, ratio } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { linkTo } from "../lib/view.js";

const ACCURACY = "Accuracy (NDCG) is 1 if lists begin with just what users went on to choose, and 0 if they hold none of it.";
const INEQUALITY = "Inequality (Gini) is 0 if all items are shown equally, and near 1 if a few get all the attention.";

const armsOf = ({ arms }) => [`arm${arms.length > 1 ? "s" : ""} `, named(arms.join(", "))];
const servesOnlyArms = ({ active, arms }) => !active && arms.length > 0;

export function whatServes(models) {
  const main = models.find(({ active }) => active);
  const others = models.filter(servesOnlyArms).map((model) => [` Version ${model.version} serves the A/B `, armsOf(model), "."]);
  return h(
    "p",
    h("span", { role: "status" }, main ? `Version ${main.version} is serving.` : "No version is serving, so there are no lists until one is activated.", others),
    main && h("span", { "data-needs": "admin" }, " ", pageLink("lookup", "See what your users are shown"), "."),
  );
}

export function versionTable(models, card, serve) {
  const serving = models.findIndex(({ active }) => active);
  const state = (model) => {
    if (model.active) return badge("good", "Serving");
    const verb = serving >= 0 && models.indexOf(model) > serving ? "Roll back" : "Activate";
    return [
      h("div.state", servesOnlyArms(model) && badge("good", ["Serving ", armsOf(model)]), button(verb, () => serve(model.version), { "aria-label": `${verb}: ${model.version}`, "data-needs": "admin" })),
      model.error && h("small.bad-text", model.error),
    ];
  };
  const heading = (figure, of) => [figure, h("small.unbroken", of)];
  const columns = [
    ["Version", ({ version, created_at: at }) => [h("a.unbroken", { href: linkTo({ version }), "aria-current": version === card.version && "true" }, version), h("small.quiet", moment(at))]],
    ["State", state, "words"],
    [heading("Accuracy", "fair lists"), ({ metrics }) => h("strong", decimal(metrics.fair_ndcg))],
    [heading("Accuracy", "plain lists"), ({ metrics }) => decimal(metrics.ndcg)],
    [heading("Accuracy", "best simple rule"), ({ metrics }) => decimal(metrics.best_rule_ndcg ?? metrics.popularity_ndcg)],
    [heading("Inequality", "fair lists"), ({ metrics }) => h("strong", ratio(metrics.fair_exposure_gini))],
    [heading("Inequality", "plain lists"), ({ metrics }) => ratio(metrics.exposure_gini)],
  ];
  return [
    table("Versions", columns, models),
    h("p.quiet", `Fair lists are what users get; plain lists go by the model’s order alone. ${ACCURACY} Each version is tested on its own events, so compare it first with the simple rule beside it. ${INEQUALITY}`),
  ];
}
