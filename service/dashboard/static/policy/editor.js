// The policy's form. `edit(holder, name, value)` changes a field of the draft, and `choices` are the names to offer.

import { catalogueNote } from "../data/catalogue.js";
import { h, named } from "../lib/dom.js";
import { groupName } from "../lib/format.js";
import { button, checkbox, field, input, lines, select } from "../lib/forms.js";
import { LABELS } from "./names.js";

const REFERENCES = [["right", "all exposure"], ["compensation", "its catalogue share"], ["fitness", "its merit"]];
const LISTABLE = [[null, "Automatic"], [true, "Only the catalogue"], [false, "Any id"]];
const MEASURES = [["seen", "Tiles seen"], ["served", "Lists served"]];
const INHERITED = "As the main policy";
const RULES = [
  ["filter", "category:Kitchen"],
  ["without", "brand:Acme"],
  ["range", "price:10..19"],
  ["max_per", "seller:2"],
  ["exclude", "sku-1"],
];

let newPlacement = "";

export function editor(policy, edit, choices) {
  const form = { edit, choices };
  const card = (title, words, ...content) => h("div.card", h("h2", title), h("p.quiet", words), content);
  return [
    card("Targets", "A floor or a ceiling on a group’s share of exposure. Targets are paid for out of the budget, and outrank it.", targets(policy, form)),
    card("Promotions", "Pin items at a rank, or multiply their chance. They obey stock and each list’s rules, and targets outrank them.", promotions(policy, form)),
    card("Budget and rules", "The budget is the share of accuracy that spreading exposure may cost.", h("div.fields", settings(policy, form), choice(policy, "measure", form, [[null, "Automatic"], ...MEASURES])), providerNote(choices.catalogue), blocked(policy, form)),
    card(
      "Catalogue",
      "Your catalogue is the items that you have sent or imported as items. Events may name other ids, such as postage.",
      h("div.stack", h("div.fields", choice(policy, "catalogue_only", form, LISTABLE)), catalogueNote(choices.catalogue)),
    ),
    card("Placements", "The default options of the lists in one place of your site. What a request gives wins.", placements(policy, form)),
    card("A/B split", "An arm takes a share of the users, and the rest get the main policy above. Changing an arm or its share starts the comparison afresh; the result so far is kept.", arms(policy, form)),
    h("datalist", { id: "placement-names" }, [...new Set([...choices.placements, ...Object.keys(policy.placements)])].map((name) => h("option", { value: name }))),
    h("datalist", { id: "groups" }, choices.groups.map(([attribute, group]) => h("option", { value: group }, groupName(attribute, group)))),
  ];
}

function providerNote({ provider }) {
  if (provider) return h("p.quiet", "The lift for under-shown items, and trials of new ones, are now shared between sellers, told apart by the attribute ", named(provider), ".");
  return h("p.quiet", "Sellers are not told apart now, so one who lists more gets more of the lift for under-shown items, and more trials of new items.");
}

/** The policy holds shares, and people type percentages. */
function percentField(holder, name, { edit }, attributes = {}) {
  const shown = holder[name] == null ? "" : Number((100 * holder[name]).toPrecision(12));
  const set = (text) => edit(holder, name, text === "" ? null : Number((text / 100).toPrecision(12)));
  return field(LABELS[name], input(shown, set, { type: "number", step: "any", min: 0, inputmode: "decimal", ...attributes }));
}

/** Each entry of `list` is a fieldset. The focus goes to a new one, and to the button below when one goes. */
function entries(list, set, noun, blank, draw) {
  const change = (target, next, focused) => {
    const root = target.closest(".entries");
    target.focus();
    set(next);
    root.querySelector(focused).focus();
  };
  const add = ({ target }) => change(target, [...list, blank], ":scope > div > fieldset:last-child :is(input, lines, select)");
  const entry = (each, index) => {
    const remove = ({ target }) => change(target, list.toSpliced(index, 1), ":scope > button");
    const label = `${noun} ${index + 1}`;
    return h("fieldset", { "aria-label": label }, draw(each, button("Remove", remove, { "aria-label": `Remove ${label}` })));
  };
  return h("div.entries", h("div", list.map(entry)), button(`Add ${noun}`, add));
}

function groupFields(rule, { edit, choices }, attributes) {
  const setGroup = (text) => {
    edit(rule, "group", text || null);
    choices.suggest(rule.attribute, text);
  };
  const setAttribute = (name) => {
    edit(rule, "attribute", name);
    edit(rule, "group", null);
  };
  return [
    field("Attribute", select(choices.items.map((name) => [name, name]), rule.attribute, setAttribute)),
    field("Group", input(rule.group, setGroup, { list: "groups", onfocus: () => choices.suggest(rule.attribute, ""), ...attributes })),
  ];
}

