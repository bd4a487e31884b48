// Which lists a page's figures are from.

import { h } from "../lib/dom.js";
import { count, moment, plural } from "../lib/format.js";

/** A window may run on into the future. */
export const untilNow = (to) => (new Date(to) > new Date() ? new Date() : to);

/** Crawlers would pass for users, so newcomers are told apart. Below `admin` the number of users is withheld. */
export function scope({ lists, users, from, to, privacy, producer, consumer }, ...more) {
  const [known, newcomers] = [consumer?.known_visitors?.users, producer?.newcomers?.lists];
  const whom = known != null && newcomers ? `. Of them, ${count(lists - newcomers)} went to ${plural(known, "known visitor")}, and the rest to newcomers, who include crawlers` : "";
  const served = whom || users == null ? "" : ` served to ${plural(users, "visitor")}`;
  return h("p.lead", `From ${plural(lists, "list")}${served}, ${moment(from)} to ${moment(untilNow(to))}${whom}.`, more, privacy && h("small", privacy.summary));
}
