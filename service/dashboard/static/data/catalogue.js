// Which ids can be listed: the catalogue's, or all that events name.

import { h, named } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";

export function catalogueNote({ catalogue_only, catalogued, left_out, examples }) {
  if (!catalogue_only) return h("p.quiet", "Any id that an event names can be listed.");
  const only = `Only your catalogue’s ${plural(catalogued, "available item")} can be listed.`;
  if (!left_out) return h("p.quiet", only);
  return h(
    "p",
    `${only} `,
    h("strong", `${count(left_out)} ${left_out === 1 ? "id that only events name is" : "ids that only events name are"} left out`),
    left_out > examples.length ? ", such as " : ": ",
    examples.flatMap((id, place) => [place ? ", " : "", h("code", named(id))]),
    ". To list one, add it as an item.",
  );
}
