// The policy that is being edited, and the revision that it started from.

const isRecord = (value) => value?.constructor === Object;
const inOrder = (_, value) => (isRecord(value) ? Object.fromEntries(Object.entries(value).filter(([, part]) => part != null).sort(([a], [b]) => a.localeCompare(b))) : value);
const same = (a, b) => JSON.stringify(a ?? null, inOrder) === JSON.stringify(b ?? null, inOrder);
const copyOf = (policy) => ({ placements: {}, promotions: [], ...structuredClone(policy) });
const subject = ({ name, attribute, group, placement, justification }) => [name, attribute, group?.toLowerCase(), placement, justification];

/** Their policy with my edits made again. Where both changed one setting, target or arm, mine stands. */
function merge(base, mine, theirs) {
  if (same(base, mine)) return theirs;
  if ([base, mine, theirs].every((list) => Array.isArray(list) && list.every(isRecord))) {
    const has = (list, entry) => list.some((each) => same(each, entry));
    const added = mine.filter((entry) => !has(base, entry));
    const untouched = (entry) => (has(base, entry) ? has(mine, entry) : !has(added.map(subject), subject(entry)));
    return [...theirs.filter(untouched), ...added];
  }
  if (![base, mine, theirs].every(isRecord)) return mine;
  const merged = Object.keys({ ...theirs, ...mine }).map((name) => [name, merge(base[name], mine[name], theirs[name])]);
  return Object.fromEntries(merged.filter(([, value]) => value !== undefined));
}

export class Draft {
  reason = "";

  constructor({ revision, policy }, edited = policy) {
    [this.revision, this.base, this.policy] = [revision, copyOf(policy), copyOf(edited)];
  }

  get changed() {
    return !same(this.base, this.policy);
  }

  moveOnto({ revision, policy }) {
    [this.revision, this.base, this.policy] = [revision, copyOf(policy), copyOf(merge(this.base, this.policy, copyOf(policy)))];
  }
}
