// The choosers that say which lists a page is about.

import { byId, h, render } from "./dom.js";
import { field, select } from "./forms.js";
import { armName, choose, placementName } from "./view.js";

const WINDOWS = [["15m", "15 minutes"], ["1h", "1 hour"], ["24h", "24 hours"], ["7d", "7 days"], ["30d", "30 days"], ["90d", "90 days"]];
const VISITORS = [["", "All"], ["false", "Known visitors"], ["true", "Newcomers"]];

const daysAgo = (days) => new Date(Date.now() - 86_400_000 * days - 60_000 * new Date().getTimezoneOffset()).toISOString().slice(0, 10);

function periodChoosers({ window, from, to }) {
  const setWindow = (value) => choose({ offset: "", ...(value ? { window: value, from: "", to: "" } : { from: daysAgo(6), to: daysAgo(0) }) });
  // A date is half typed for a while, and so is not valid.
  const date = (label, name, value, limits) =>
    field(label, h("input", { type: "date", name, value, required: true, ...limits, onchange: ({ target }) => target.checkValidity() && choose({ [name]: target.value, offset: "" }) }));
  return [
    field("Window", select([...WINDOWS, ["", "From, to"]], from ? "" : window, setWindow, { name: "window" })),
    from !== "" && [date("From", "from", from, { min: "1970-01-02", max: to }), date("To", "to", to, { min: from, max: "2199-12-31" })],
  ];
}

// An audit of one arm or placement names no other, so the names are remembered.
const [armsSeen, placementsSeen] = [new Set(), new Set()];

/** A seller's key may read neither, and the page then offers what it can. */
export async function loadChoices({ optional }) {
  const [models, policy] = await Promise.all([optional("models"), optional("policy")]);
  return { models: models?.models, policy };
}

/** `served` is the audit that is shown. */
export function showChoosers(view, { models, policy, served } = {}) {
  const chooser = (label, name, choices) => field(label, select(choices, view[name], (value) => choose({ [name]: value, offset: "" }), { name }));
  const versions = (models ?? []).map(({ version, active, arms }) => [version, active || arms.length ? `${version} (serving)` : version]);
  const running = (policy?.arms ?? []).map((arm) => arm.name);
  for (const arm of served?.arms ?? []) armsSeen.add(arm);
  for (const placement of served?.placements ?? []) placementsSeen.add(placement);
  const placements = [...[...placementsSeen].sort(), placementName("")].map((name) => [name, name]);
  const ended = [...armsSeen].filter((arm) => !running.includes(arm));
  const arms = [...running.map((arm) => [arm, arm]), ...ended.map((arm) => [arm, policy ? `${arm} (ended)` : arm])];
  render(
    byId("choosers"),
    periodChoosers(view),
    chooser("Lists", "policy", [["fair", "Fair"], ["top_k", "Plain top-k"]]),
    chooser("Visitors", "newcomer", VISITORS),
    (versions.length > 0 || view.model_version !== "") && chooser("Version", "model_version", [["", "All versions"], ...versions]),
    (arms.length > 0 || view.arm !== "") && chooser("A/B arm", "arm", [["", "All arms"], [armName(""), armName("")], ...arms]),
    (placementsSeen.size > 0 || view.placement !== "") && chooser("Placement", "placement", [["", "All placements"], ...placements]),
  );
}
