// Which lists a page's figures are from.

import { h } from "../lib/dom.js";
import { moment, plural } from "../lib/format.js";

/** Below `admin` the number of users is withheld, and the audit says how it protects them. */
export function scope({ lists, users, from, to, privacy }, ...more) {
  const served = `From ${plural(lists, "list")}${users == null ? "" : ` served to ${plural(users, "user")}`}, ${moment(from)} to ${moment(to)}.`;
  return h("p.lead", served, more, privacy && h("small", privacy.summary));
}
