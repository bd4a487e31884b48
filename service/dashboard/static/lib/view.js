// What the reader has chosen. It lives in the address, so a view can be bookmarked or sent.

// These choose the lists, and stay as the reader moves between pages.
export const FILTERS = { window: "24h", from: "", to: "", policy: "fair", model_version: "", arm: "", placement: "", newcomer: "" };
const DEFAULTS = { page: "audit", ...FILTERS, attribute: "", group: "", search: "", status: "", sort: "", offset: "", objective: "", version: "", user: "", guest: "", item: "", experiment: "" };

export function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.entries(DEFAULTS).map(([name, value]) => [name, given.get(name) || value]));
}

export function linkTo(changes) {
  const chosen = Object.entries({ ...currentView(), ...changes }).filter(([name, value]) => value !== DEFAULTS[name]);
  // An empty fragment would scroll to the top.
  return `#${new URLSearchParams(chosen.length ? chosen : { window: DEFAULTS.window })}`;
}

export function linkToPage(page, changes = {}) {
  const view = currentView();
  return linkTo({ ...DEFAULTS, ...Object.fromEntries(Object.keys(FILTERS).map((name) => [name, view[name]])), page, ...changes });
}

export function choose(changes) {
  location.hash = linkTo(changes);
}

/** The API calls no arm and no placement "", which in a chooser means all. */
export const armName = (arm) => arm || "(main)";

export const placementName = (placement) => placement || "(none)";

/** `from` and `to` are the reader's own days, and both count whole. */
export const auditQuery = ({ window, from, to, policy, model_version, arm, placement, newcomer }) => ({
  window: from ? null : window,
  from: from ? new Date(`${from}T00:00`).toJSON() : null,
  to: to ? new Date(`${to}T24:00`).toJSON() : null,
  newcomer: newcomer || null,
  policy,
  model_version: model_version || null,
  arm: arm === armName("") ? "" : arm || null,
  placement: placement === placementName("") ? "" : placement || null,
});

/** A browser resolves "." and ".." in a path however they are escaped. The service ignores a label's outer spaces. */
export const labelInPath = (label) => encodeURIComponent(/^\.\.?$/.test(label) ? `${label} ` : label);

/** Pages ask the shell for these by events, so that they need not import it. The first resolves once the page is drawn. */
export const refreshPage = () => new Promise((done) => dispatchEvent(new CustomEvent("refresh", { detail: done })));
export const askForKey = (refusal) => dispatchEvent(new CustomEvent("keyneeded", { detail: refusal }));
