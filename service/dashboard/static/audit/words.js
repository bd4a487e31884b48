// The audit's own terms, as a manager would say them.

export const UNFIT_WORTH_A_WARNING = 0.01;

/** For figures of all visitors, in an audit that has both kinds. */
export const withCrawlers = ({ consumer }) => consumer.known_visitors != null && " Crawlers never click, so they lower it unless you choose “Known visitors” above.";

export const userGroup = (label) => label.replaceAll("(pooled)", "the small groups").replaceAll("(unknown)", "no label");

/** Below `admin`, figures by users' attributes come from a release, and there may be none. */
export const groupsWithheld = ({ privacy }) => privacy != null && privacy.noisy_from == null;
