// Figures as text. A figure that the audit withholds is a dash, never a zero.

const DAY_MS = 86_400_000;

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const moments = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const days = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
const datesInUtc = new Intl.DateTimeFormat("en", { dateStyle: "medium", timeZone: "UTC" });
const zoned = (timeZone) =>
  new Intl.DateTimeFormat("en", { year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZone, timeZoneName: "short" });
const ordinals = new Intl.PluralRules("en", { type: "ordinal" });
const percents = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });

export const count = orDash((value) => Math.round(value).toLocaleString("en"));
export const decimal = orDash((value) => value.toFixed(3));
export const money = orDash((value) => value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }));
export const ratio = orDash((value) => value.toFixed(2));
export const exactPercent = orDash((value) => percents.format(value));
// One seller of thousands has a share that one decimal would show as none.
export const percent = orDash((value) => (Math.abs(value) < 0.01 ? exactPercent(value) : `${(100 * value).toFixed(1)}%`));
export const wholePercent = orDash((value) => `${Math.round(100 * value)}%`);
export const moment = orDash((iso) => moments.format(new Date(iso)));
export const day = orDash((iso) => days.format(new Date(iso)));
// An event that is dated by day is stored as that day's midnight in UTC.
const dateOr = (times) => orDash((iso) => (Date.parse(iso) % DAY_MS ? times : datesInUtc).format(new Date(iso)));
export const eventTime = dateOr(zoned());
export const eventTimeInUtc = dateOr(zoned("UTC"));
export const clock = (date) => date.toLocaleTimeString("en", { hourCycle: "h23" });
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const spoken = (name) => name.replaceAll("_", " ");
export const ordinal = (rank) => count(rank) + ({ one: "st", two: "nd", few: "rd" }[ordinals.select(rank)] ?? "th");
export const interval = orDash(([low, high]) => `${decimal(low)} to ${decimal(high)}`);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= 2 * size || seconds === size) ?? [1, "second"];
  return plural(Math.round(seconds / size), unit);
}

export function limits({ min_share: floor, max_share: ceiling }) {
  if (floor != null && ceiling != null) return `${exactPercent(floor)} to ${exactPercent(ceiling)}`;
  return floor != null ? `at least ${exactPercent(floor)}` : `at most ${exactPercent(ceiling)}`;
}

/** A p-value in words. A permutation test has a least value, so a small one is an upper bound. */
export function chance(p) {
  const often = p > 0.5 ? "more often than not" : `about 1 time in ${Math.round(1 / p)}`;
  const rarely = [1000, 500, 100].find((odds) => p * odds <= 1);
  return `Chance alone gives such a gap ${rarely ? `at most 1 time in ${count(rarely)}` : often}.`;
}

/** The audit's sentence on an attribute, for a place that already names it. */
export function sentence(attribute, summary) {
  return capital(summary.startsWith(`${attribute}: `) ? summary.slice(attribute.length + 2) : summary);
}

const POPULARITY = ["Never chosen", "Least popular fifth", "Second fifth", "Middle fifth", "Fourth fifth", "Most popular fifth"];

export const groupName = (attribute, group) => (attribute === "popularity" && POPULARITY[group]) || group;
