// multifr's rows and tracking, for a shop's pages. MIT licence.
(() => {
  "use strict";
  if (customElements.get("multifr-row")) return;
  const { src, dataset: settings } = document.currentScript;
  const warn = (error) => console.warn(`multifr: ${error.message}`);
  const randomId = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => (256 + byte).toString(16).slice(1)).join("");

  // The visitor. Until there is consent, the session's id lasts as long as the page.

  let session, token, userId, consent;
  try {
    consent = session = document.cookie.match(/(?:^|; )multifr_session=(\w+)/)?.[1];
  } catch {}
  session = settings.session || session || randomId();

  function keepSession() {
    const secure = location.protocol === "https:" ? "; Secure" : "";
    const kept = consent && session !== settings.session;
    document.cookie = `multifr_session=${kept ? session : ""}; Max-Age=${kept ? 30 * 86400 : 0}; Path=/; SameSite=Lax${secure}`;
  }

  function newSession() {
    session = randomId();
    if (consent) keepSession();
  }

  function visitor() {
    return { user_id: userId, session_id: userId && !consent && session !== settings.session ? undefined : session };
  }

  async function post(route, bodyFor, mayRetry = true) {
    const who = visitor();
    const headers = { ...(settings.key && { Authorization: `Bearer ${settings.key}` }), ...(token && { "X-User-Token": token }) };
    const reply = await fetch(new URL(route, src), { method: "POST", headers, body: JSON.stringify(bodyFor(who)), credentials: "omit", keepalive: route !== "page" });
    const answer = await reply.json();
    if (reply.ok) return answer;
    const error = new Error(answer.detail);
    // The token has run out, or the session's user has logged out. The visitor goes on as a new guest.
    if (!mayRetry || !/^(X-User-Token:|session_id: it belongs)/.test(answer.detail)) throw error;
    if (reply.status === 401) {
      warn(error);
      token = userId = undefined;
    }
    if (session === who.session_id) newSession();
    return post(route, bodyFor, false);
  }

  // Tracking: of every element with data-multifr-item, in or with data-multifr-request.

  const events = [], reported = new Set(), halfVisible = new Map();
  let sending;

  function send() {
    clearTimeout(sending);
    sending = undefined;
    while (events.length) {
      const batch = events.splice(0, 50);
      post("interactions", (who) => ({ interactions: batch.map((event) => ({ ...who, ...event })) })).catch(warn);
    }
  }

  function report(event_type, item_id, request_id) {
    // Search engines run scripts, but see nothing.
    if (/bot[/;)-]|crawler|spider/i.test(navigator.userAgent)) return;
    events.push({ event_type, item_id, request_id, event_id: event_type === "impression" ? undefined : randomId() });
    sending ??= setTimeout(send, 300);
  }

  function reportTile(type, tile) {
    const item = tile.dataset.multifrItem, request = tile.closest("[data-multifr-request]")?.dataset.multifrRequest;
    const key = `${type} ${request} ${item}`;
    if (!item || reported.has(key) || (!request && type === "impression")) return;
    reported.add(key);
    report(type, item, request || undefined);
  }

  function startSecond(tile) {
    clearTimeout(halfVisible.get(tile));
    const shows = () => tile.checkVisibility?.({ opacityProperty: true, visibilityProperty: true }) ?? true;
    const showed = shows();
    const ended = () => (!tile.isConnected ? halfVisible.delete(tile) : showed && shows() ? reportTile("impression", tile) : startSecond(tile));
    halfVisible.set(tile, document.hidden ? 0 : setTimeout(ended, 1000));
  }

  const viewport = new IntersectionObserver((entries) => {
    for (const { target, intersectionRatio } of entries) {
      clearTimeout(halfVisible.get(target));
      if (intersectionRatio >= 0.5) startSecond(target);
      else halfVisible.delete(target);
    }
  }, { threshold: 0.5 });

  function watch(node) {
    for (const tile of [node, ...(node.querySelectorAll?.("[data-multifr-item]") ?? [])]) {
      if (!tile.dataset?.multifrItem) continue;
      viewport.unobserve(tile);
      viewport.observe(tile);
    }
  }

  new MutationObserver((changes) => changes.forEach((change) => (change.attributeName ? watch(change.target) : change.addedNodes.forEach(watch))))
    .observe(document, { subtree: true, childList: true, attributeFilter: ["data-multifr-item", "data-multifr-request"] });
  watch(document);

  for (const type of ["click", "auxclick"]) {
    addEventListener(type, (event) => {
      const tile = event.button < 2 && event.composedPath().find((node) => node.dataset?.multifrItem);
      if (!tile) return;
      reportTile("impression", tile);
      reportTile("click", tile);
      send();
    }, true);
  }
  addEventListener("pagehide", send);
  document.addEventListener("visibilitychange", () => {
    send();
    halfVisible.forEach((_, tile) => startSecond(tile));
  });

  // Rows. An item's text only ever becomes text, and its addresses only those of the web.

  const STYLE = `
    :host(:not([hidden])) { display: block; flex: auto; margin-block: 1em; contain: inline-size }
    section { position: relative }
    h2 { margin: 0 4px .5em; font: inherit; font-size: 1.3em; font-weight: 650 }
    h2:empty { display: none }
    [part=list] { display: grid; grid-auto-flow: column; grid-auto-columns: var(--multifr-width, min(11.5em, 41%)); gap: var(--multifr-gap, 1em);
      overflow-x: auto; padding: 4px 4px .75em; scroll-snap-type: x proximity; scroll-padding: 4px; scrollbar-width: thin; overscroll-behavior-x: contain }
    [part=tile], ::slotted(*) { min-width: 0; scroll-snap-align: start }
    a { display: grid; gap: .2em; color: inherit; text-decoration: none; line-height: 1.3; border-radius: var(--multifr-radius, .75em); outline-offset: 2px }
    a[href]:hover [part=title] { text-decoration: underline }
    [part=picture] { position: relative; display: grid; place-items: center; aspect-ratio: var(--multifr-ratio, 1); margin-bottom: .4em; overflow: hidden;
      border-radius: inherit; background: color-mix(in srgb, currentColor 7%, transparent) }
    [part=picture]:not(:has([src]))::after { content: attr(data-initial); font-size: 3em; font-weight: 300; opacity: .35 }
    img { position: absolute; inset: 0; width: 100%; height: 100%; object-fit: cover }
    img:not([src]) { display: none }
    [part=title] { display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 2; overflow: hidden; overflow-wrap: anywhere; font-size: .95em }
    [part=price] { font-weight: 650 }
    button { position: absolute; top: 42%; inset-inline-start: .4em; width: 2.5rem; height: 2.5rem; padding: 0; border: 0; border-radius: 50%;
      font: 1.5rem/1 system-ui; color: #222; background: #fff; box-shadow: 0 1px 6px #0005; cursor: pointer }
    button + button { inset-inline: auto .4em }
    button:disabled { display: none }
    @media (hover: none) { button { display: none } }
    @media (prefers-reduced-motion: no-preference) { [part=list] { scroll-behavior: smooth } img { transition: scale .25s } a[href]:hover img { scale: 1.04 } }`;
  const TEXTS = ["placement", "k", "newer-than", "repeats", "personalise"];
  const LISTS = ["context", "exclude", "filter", "without", "range", "max-per"];
  const waiting = new Set();
  let sheet;

  function h(tag, attributes, ...children) {
    const element = document.createElement(tag);
    for (const name in attributes) element.setAttribute(name, attributes[name]);
    element.append(...children);
    return element;
  }

  function safeAddress(text, mayBeData) {
    try {
      const { href } = new URL(text, document.baseURI);
      if (typeof text === "string" && text && (/^https?:/.test(href) || (mayBeData && /^data:image\//.test(href)))) return href;
    } catch {}
  }

  function price(amount) {
    if (amount == null) return;
    try {
      return amount.toLocaleString(document.documentElement.lang || undefined, settings.currency ? { style: "currency", currency: settings.currency } : { minimumFractionDigits: 2 });
    } catch {
      return amount.toFixed(2);
    }
  }

  function defaultTile(title) {
    const picture = h("span", { part: "picture", "aria-hidden": true, "data-initial": [...title][0] }, h("img", { part: "image", alt: "", loading: "lazy", "data-field": "image" }));
    picture.firstChild.onerror = ({ target }) => target.removeAttribute("src");
    const texts = ["title", "price"].map((field) => h("span", { part: field, "data-field": field }));
    return h("div", { part: "tile" }, h("a", { part: "link", "data-field": "url" }, picture, ...texts));
  }

  function tileOf(item, requestId, template) {
    const url = item.metadata.url ?? settings.link?.replace("{id}", encodeURIComponent(item.item_id));
    const fields = { ...item, title: item.title || item.item_id, url, image: item.metadata.image, price: price(item.numbers.price) };
    const tile = template ? h("div", { slot: "tile" }, template.content.cloneNode(true)) : defaultTile(fields.title);
    for (const element of tile.querySelectorAll("[data-field]")) {
      const value = element.dataset.field.split(".").reduce((whole, name) => whole?.[name], fields);
      const attribute = { a: "href", img: "src" }[element.localName], address = attribute && safeAddress(value, attribute === "src");
      if (!attribute) element.textContent = value ?? "";
      else if (address) element.setAttribute(attribute, address);
    }
    tile.setAttribute("role", "listitem");
    Object.assign(tile.dataset, { multifrItem: item.item_id, multifrRequest: requestId });
    return tile;
  }

  function draw(row, { items, request_id }) {
    const template = row.querySelector(":scope > template");
    const tiles = items.filter((item) => item.metadata).map((item) => tileOf(item, request_id, template));
    row.querySelectorAll(":scope > [slot=tile]").forEach((tile) => tile.remove());
    // Until it has tiles, a row shows what the page put into it.
    if (!tiles.length) return row.shadowRoot?.replaceChildren(h("slot"));
    const heading = row.getAttribute("heading") ?? "", list = h("div", { part: "list", role: "list" }, ...(template ? [h("slot", { name: "tile" })] : tiles));
    const scroll = (way) => list.scrollBy((getComputedStyle(list).direction === "rtl" ? -way : way) * list.clientWidth * 0.8, 0);
    // A keyboard reaches every tile without them.
    const arrows = [-1, 1].map((way) => Object.assign(h("button", { part: "arrow", tabindex: -1, "aria-hidden": true, disabled: "" }, way < 0 ? "\u2039" : "\u203a"), { onclick: () => scroll(way) }));
    list.onscroll = () => {
      arrows[0].disabled = Math.abs(list.scrollLeft) < 8;
      arrows[1].disabled = Math.abs(list.scrollLeft) > list.scrollWidth - list.clientWidth - 8;
    };
    list.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && target.scrollIntoView({ block: "nearest", inline: "nearest" }));
    new ResizeObserver(list.onscroll).observe(list);
    if (!sheet) (sheet = new CSSStyleSheet()).replaceSync(STYLE);
    const root = row.shadowRoot ?? row.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [sheet];
    root.replaceChildren(h("section", heading ? { "aria-label": heading } : {}, h("h2", { part: "heading" }, heading), list, ...arrows));
    if (template) row.append(...tiles);
    else watch(list);
    row.dispatchEvent(new CustomEvent("multifr-drawn", { bubbles: true, detail: { items, request_id } }));
  }

  function optionsOf(row) {
    const options = { details: true };
    for (const name of [...TEXTS, ...LISTS]) {
      const text = row.getAttribute(name)?.trim();
      if (text) options[name.replace("-", "_")] = TEXTS.includes(name) ? text : split(text);
    }
    return options;
  }

  function split(text) {
    try {
      if (text[0] === "[") return JSON.parse(text);
    } catch {}
    return text.split(",").map((part) => part.trim()).filter(Boolean);
  }

  async function load(rows) {
    const asked = rows.map((row) => (row.asked = optionsOf(row)));
    try {
      const page = await post("page", (who) => ({ ...who, rows: asked }));
      rows.forEach((row, place) => row.asked === asked[place] && draw(row, page.rows[place]));
    } catch (error) {
      warn(error);
      // One row's mistake must not cost the page its others.
      const faulty = error.message.match(/^rows\[(\d+)\]/);
      if (faulty && rows.splice(faulty[1], 1).length && rows.length) load(rows);
    }
  }

  function loadWaiting() {
    if (document.prerendering) return document.addEventListener("prerenderingchange", loadWaiting);
    if (document.readyState === "loading") return document.addEventListener("DOMContentLoaded", loadWaiting);
    const rows = [...waiting].filter((row) => row.isConnected).sort((a, b) => (a.compareDocumentPosition(b) & 2 ? 1 : -1));
    waiting.clear();
    while (rows.length) load(rows.splice(0, 20));
  }

  function ask(row) {
    waiting.add(row);
    setTimeout(loadWaiting);
  }

  customElements.define("multifr-row", class extends HTMLElement {
    static observedAttributes = [...TEXTS, ...LISTS];
    connectedCallback() {
      if (JSON.stringify(this.asked) !== JSON.stringify(optionsOf(this))) ask(this);
    }
    attributeChangedCallback() {
      this.connectedCallback();
    }
  });

  // The page pushes commands onto `multifr`, which is a plain array for as long as this script has not come.

  const commands = {
    view: (item) => report("view", item),
    cart: (item, request) => report("cart", item, request),
    consent(given) {
      const had = consent;
      consent = given === true;
      if (had && !consent) session = settings.session || randomId();
      if (had || consent) keepSession();
    },
    token(jwt) {
      send();
      const bytes = jwt && Uint8Array.from(atob(jwt.split(".")[1].replace(/-/g, "+").replace(/_/g, "/")), (letter) => letter.charCodeAt(0));
      userId = jwt ? String(JSON.parse(new TextDecoder().decode(bytes)).sub) : undefined;
      token = jwt;
    },
  };

  function push(...calls) {
    for (const call of calls) {
      try {
        if (!Object.hasOwn(commands, call[0])) throw new Error(`there is no command ${call[0]}`);
        commands[call[0]](...call.slice(1));
      } catch (error) {
        warn(error);
      }
    }
  }

  const early = Array.isArray(window.multifr) ? window.multifr : [];
  window.multifr = { push };
  push(["token", settings.token], ["consent", Boolean(consent)], ...early);
})();
