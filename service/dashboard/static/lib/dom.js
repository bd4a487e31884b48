// Building and updating the page. Strings only ever become text nodes, so users' text cannot become markup.

export const byId = (id) => document.getElementById(id);

const LIST_ITEMS_SHOWN = 3;
const HANDLERS = ["onclick", "onchange", "oninput", "onfocus", "onsubmit"];

/** `h("p.quiet", {title: "…"}, "text", child)`. Attributes and children that are null or false are left out. */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) setAttribute(element, name, value);
  element.append(...parts.flat(Infinity).filter((part) => part != null && part !== false));
  return element;
}

function setAttribute(element, name, value) {
  // The content security policy refuses style attributes, but allows the CSSOM.
  if (name === "style") element.style.cssText = value;
  else if (HANDLERS.includes(name)) element[name] = value;
  else if (value != null && value !== false) element.setAttribute(name, value);
}

/** Changes only what differs, so that focus, scroll positions, selections and open folds outlive a refresh. */
export function render(parent, ...children) {
  const around = [];
  for (let node = document.activeElement; parent.contains(node); node = node.parentElement) around.push(node);
  patchChildren(parent, h("div", children));
  // Where the focused control has gone, the keyboard goes on from what held it.
  const nearest = around.find((node) => node.checkVisibility());
  if (nearest && nearest !== around[0]) focusOn(nearest);
}

/** Also on what is no control. */
export function focusOn(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
  return element;
}

function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (node.nodeType === Node.ELEMENT_NODE) patchElement(present, node);
    else if (present.data !== node.data) present.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patchElement(present, model) {
  for (const name of present.getAttributeNames()) {
    const isReaders = name === "open" || (name === "tabindex" && present.tabIndex < 0);
    if (!isReaders && !model.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (present.getAttribute(name) !== value) setAttribute(present, name, value);
  }
  for (const name of HANDLERS) present[name] = model[name];
  const { value, checked } = model;
  patchChildren(present, model);
  // What is being typed may not be a whole value yet, such as "1.".
  const typing = present.matches(":is(input, textarea):focus");
  if (present.matches("select, textarea, input:not([type=file])") && !typing && present.value !== value) present.value = value;
  if (present.type === "checkbox") present.checked = checked;
}

/** `columns` are [heading, cell of a row, class] triples. The first one heads its row. */
export function table(label, columns, rows) {
  const cell = (row) => ([, read, kind = "number"], index) =>
    index ? h(`td.${kind}`, read(row)) : h("th", { scope: "row" }, read(row));
  const heads = columns.map(([name, , kind = "number"], index) => h(index ? `th.${kind}` : "th", { scope: "col" }, name));
  return h(
    "div.scroller",
    { tabindex: 0, role: "region", "aria-label": label },
    h("table", h("thead", h("tr", heads)), h("tbody", rows.map((row) => h("tr", columns.map(cell(row)))))),
  );
}

/** A name that users chose. Its writing direction does not spill into the sentence around it. */
export const named = (text) => h("bdi", text);
export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const empty = (...words) => h("p.empty", words);
export const bullets = (lines) => h("ul.bullets", lines.map((words) => h("li", named(words))));
export const tile = (name, value, meaning, ...more) => h("div.card", h("dt", name), h("dd.big", value), h("dd.quiet", meaning), more);
export const fold = (summary, ...content) => h("details", h("summary", summary), content);

export function shortList(items) {
  const rest = items.slice(LIST_ITEMS_SHOWN);
  return [h("ul.findings", items.slice(0, LIST_ITEMS_SHOWN)), rest.length > 0 && fold(`${rest.length} more`, h("ul.findings", rest))];
}
