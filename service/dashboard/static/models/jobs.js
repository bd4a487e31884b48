// The latest training jobs.

import { withoutRoutes } from "../lib/api.js";
import { badge, h } from "../lib/dom.js";
import { capital, duration, moment, spoken, wholePercent } from "../lib/format.js";
import { button } from "../lib/forms.js";

const TONES = { succeeded: "good", failed: "bad" };
const STAGES = {
  split: "Setting events aside to test on",
  backbone: "Learning users’ tastes",
  sequence: "Learning what comes after what",
  blend: "Weighing the evidence",
  judge: "Testing its accuracy",
  multi_fr: "Balancing accuracy and fairness",
  refit: "Learning from all events",
  calibrate: "Measuring what fairness costs",
};

export const isUnderWay = (job) => ["queued", "running"].includes(job.status);

function published({ model_version: version, started_at: start, finished_at: end, note }) {
  const made = `Made version ${version} in ${duration((new Date(end) - new Date(start)) / 1000)}.`;
  return note ? `${made} ${withoutRoutes(note).replace("its NDCG on the same held-out events", "its accuracy in the same test")}` : made;
}

function outcome(job, jobs) {
  if (job.status === "succeeded") return published(job);
  if (job.status === "running") {
    const stage = STAGES[job.stage] ?? capital(spoken(job.stage ?? "training"));
    return [h("progress", { value: job.progress, "aria-label": "Progress" }), ` ${wholePercent(job.progress)} · ${stage}`];
  }
  if (job.status !== "queued") return job.error ? withoutRoutes(job.error) : "It made no version.";
  if (jobs.some(({ status }) => status === "running")) return "Waiting for the job that is running.";
  return ["Waiting for a trainer. If none starts within a minute, ask whoever runs the service to start ", h("code", "multifr worker"), "."];
}

export function jobList(jobs, cancel) {
  const item = (job) =>
    h(
      "li",
      h("p.spread", h("strong", moment(job.created_at), job.scheduled && ", on schedule"), badge(TONES[job.status] ?? "neutral", capital(job.status))),
      h("p.spread", h("span.quiet", outcome(job, jobs)), isUnderWay(job) && button("Cancel", () => cancel(job), { "data-needs": "admin" })),
    );
  return h("ul.findings", jobs.map(item));
}
