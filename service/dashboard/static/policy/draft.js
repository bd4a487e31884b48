// The policy that is being edited, and the revision that it started from.

import { merge, same } from "./merge.js";

const copyOf = (policy) => ({ placements: {}, promotions: [], ...structuredClone(policy) });

/** The service trims labels, and writes times in its own way. */
const asStored = (value) => (typeof value === "string" ? value.trim().replace(/\.000Z$/, "Z") : value);

export class Draft {
  reason = "";
  // What has been sent, and is not known to have arrived.
  #sent = [];

  constructor({ revision, policy }) {
    [this.revision, this.base, this.policy] = [revision, copyOf(policy), copyOf(policy)];
  }

  replace(policy, reason) {
    [this.policy, this.reason] = [copyOf(policy), reason];
  }

  get changed() {
    return !same(this.base, this.policy);
  }

  clashesWith({ policy }) {
    return merge(this.base, this.policy, copyOf(policy)).clashes;
  }

  moveOnto({ revision, policy }) {
    [this.revision, this.base, this.policy] = [revision, copyOf(policy), copyOf(merge(this.base, this.policy, copyOf(policy)).policy)];
    this.#sent = [];
  }

  /** A copy, since typing goes on while it travels. */
  send() {
    this.#sent.push(structuredClone({ revision: this.revision, policy: this.policy, reason: this.reason }));
    return this.#sent.at(-1);
  }

  /** `sent` has become this revision. What was typed since stays, as a change to it. */
  saved(sent, { revision, policy }) {
    if (revision <= this.revision) return;
    if (same(sent.policy, this.policy)) this.policy = copyOf(policy);
    if (sent.reason === this.reason) this.reason = "";
    [this.revision, this.base, this.#sent] = [revision, copyOf(policy), []];
  }

  /** Looks among `revisions` for a save of its own whose reply has not come, and returns it. */
  recognise(revisions) {
    const next = revisions.find(({ revision }) => revision === this.revision + 1);
    const sent = next && this.#sent.findLast(({ policy }) => same(policy, copyOf(next.policy), asStored));
    if (sent) this.saved(sent, next);
    return sent && next;
  }
}
