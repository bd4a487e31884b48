// Training, and the versions that it has made.

import { send } from "../lib/api.js";
import { badge, byId, empty, h, render } from "../lib/dom.js";
import { capital, duration, moment, wholePercent } from "../lib/format.js";
import { Action, button, checkbox } from "../lib/forms.js";
import { linkToPage, refreshPage } from "../lib/view.js";
import { showCard } from "./card.js";
import { versionTable } from "./versions.js";

const JOBS_SHOWN = 5;
const WHILE_TRAINING_MS = 1500;
const JOB_TONES = { succeeded: "good", failed: "bad" };

let loaded;
let activate = true;
const [training, switching] = [new Action(draw), new Action(draw)];

export const isUnderWay = (job) => ["queued", "running"].includes(job.status);
export const title = () => "Models";
export const refreshMs = ({ jobs }) => (jobs.some(isUnderWay) ? WHILE_TRAINING_MS : null);

export async function load(view, { get }) {
  const [{ jobs }, { models }] = [await get("train", { limit: JOBS_SHOWN }), await get("models")];
  const chosen = models.find(({ version }) => version === view.model_version) ?? models.find(({ active }) => active) ?? models[0];
  return { jobs, models, card: chosen && (await get(`models/${encodeURIComponent(chosen.version)}`)) };
}

export function show(data) {
  loaded = data;
  draw();
  showCard(data);
}

function change(action, meanwhile, done, ...request) {
  action.run(meanwhile, async () => {
    await send(...request).finally(refreshPage);
    return done;
  });
}

function draw() {
  const { jobs, models, card } = loaded;
  const serve = (version) => change(switching, "Loading the version…", `Version ${version} now serves.`, "POST", `models/${encodeURIComponent(version)}/activate`);
  const train = () => change(training, "Queueing…", "", "POST", "train", { body: { activate } });
  render(
    byId("versions"),
    h("h1", "Models"),
    h("p.lead", "Training chooses its own settings, on the data that has been ", h("a", { href: linkToPage("data") }, "imported"), " or sent."),
    h(
      "div.stack",
      h(
        "div.card",
        h("h2", "Training"),
        h("div.buttons", button("Train a new version", train, { class: "primary" }), checkbox("Serve it, unless it is clearly worse", activate, (checked) => (activate = checked))),
        training.status(),
        jobs.length > 0 && h("ul.findings", jobs.map(jobItem)),
      ),
      h("div.card", h("h2", "Versions"), models.length ? versionTable(models, card, serve) : empty("None has been trained yet."), switching.status()),
    ),
  );
}

function jobOutcome(job) {
  if (job.status === "queued") return "Waiting for a trainer.";
  if (job.status === "running") return [h("progress", { value: job.progress, "aria-label": "Progress" }), ` ${wholePercent(job.progress)}, ${job.stage}`];
  if (job.status !== "succeeded") return job.error ?? "It published nothing.";
  return `Published ${job.model_version} in ${duration((new Date(job.finished_at) - new Date(job.started_at)) / 1000)}. ${job.note ?? ""}`;
}

function jobItem(job) {
  const cancel = () => change(training, "Cancelling…", "", "DELETE", `train/${job.job_id}`);
  return h(
    "li",
    h("p.spread", h("strong", moment(job.created_at), job.scheduled && ", on schedule"), badge(JOB_TONES[job.status] ?? "neutral", capital(job.status))),
    h("p.spread", h("span.quiet", jobOutcome(job)), isUnderWay(job) && button("Cancel", cancel)),
  );
}