function targets(holder, form) {
  const { edit, choices } = form;
  const draw = (target, remove) => {
    const justification = target.justification ?? "right";
    const unit = justification === "right" ? "share" : "ratio";
    const justify = (chosen) => {
      for (const end of ["min", "max"]) {
        const limit = target[`${end}_${unit}`];
        edit(target, `${end}_${unit}`, null);
        edit(target, `${end}_${chosen === "right" ? "share" : "ratio"}`, limit);
      }
      edit(target, "justification", chosen === "right" ? null : chosen);
    };
    const references = target.weights ? [["reward", "its share of the weights"]] : REFERENCES;
    const most = unit === "share" && 100;
    return h(
      "div.fields",
      groupFields(target, form, { placeholder: "Every group" }),
      percentField(target, `min_${unit}`, form, { max: most }),
      percentField(target, `max_${unit}`, form, { max: most }),
      field("Of", select(references, justification, justify)),
      placementField(target, form),
      remove,
    );
  };
  return entries(holder.targets, (list) => edit(holder, "targets", list), "target", { attribute: choices.items[0] }, draw);
}

/** The policy holds moments in UTC or with an offset, and people type their own time. */
function timeField(holder, name, { edit }) {
  const moment = holder[name] && new Date(holder[name]);
  const shown = moment ? new Date(moment - 60_000 * moment.getTimezoneOffset()).toISOString().slice(0, 16) : "";
  const set = (text) => edit(holder, name, text ? new Date(text).toISOString() : null);
  return field(LABELS[name], input(shown, set, { type: "datetime-local", max: "9999-01-01T00:00" }));
}

function promotions(policy, form) {
  const { edit, choices } = form;
  const draw = (promotion, remove) => {
    const [items, act] = ["item_ids" in promotion ? "ids" : "group", "pin" in promotion ? "pin" : "boost"];
    const replace = (fields) => Object.entries(fields).forEach(([name, value]) => edit(promotion, name, value));
    const setItems = (chosen) => replace(chosen === "ids" ? { item_ids: [], attribute: null, group: null } : { item_ids: null, attribute: choices.items[0] });
    const setAct = (chosen) => replace(chosen === "pin" ? { pin: 1, boost: null } : { pin: null, boost: 2 });
    const amount = (limits) => field(LABELS[act], input(promotion[act], (text) => edit(promotion, act, text && Number(text)), { type: "number", required: true, max: 1000, ...limits }));
    return [
      h(
        "div.fields.rules",
        field("Promotion’s name", input(promotion.name, (text) => edit(promotion, "name", text), { required: true, maxlength: 256 })),
        field("Promotes", select([["ids", "These items"], ["group", "A group"]], items, setItems)),
        items === "ids"
          ? field(LABELS.item_ids, lines(promotion.item_ids, (ids) => edit(promotion, "item_ids", ids ?? []), { required: true, placeholder: "One on each line" }))
          : groupFields(promotion, form, { required: true }),
      ),
      h(
        "div.fields",
        field("How", select([["pin", "Pin"], ["boost", "Boost"]], act, setAct)),
        act === "pin" ? amount({ min: 1 }) : amount({ min: 0.001, step: "any" }),
        placementField(promotion, form),
      ),
      h("div.fields", timeField(promotion, "from", form), timeField(promotion, "to", form), remove),
      new Date(promotion.to) < new Date() && h("p.status.bad-text", "Its end has passed, so it has no effect."),
    ];
  };
  return entries(policy.promotions, (list) => edit(policy, "promotions", list), "promotion", { name: "", item_ids: [], pin: 1 }, draw);
}

function placementField(rule, { edit }) {
  return field(LABELS.placement, input(rule.placement, (text) => edit(rule, "placement", text || null), { list: "placement-names", maxlength: 64, placeholder: "All lists" }));
}

function blocked(holder, form) {
  const draw = (rule, remove) => h("div.fields", groupFields(rule, form, { required: true }), remove);
  return entries(holder.blocked, (list) => form.edit(holder, "blocked", list), "blocked group", { attribute: form.choices.items[0] }, draw);
}

/** A chooser among values of any type. The first is what leaving the field out means. */
function choice(holder, name, { edit }, options) {
  const choices = options.map(([value, words]) => [JSON.stringify(value), words]);
  return field(LABELS[name], select(choices, JSON.stringify(holder[name] ?? null), (text) => edit(holder, name, JSON.parse(text))));
}

