// Form controls, and the state of something that the reader has asked the service to do.

import { h } from "./dom.js";
import { count } from "./format.js";
import { askForKey, linkTo } from "./view.js";

export const field = (label, control) => h("label", h("span", label), control);

/** `set` hears of every keystroke. */
export const input = (value, set, attributes = {}) =>
  h("input", { value: value ?? "", oninput: ({ target }) => set(target.value), autocomplete: "off", ...attributes });

/** A list of texts, one on each line. An empty list is null. */
export function lines(texts, set, attributes) {
  const oninput = ({ target }) => {
    const typed = target.value.split("\n").filter((line) => line.trim());
    set(typed.length ? typed : null);
  };
  return h("textarea", { oninput, rows: Math.min(5, (texts?.length ?? 0) + 1), ...attributes }, texts?.join("\n"));
}

/** `choices` are [value, label] pairs. A value that is not among them is added. */
export function select(choices, value, set, attributes = {}) {
  const all = choices.some(([choice]) => choice === value) ? choices : [...choices, [value, value]];
  const options = all.map(([choice, label]) => h("option", { value: choice, selected: choice === value }, label));
  return h("select", { onchange: ({ target }) => set(target.value), ...attributes }, options);
}

export const checkbox = (label, checked, set) =>
  h("label.check", h("input", { type: "checkbox", checked, onchange: ({ target }) => set(target.checked) }), label);

export const button = (label, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, label);

export function form(selector, submit, ...content) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(event.target);
  };
  return h(selector, { onsubmit }, content);
}

// The service may answer between the two clicks of a double click. The second would then repeat the work, or land on
// another button.
let clickStartedWork = false;
const dropSecondClick = (event) => {
  clickStartedWork &&= event.detail > 1;
  if (!clickStartedWork) return;
  event.preventDefault();
  event.stopPropagation();
};
addEventListener("click", dropSecondClick, { capture: true });

/** One piece of work at a time. Its buttons stay enabled meanwhile, since a disabled one would lose the focus. */
export class Action {
  busy = false;
  #words = "";
  #failed = false;

  constructor(redraw) {
    this.redraw = redraw;
  }

  /** `work` may return what to say once it is done. */
  async run(meanwhile, work) {
    if (this.busy) return;
    clickStartedWork = true;
    this.#become(true, meanwhile);
    try {
      this.#become(false, await work());
    } catch (error) {
      this.#become(false, error.needsKey ? "Your key does not allow this." : error.message, true);
      if (error.needsKey) askForKey(error);
    }
  }

  #become(busy, words, failed = false) {
    [this.busy, this.#words, this.#failed] = [busy, words, failed];
    this.redraw();
  }

  clear() {
    if (!this.busy) [this.#words, this.#failed] = ["", false];
  }

  status() {
    return h(this.#failed ? "p.status.bad-text" : "p.status", { role: "status" }, this.busy && h("progress", { "aria-hidden": "true" }), this.#words);
  }
}

/** Both links keep their places at either end, so that the focus stays on the one that was pressed. */
export function pager(view, shown, total, size) {
  const offset = Number(view.offset) || 0;
  const link = (words, to, exists) => h("a", { href: linkTo({ offset: (exists ? to : offset) || "" }), "aria-disabled": !exists && "true" }, words);
  return h(
    "nav.buttons",
    { "aria-label": "Rows", hidden: total <= size && !offset },
    h("span.quiet", { role: "status" }, shown ? `${count(offset + 1)} to ${count(offset + shown)} of ${count(total)}` : `${count(total)} in all`),
    link("Previous", Math.max(0, Math.min(offset, total) - size), offset > 0),
    link("Next", offset + size, offset + size < total),
  );
}
