// The shell: loads the chosen page, draws it, and does so again every few seconds.
//
// A page has `load(view, read)`, `show(data)` and `title(view)`. It may have `filtered(view)` if it takes the choosers,
// `csv(view)` for a download, and `refreshMs(data)` for another pace.

import * as audit from "./audit/page.js";
import * as report from "./audit/report.js";
import * as sealed from "./audit/sealed.js";
import * as sellers from "./audit/sellers.js";
import * as data from "./data/page.js";
import { learnScopes, showKeyForm, watchKeyForm } from "./lib/access.js";
import { download, reader, sellersReport } from "./lib/api.js";
import { loadChoices, showChoosers } from "./lib/choosers.js";
import { byId, focusOn, h, render } from "./lib/dom.js";
import { clock } from "./lib/format.js";
import { leavePlace, takePlace } from "./lib/place.js";
import { currentView, linkToPage } from "./lib/view.js";
import * as lookup from "./lookup/page.js";
import * as models from "./models/page.js";
import * as policy from "./policy/page.js";

const PAGES = { audit, report, sellers, lookup, sealed, policy, data, models };
const REFRESH_MS = 10_000;
const LONGEST_REST_MS = 60_000;
const WARN_AFTER_MS = 10_000;
// A slow audit is asked for less often, so that an open page takes a small part of the service's time.
const REST_PER_LOAD = 10;

let shown = null;
let loading = new AbortController();
let timer;
let paused = false;
let moved = false;
let leftKeyForm = false;
let lastLoadMs = 0;

const pageOf = (view) => (view.group ? "report" : Object.hasOwn(PAGES, view.page) ? view.page : "audit");
const isShown = (view) => JSON.stringify(shown?.view) === JSON.stringify(view);
const rootOf = (view) => byId(pageOf(view));

function showFrame(view, choices) {
  const page = PAGES[pageOf(view)];
  document.title = `${page.title(view)} · multifr`;
  for (const link of byId("pages").children) {
    link.href = linkToPage(link.dataset.page);
    link.ariaCurrent = link.dataset.page === view.page ? "page" : null;
  }
  byId("download").hidden = !page.csv;
  byId("choosers").hidden = !page.filtered?.(view);
  showChoosers(view, choices);
}

function showOnly(root) {
  for (const id of ["loading", ...Object.keys(PAGES)]) byId(id).hidden = byId(id) !== root;
}

function show(loaded) {
  const { view, choices } = loaded;
  const changedPage = shown !== null && ["page", "group", "user", "guest", "item"].some((name) => shown.view[name] !== view[name]);
  shown = loaded;
  showFrame(view, choices);
  showOnly(rootOf(view));
  PAGES[pageOf(view)].show(loaded);
  if (moved) takePlace(rootOf(view), changedPage);
  if (leftKeyForm) focusOn(rootOf(view).querySelector("h1"));
  moved = leftKeyForm = false;
}

function showFault(message) {
  Object.assign(byId("fault"), { hidden: !message, textContent: message });
}

/** Figures of another view must not stand under this one's choosers. */
function showFailure(view, error) {
  const keep = isShown(view) && !error.needsKey;
  showFault(error.needsKey ? "" : keep ? `${error.message} These figures are from the last update.` : error.message);
  if (!keep) showOnly(null);
  if (!keep) shown &&= { view: { ...shown.view, stale: true }, choices: shown.choices };
  if (!error.needsKey) return;
  byId("choosers").hidden = true;
  showKeyForm(error);
}

function showWaiting(waiting) {
  byId("main").setAttribute("aria-busy", waiting);
  render(byId("updated"), waiting ? "Loading…" : shown?.at && [h("span", "Updated "), clock(shown.at)]);
}

async function refresh() {
  clearTimeout(timer);
  loading.abort();
  const { signal } = (loading = new AbortController());
  const [view, started, read] = [currentView(), performance.now(), reader(signal)];
  const page = PAGES[pageOf(view)];
  const warning = setTimeout(() => {
    const age = shown?.at ? ` What you see is from ${clock(shown.at)}.` : "";
    if (!signal.aborted) showFault(`The service has not answered for over ${WARN_AFTER_MS / 1000} seconds.${age}`);
  }, WARN_AFTER_MS);
  if (!isShown(view)) {
    showFrame(view, shown?.choices);
    showWaiting(true);
  }
  let rest = REFRESH_MS;
  try {
    await learnScopes(signal);
    const [loaded, choices] = await Promise.all([page.load(view, read), page.filtered?.(view) && loadChoices(read)]);
    if (signal.aborted) return;
    if (!isShown(view)) byId("key-form").hidden = true;
    showFault("");
    show({ ...loaded, view, choices: { ...choices, served: loaded.audit }, faults: read.faults, at: new Date() });
    // The quicker of two loads, so that one stall does not slow the page down.
    const loadMs = performance.now() - started;
    rest = page.refreshMs?.(shown) ?? Math.min(LONGEST_REST_MS, Math.max(rest, REST_PER_LOAD * Math.min(loadMs, lastLoadMs)));
    lastLoadMs = loadMs;
  } catch (error) {
    if (signal.aborted) return;
    if (sellersReport && error.status === 403 && view.group !== sellersReport.group) return location.replace(linkToPage("audit", sellersReport));
    showFailure(view, error);
  } finally {
    clearTimeout(warning);
  }
  showWaiting(false);
  timer = Number.isFinite(rest) && setTimeout(refreshIfWatched, rest);
}

function refreshIfWatched() {
  if (!paused && !document.hidden && (byId("key-form").hidden || shown?.at)) refresh();
}

watchKeyForm((changed) => {
  leftKeyForm = true;
  // The old key could not open this page.
  if (!changed && !shown?.at && pageOf(currentView()) !== "audit") location.hash = linkToPage("audit");
  else refresh();
});
byId("pause").addEventListener("click", ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  refreshIfWatched();
});
byId("download").addEventListener("click", () => {
  const view = currentView();
  const page = PAGES[pageOf(view)];
  const [path, query] = page.csv(view);
  const words = `multifr ${page.title(view)} ${new Date().toISOString().slice(0, 10)}`;
  download(path, { ...query, format: "csv" }, `${words.replace(/[^\p{L}\p{M}\p{N}.]+/gu, "-")}.csv`).catch((error) =>
    error.needsKey ? showKeyForm(error) : showFault(error.message),
  );
});
document.addEventListener("visibilitychange", () => timer && refreshIfWatched());
addEventListener("hashchange", () => {
  leavePlace();
  moved = true;
  refresh();
});
addEventListener("refresh", ({ detail: done }) => refresh().then(done));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => shown?.at && show(shown));
refresh();
