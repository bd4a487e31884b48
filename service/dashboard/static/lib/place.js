// The reader's scroll position and focus in each entry of the browser's history.

import { focusOn } from "./dom.js";

const places = new Map();

history.scrollRestoration = "manual";

function currentEntry() {
  if (!history.state) history.replaceState(`${performance.timeOrigin} ${performance.now()}`, "");
  return history.state;
}

let entry = currentEntry();

/** Call it when the address has changed, before the page does. */
export function leavePlace() {
  places.set(entry, { top: scrollY, focused: document.activeElement });
  entry = currentEntry();
}

/** A page that is new to this entry starts at its heading. */
export function takePlace(root, changedPage) {
  const { top = 0, focused = root.querySelector("h1") } = places.get(entry) ?? {};
  if (!changedPage && !places.has(entry)) return;
  if (focused) focusOn(focused);
  scrollTo(0, top);
}
