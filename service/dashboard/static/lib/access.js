// The key in use, and what it allows. An element with `data-needs="SCOPE"` is hidden from a key without that scope,
// and one with `data-lacks="SCOPE"` from a key with it.

import { forgetKey, hasKey, tryKey } from "./api.js";
import { byId, h, render } from "./dom.js";
import { Action } from "./forms.js";
import { linkToPage } from "./view.js";

const REFUSED = {
  401: "The service did not accept that key.",
  403: "That key cannot open the console, which takes an audit key, an admin key or a seller’s key.",
};

// Null until the service has said. page.css does the hiding.
let scopes = null;
const checking = new Action(() => render(byId("key-status"), checking.status()));

function allow(given) {
  scopes = given;
  if (given) document.body.dataset.scopes = given.join(" ");
  else delete document.body.dataset.scopes;
  byId("keys").hidden = !hasKey();
}

export async function learnScopes(signal) {
  if (!scopes) allow(await tryKey(undefined, signal));
}

export const may = (scope) => Boolean(scopes?.includes(scope));

/** Plain text, where the key cannot open that page. */
export function pageLink(page, words, changes = {}, attributes = {}) {
  const { needs = "audit" } = byId("pages").querySelector(`[data-page=${page}]`).dataset;
  return may(needs) ? h("a", { href: linkToPage(page, changes), ...attributes }, words) : h("span", attributes, words);
}

/** A key that only lacks a scope is kept, since other pages may take it. */
export function showKeyForm({ status } = {}) {
  const lapsed = status === 401 && hasKey();
  if (status === 401) {
    forgetKey();
    allow(null);
  }
  const titles = { 401: lapsed ? "Your key is no longer accepted" : "This service needs a key", 403: may("audit") ? "This needs an admin key" : "This needs another key" };
  byId("key-title").textContent = titles[status] ?? "Use another key";
  byId("keep-key").hidden = !hasKey();
  checking.clear();
  checking.redraw();
  byId("key-form").hidden = false;
  byId("key").focus();
}

/** `closed` hears whether the key has changed. */
export function watchKeyForm(closed) {
  const close = (changed) => {
    byId("key-form").reset();
    byId("key-form").hidden = true;
    closed(changed);
  };
  const check = async () => {
    try {
      allow(await tryKey(byId("key").value.trim()));
    } catch (error) {
      byId("key").focus();
      byId("key").select();
      throw new Error(`${REFUSED[error.status] ?? error.message}${hasKey() ? " The one you had is still in use." : ""}`);
    }
    close(true);
  };
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    checking.run("Checking…", check);
  });
  byId("keep-key").addEventListener("click", () => close(false));
  byId("change-key").addEventListener("click", () => showKeyForm());
  byId("forget").addEventListener("click", () => {
    forgetKey();
    location.reload();
  });
  addEventListener("keyneeded", ({ detail }) => showKeyForm(detail));
}