function settings(holder, form, inArm = false) {
  const attributes = form.choices.users.map((name) => [name, `By ${name}`]);
  const sellers = form.choices.items.filter((name) => name !== "popularity").map((name) => [name, name]);
  const values = form.choices.numbers.map((name) => [name, `Chance × ${name}`]);
  const setTemperature = (text) => form.edit(holder, "temperature", text === "" ? null : Number(text));
  return [
    percentField(holder, "accuracy_budget", form, { max: 50, placeholder: inArm ? INHERITED : "The version’s own" }),
    choice(holder, "value", form, [...(inArm ? [[null, INHERITED], [false, "Chance"]] : [[null, "Chance"]]), ...values]),
    choice(holder, "burden_sharing", form, [...(inArm ? [[null, INHERITED], [false, "Off"]] : [[null, "Off"]]), ...attributes]),
    choice(holder, "provider", form, [[null, inArm ? INHERITED : "Automatic"], [false, "Nothing"], ...sellers]),
    field("Temperature", input(holder.temperature, setTemperature, { type: "number", step: "any", min: 0, max: 10, placeholder: inArm ? INHERITED : "Little randomness" })),
    choice(holder, "allow_repeats", form, [[null, inArm ? INHERITED : "Automatic"], [true, "Allowed"], [false, "Not allowed"]]),
  ];
}

function placements(policy, form) {
  const { edit } = form;
  const change = (target, entries, focused) => {
    const root = target.closest(".entries");
    target.focus();
    edit(policy, "placements", Object.fromEntries(entries));
    focused(root).focus();
  };
  const all = Object.entries(policy.placements);
  const add = ({ target }) => {
    const name = newPlacement.trim();
    if (!name) return target.parentElement.querySelector("input").focus();
    newPlacement = "";
    change(target, [[name, {}], ...all], (root) => root.querySelector(`[aria-label="placement ${CSS.escape(name)}"] input`));
  };
  const draw = ([name, options]) => {
    const remove = ({ target }) => change(target, all.filter(([other]) => other !== name), (root) => root.querySelector(":scope > .fields input"));
    return h(
      "fieldset",
      { "aria-label": `placement ${name}` },
      h("p.spread", h("strong", named(name)), button("Remove", remove, { "aria-label": `Remove placement ${name}` })),
      h(
        "div.fields",
        field(LABELS.k, input(options.k, (text) => edit(options, "k", text ? Number(text) : null), { type: "number", min: 1, placeholder: 20 })),
        choice(options, "policy", form, [[null, "Fair"], ["top_k", "Plain top-k"]]),
        choice(options, "repeats", form, [[null, "Automatic"], ["never", "Never"], ["only", "Only"]]),
        choice(options, "measure", form, [[null, INHERITED], ...MEASURES]),
        field(LABELS.newer_than, input(options.newer_than, (text) => edit(options, "newer_than", text || null), { placeholder: "Such as 30d" })),
      ),
      h("div.fields.rules", RULES.map(([option, example]) => field(LABELS[option], lines(options[option], (texts) => edit(options, option, texts), { title: `One on each line, such as ${example}`, placeholder: `Such as ${example}` })))),
    );
  };
  const adding = h("div.fields", field("New placement’s name", input(newPlacement, (text) => (newPlacement = text), { maxlength: 64, list: "placement-names" })), button("Add placement", add));
  return h("div.entries", adding, h("div", all.map(draw)));
}

function arms(policy, form) {
  const { edit, choices } = form;
  const own = (arm, name, label, draw) =>
    h("div.own", checkbox(label, name in arm, (checked) => edit(arm, name, checked ? structuredClone(policy[name]) : null)), name in arm && draw(arm, form));
  const draw = (arm, remove) => [
    h(
      "div.fields",
      field("Name", input(arm.name, (text) => edit(arm, "name", text), { required: true, pattern: "[A-Za-z0-9_\\-]{1,64}", title: "Letters, digits, - and _" })),
      percentField(arm, "share", form, { required: true, max: 100 }),
      choice(arm, "model_version", form, [[null, "The active one"], ...choices.versions.map((version) => [version, version])]),
      remove,
    ),
    h("div.fields", settings(arm, form, true)),
    own(arm, "targets", "Has its own targets", targets),
    own(arm, "blocked", "Has its own blocked groups", blocked),
  ];
  return entries(policy.arms, (list) => edit(policy, "arms", list), "arm", { name: "", share: 0.1 }, draw);
}
