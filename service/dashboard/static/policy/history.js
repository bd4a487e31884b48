// The policy's revisions: what changed, by which key and why.

import { badge, bullets, empty, h, named } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { button } from "../lib/forms.js";
import { linkTo } from "../lib/view.js";

export const DEFAULT = { revision: 0, policy: { targets: [], blocked: [], arms: [] } };

function author({ key_name: name, key_id: id }) {
  if (name == null) return "By an unknown key";
  return id == null ? "From this machine, with no key" : ["By the key “", named(name), "”", id !== name && ` (${id})`];
}

export const account = (revision) => [
  revision.changes.length ? bullets(revision.changes) : h("p", "Saved with no change."),
  h("p.quiet", author(revision), revision.reason && [": “", named(revision.reason), "”"]),
];

export function history({ newest, listed, view }, goBack) {
  if (!listed.length) return empty("The policy has never been changed.");
  const back = (revision) =>
    revision.revision === newest[0].revision
      ? badge("good", "In force")
      : button("Go back to this", () => goBack(revision), { "aria-label": `Go back to revision ${revision.revision}` });
  const item = (revision) => h("li", h("p.spread", h("strong", `Revision ${revision.revision}, ${moment(revision.changed_at)}`), back(revision)), account(revision));
  const oldest = listed.at(-1).revision;
  const link = (offset, words) => h("a", { href: linkTo({ offset }) }, words);
  return [
    h("ul.findings", listed.map(item), oldest === 1 && h("li", h("p.spread", h("strong", "The default policy"), back(DEFAULT)))),
    h("p.buttons", view.offset !== "" && link("", "Newest changes"), oldest > 1 && link(oldest, "Older changes")),
  ];
}
