// Which lists a page's figures are from.

import { fold, h } from "../lib/dom.js";
import { count, moment, plural } from "../lib/format.js";
import { auditQuery } from "../lib/view.js";

/** A window may run on into the future. */
export const untilNow = (to) => (new Date(to) > new Date() ? new Date() : to);

/** Whether the reader has chosen days that are over. */
export const isClosed = (view) => view.to !== "" && new Date(auditQuery(view).to) < new Date();

export const protection = ({ summary }) => fold("This key gets figures in steps, which protects shoppers", h("small", summary));

/** Crawlers would pass for users, so newcomers are told apart. Below `admin` the number of users is withheld. */
export function scope({ lists, users, from, to, privacy, producer, consumer }, ...more) {
  const [known, newcomers] = [consumer?.known_visitors?.users, producer?.newcomers?.lists];
  const whom = known != null && newcomers ? `. Of them, ${count(lists - newcomers)} went to ${plural(known, "known visitor")}, and the rest to newcomers, who include crawlers` : "";
  const served = whom || users == null ? "" : ` served to ${plural(users, "visitor")}`;
  return h("div.lead", `From ${plural(lists, "list")}${served}, ${moment(from)} to ${moment(untilNow(to))}${whom}.`, more, privacy && protection(privacy));
}
