// Training, and the versions that it has made.

import { pageLink } from "../lib/access.js";
import { download, send } from "../lib/api.js";
import { byId, empty, focusOn, h, render } from "../lib/dom.js";
import { Action, button, checkbox } from "../lib/forms.js";
import { refreshPage } from "../lib/view.js";
import { showCard } from "./card.js";
import { isUnderWay, jobList } from "./jobs.js";
import { versionTable, whatServes } from "./versions.js";

export { isUnderWay };

const JOBS_SHOWN = 5;
const WHILE_TRAINING_MS = 1500;

let loaded;
let activate = true;
const [training, switching, saving] = [new Action(draw), new Action(draw), new Action(draw)];

export const title = () => "Models";
export const refreshMs = ({ jobs }) => (jobs.some(isUnderWay) ? WHILE_TRAINING_MS : null);

export async function load(view, { get }) {
  const [{ jobs }, { models }] = [await get("train", { limit: JOBS_SHOWN }), await get("models")];
  const chosen = models.find(({ version }) => version === view.version) ?? models.find(({ active }) => active) ?? models[0];
  return { jobs, models, card: chosen && (await get(`models/${encodeURIComponent(chosen.version)}`)) };
}

const stateOf = ({ jobs, models }) => JSON.stringify([jobs.map((job) => job.job_id + job.status), models.find(({ active }) => active)?.version]);

export function show(data) {
  // A fault is about how things stood.
  if (loaded && stateOf(loaded) !== stateOf(data)) for (const action of [training, switching]) action.clear();
  const opened = data.view.version && data.view.version !== loaded?.view.version;
  loaded = data;
  draw();
  showCard(data);
  if (opened) focusOn(byId("training-title")).scrollIntoView();
}

/** It is busy until the page shows the result. */
function change(action, meanwhile, ...request) {
  action.run(meanwhile, async () => {
    await send(...request).finally(refreshPage);
  });
}

function draw() {
  const { jobs, models, card } = loaded;
  const isTraining = jobs.some(isUnderWay);
  const train = () => isTraining || change(training, "Queueing…", "POST", "train", { body: { activate } });
  const cancel = (job) => change(training, "Cancelling…", "DELETE", `train/${job.job_id}`);
  const serve = (version) => change(switching, "Loading the version…", "POST", `models/${encodeURIComponent(version)}/activate`);
  render(
    byId("versions"),
    h("h1", "Models"),
    h("p.lead", "Training makes a new version of the model, from the data that has been ", pageLink("data", "imported"), " or sent. It chooses its own settings."),
    h(
      "div.stack",
      h(
        "div.card",
        h("h2", "Training"),
        h(
          "div.buttons",
          { "data-needs": "admin" },
          button("Train a new version", train, { class: "primary", "aria-disabled": isTraining && "true" }),
          checkbox("Serve it, unless it is clearly worse", activate, (checked) => (activate = checked)),
        ),
        h("p.quiet", { "data-lacks": "admin" }, "Training, and changing the version that serves, need an admin key."),
        training.status(),
        jobs.length > 0 && jobList(jobs, cancel),
      ),
      h("div.card", h("h2", "Versions"), models.length ? [whatServes(models), switching.status(), versionTable(models, card, serve)] : empty("None has been trained yet.")),
      models.some(({ active }) => active) && disclosure(),
    ),
  );
}

function disclosure() {
  const save = () => saving.run("Fetching the page…", () => download("disclosure", { format: "html" }, "how-we-rank.html"));
  const words = "A page for shoppers and sellers on how lists are ranked now, which you can publish.";
  return h("div.card", h("div.spread", h("div", h("h2", "Disclosure"), h("p.quiet", words)), button("Save the page", save)), saving.status());
}
