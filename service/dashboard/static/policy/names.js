// The policy's fields by the names that the form gives them.

export const LABELS = {
  accuracy_budget: "Accuracy budget, %",
  allow_repeats: "Repeats",
  boost: "By a factor of",
  burden_sharing: "Burden sharing",
  catalogue_only: "Lists may hold",
  exclude: "Never these items",
  filter: "Only these groups",
  from: "From, your time",
  item_ids: "Item ids",
  k: "Length",
  max_per: "At most per group",
  max_ratio: "At most, %",
  max_share: "At most, %",
  measure: "Exposure counts",
  min_ratio: "At least, %",
  min_share: "At least, %",
  model_version: "Version",
  newer_than: "Newer than",
  pin: "At rank",
  placement: "In placement",
  policy: "Order",
  provider: "Sellers are told apart by",
  range: "Ranges",
  repeats: "Repeats",
  share: "Users, %",
  to: "Until",
  value: "Rank by",
  without: "Never these groups",
};
const ENTRIES = { targets: "Target", blocked: "Blocked group", promotions: "Promotion", arms: "Arm", placements: "Placement" };

const label = (name) => `“${(LABELS[name] ?? name.replace(/^./, (first) => first.toUpperCase())).replace(/,.*/, "")}”`;

function entryName(entry) {
  if (typeof entry === "string") return `“${entry}”`;
  if (entry.name != null) return `“${entry.name}”`;
  return `“${entry.group ? `${entry.attribute}: ${entry.group}` : `every ${entry.attribute}`}${entry.placement ? `, in ${entry.placement}` : ""}”`;
}

/** `path` holds fields' names and, after a list's name, the entry itself. */
export function fieldName([name, ...rest]) {
  const [own, below] = Object.hasOwn(ENTRIES, name) && rest.length ? [`${ENTRIES[name]} ${entryName(rest[0])}`, rest.slice(1)] : [label(name), rest];
  return below.length && own !== label(name) ? `${own}, ${fieldName(below)}` : own;
}

/** The fields that a message starts with, such as `targets[3].min_share`, and the text after them. */
function leadingPath(message, holder) {
  const [, name, place, rest] = message.match(/^([a-z_]+)(?:\[(\d+)\])?(?=[.:]| names )(.*)/s) ?? [];
  if (!name) return [[], message];
  // A placement's name may itself hold a dot.
  const placement = name === "placements" && Object.keys(holder.placements).filter((each) => rest.startsWith(`.${each}`)).sort().at(-1);
  const entry = placement || (Object.hasOwn(ENTRIES, name) && holder[name]?.[place]);
  const after = placement ? rest.slice(placement.length + 1) : rest;
  if (!entry) return [[name], after];
  const [path, text] = after.startsWith(".") ? leadingPath(after.slice(1), entry) : [[], after];
  return [[name, entry, ...path], text];
}

/** The service's refusal of `policy`, which names fields as programs do. */
export function inFormsWords(message, policy) {
  const explained = (fault) => {
    const [lead = "", arm] = fault.match(/^In arm '([\w-]+)': /) ?? [];
    const [path, text] = leadingPath(fault.slice(lead.length), { ...policy, ...policy.arms.find(({ name }) => name === arm) });
    return `${lead}${path.length && path[0] !== "body" ? fieldName(path) : "The policy".repeat(path.length)}${text}`;
  };
  const words = message.replaceAll(/ \(`\w+`\)/g, "").split("; ").map(explained).join("; ");
  return words.replace(/[^.?]$/, "$&.");
}
