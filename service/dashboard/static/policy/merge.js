// Making my edits again on somebody else's policy, field by field.

import { fieldName } from "./names.js";

const isRecord = (value) => value?.constructor === Object;
const inOrder = (value) => (isRecord(value) ? Object.fromEntries(Object.entries(value).filter(([, part]) => part != null).sort(([a], [b]) => a.localeCompare(b))) : value);

/** `read` may bring each value to a common form first. */
export function same(a, b, read = (value) => value) {
  const text = (value) => JSON.stringify(value ?? null, (_, part) => inOrder(read(part)));
  return text(a) === text(b);
}

/** What an entry of a list is about. Entries of different kinds have fields that do not mix. */
function subject(entry) {
  if (!isRecord(entry)) return entry;
  const { name, attribute, group, placement, justification } = entry;
  return name != null ? [name, "pin" in entry, "item_ids" in entry] : [attribute, group?.trim().toLowerCase(), placement, justification];
}

const sameSubject = (a, b) => same(subject(a), subject(b));
const renamed = (a, b) => isRecord(a) && ["name", "placement"].some((name) => same({ ...a, [name]: null }, { ...b, [name]: null }));

/** Each entry's place in `others`, or -1. The closest matches are made first. */
function places(entries, others, likenesses = [same, sameSubject, renamed]) {
  const found = entries.map(() => -1);
  for (const alike of likenesses) {
    entries.forEach((entry, index) => {
      if (found[index] < 0) found[index] = others.findIndex((other, place) => !found.includes(place) && alike(entry, other));
    });
  }
  return found;
}

/** One row for each entry that any side has, with its form on each. They stand in their order, unless I have changed that. */
function aligned(base, mine, theirs) {
  const [inMine, inTheirs] = [places(base, mine), places(base, theirs)];
  const added = (list, kept) => [...list.keys()].filter((place) => !kept.includes(place));
  const [myNew, theirNew] = [added(mine, inMine), added(theirs, inTheirs)];
  const twins = places(myNew.map((place) => mine[place]), theirNew.map((place) => theirs[place]), [same, sameSubject]);
  const rows = [
    ...base.map((_, place) => [place, inMine[place], inTheirs[place]]),
    ...myNew.map((place, index) => [-1, place, theirNew[twins[index]] ?? -1]),
    ...added(theirNew, twins).map((index) => [-1, -1, theirNew[index]]),
  ];
  const reordered = inMine.filter((place) => place >= 0).some((place, index, all) => place < all[index - 1]);
  const rank = (row) => (row[reordered ? 1 : 2] + 1 || Number.MAX_SAFE_INTEGER);
  return rows.sort((a, b) => rank(a) - rank(b)).map(([was, my, their]) => [base[was], mine[my], theirs[their]]);
}

/** Where we both changed one field, or one of us removed what the other changed, mine stands, and `clashes` name it. */
export function merge(basePolicy, myPolicy, theirPolicy) {
  const clashes = [];
  const merged = (base, mine, theirs, path) => {
    if (same(base, mine)) return theirs;
    if (same(base, theirs) || same(mine, theirs)) return mine;
    if (isRecord(mine) && isRecord(theirs)) {
      const fields = Object.keys({ ...theirs, ...mine }).map((name) => [name, merged(base?.[name], mine[name], theirs[name], [...path, name])]);
      return Object.fromEntries(fields.filter(([, value]) => value !== undefined));
    }
    if (Array.isArray(mine) && Array.isArray(theirs)) {
      return aligned(base ?? [], mine, theirs).map((row) => merged(...row, [...path, row.find(Boolean)])).filter((entry) => entry !== undefined);
    }
    const removal = isRecord(base) && (mine === undefined ? ", which you removed" : ", which they removed");
    clashes.push(`${fieldName(path)}${removal || ""}`);
    return mine;
  };
  return { policy: merged(basePolicy, myPolicy, theirPolicy, []), clashes };
}
