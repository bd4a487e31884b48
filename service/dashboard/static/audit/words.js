// The audit's own terms, as a manager would say them.

export const QUALITY = "Quality is 1 when the top of a list draws the clicks, and 0 when nothing in it does.";
export const INEQUALITY = "Inequality is 0 when all items are shown equally, and near 1 when one gets everything.";

export const userGroup = (label) => label.replaceAll("(pooled)", "the small groups").replaceAll("(unknown)", "no label");

/** Below `admin`, figures by users' attributes come from a release, and there may be none. */
export const groupsWithheld = ({ privacy }) => privacy != null && privacy.noisy_from == null;
