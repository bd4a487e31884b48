// Calls to the service. Addresses are relative, so the page also works under a proxy's prefix.

const KEY = "multifr-key";
// Longer than an audit waits for its turn.
const READ_TIMEOUT_MS = 90_000;

/** The one report that a seller's key opens, once the service has said so. */
export let sellersReport = null;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const forgetKey = () => sessionStorage.removeItem(KEY);

/** The scopes of a new key, or else of the one in use. A new key replaces the old only once it is accepted. */
export async function tryKey(key, signal) {
  const { scopes, report = null } = await call("key", {}, { key, signal: withTimeout(signal) }).then(
    (reply) => reply.json(),
    (error) => (error.report ? { scopes: [], report: error.report } : Promise.reject(error)),
  );
  if (key) sessionStorage.setItem(KEY, key);
  sellersReport = report;
  return scopes;
}

/** The service's messages may end by telling a program which route to call. */
export const withoutRoutes = (message) => message.replace(/(?<=\.) (?:(?!\. ).)*\b(?:GET|POST|PUT|PATCH|DELETE) \/(?:(?!\. ).)*\.$/, "");

export class Refusal extends Error {
  constructor({ status, headers }, detail) {
    super(withoutRoutes(detail ?? `The service answered ${status}.`));
    this.status = status;
    const [, attribute, group] = headers.get("Location")?.match(/^\/audit\/groups\/(.+)\/(.+)/) ?? [];
    this.report = group && { attribute: decodeURIComponent(attribute), group: decodeURIComponent(group) };
    // Without a key, a 403 is about where the request came from.
    this.needsKey = status === 401 || (status === 403 && hasKey());
  }
}

const withTimeout = (signal) => AbortSignal.any([signal, AbortSignal.timeout(READ_TIMEOUT_MS)].filter(Boolean));

async function call(path, query, { headers = {}, key = sessionStorage.getItem(KEY), ...options }) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  // A header holds bytes, and the service compares the key's UTF-8.
  if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const reply = await fetch(`${path}?${new URLSearchParams(pairs)}`, { headers, cache: "no-store", ...options }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (reply.ok) return reply;
  throw new Refusal(reply, (await reply.json().catch(() => ({}))).detail);
}

/** Reads for one load of a page. `optional` gives null for a part that fails, and keeps the cause in `faults`. */
export function reader(signal) {
  const faults = {};
  const get = async (path, query = {}) => (await call(path, query, { signal: withTimeout(signal) })).json();
  const optional = (path, query) =>
    get(path, query).catch((error) => {
      faults[path] = error.message;
      return null;
    });
  return { get, optional, faults };
}

export const { get } = reader();

export const readText = async (path, query) => (await call(path, query, {})).text();

/** `body` is a file, or is sent as JSON. */
export async function send(method, path, { body, query = {}, headers } = {}) {
  return (await call(path, query, { method, headers, body: body instanceof Blob ? body : JSON.stringify(body) })).json();
}

/** A plain link could not carry the key. */
export async function download(path, query, name) {
  const file = await (await call(path, query, {})).blob();
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
