// The demo has no key, so this page can read an item and the audit itself. A real shop's server would do both.

const find = (selector, root = document) => root.querySelector(selector);
const tell = (...command) => (window.multifr ??= []).push(command);
const read = (path) => fetch(path).then((reply) => (reply.ok ? reply.json() : Promise.reject(new Error(path))));
const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);

async function productPage(itemId) {
  const page = find("#product").content.cloneNode(true);
  const { title, numbers, metadata, groups } = await read(`/items/${encodeURIComponent(itemId)}`);
  find("h1", page).textContent = title ?? itemId;
  find("#about", page).textContent = [`€${numbers.price.toFixed(2)}`, groups.seller, groups.provider].filter(Boolean).join(" · ");
  if (metadata.image) find("img", page).src = metadata.image;
  find("multifr-row", page).setAttribute("context", JSON.stringify([itemId]));
  find("button", page).onclick = () => {
    tell("cart", itemId);
    find("[role=status]").textContent = "The service has heard of it.";
  };
  tell("view", itemId);
  return page;
}

async function showAudit() {
  const { lists, producer } = await read("/audit/fairness?placement=storefront");
  // The audit gives no clicks of fewer than ten people, so yours are counted with the simulated shoppers'.
  const everywhere = (await read("/audit/fairness")).producer;
  const total = ({ attributes }, field) => Math.round((attributes.popularity?.groups ?? []).reduce((sum, group) => sum + group[field], 0));
  const independent = producer.attributes.provider?.groups.find(({ group }) => group === "independent");
  const figures = {
    "Rows served": lists,
    "Tiles seen": total(producer, "impressions"),
    "Exposure of little-known items": percent(producer.under_shown.exposure_share),
    ...(independent && { "Exposure of independents": percent(independent.exposure_share) }),
    "Clicks, with the simulated shoppers'": total(everywhere, "clicks"),
  };
  const cell = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  find("#figures").replaceChildren(...Object.entries(figures).flatMap(([name, value]) => [cell("dt", name), cell("dd", value)]));
}

async function keepShowingAudit() {
  if (!document.hidden) await showAudit().catch(console.warn);
  setTimeout(keepShowingAudit, 3000);
}

find("#consent").checked = document.cookie.includes("multifr_session=");
find("#consent").onchange = ({ target }) => tell("consent", target.checked);
keepShowingAudit();

const itemId = new URLSearchParams(location.search).get("item");
const home = () => find("#home").content.cloneNode(true);
find("main").append(itemId ? await productPage(itemId).catch(home) : home());
