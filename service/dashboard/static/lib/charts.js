// Plotly charts inside the page's <figure> elements. Legends are ordinary HTML, which wraps on a phone.

import { byId, empty, h, named, render } from "./dom.js";

const SERIES_COLOURS = 8;
const DOTS_UP_TO = 12;

// As many decimals as small shares need.
export const PERCENT_TICKS = ".3~p";

let plotly;

/** Its 5 MB load after the first screen, which needs none of them. */
function loadPlotly() {
  plotly ??= new Promise((resolve, reject) => {
    const script = h("script", { src: "dashboard/static/plotly.min.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      plotly = undefined;
      reject(new Error("The chart could not be loaded."));
    };
    document.head.append(script);
  });
  return plotly;
}

/** Plotly reads a subset of HTML, links included, in all of its text. */
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const resolved = (colour) => getComputedStyle(document.documentElement).getPropertyValue(colour);

export const seriesColour = (index) => `--series-${(index % SERIES_COLOURS) + 1}`;
export const swatch = (colour) => h("span.key", { style: `background: var(${colour})` });

/** A series without a name stays out of the legend. `hovers` holds each point's text. */
function series(name, colour, x, y, hovers, trace) {
  const hover = hovers.length ? { hovertext: hovers.map(asText), hovertemplate: "%{hovertext}<extra></extra>" } : { hoverinfo: "skip" };
  return { name, colour, trace: { x, y, ...hover, ...trace } };
}

export function line(name, colour, x, y, hovers, { dash = "solid", shape = "linear" } = {}) {
  const mode = dash === "solid" && x.length <= DOTS_UP_TO ? "lines+markers" : "lines";
  return series(name, colour, x, y, hovers, { mode, line: { color: resolved(colour), width: dash === "solid" ? 2.25 : 1.5, dash, shape } });
}

export function dots(name, colour, x, y, hovers, marker = {}) {
  return series(name, colour, x, y, hovers, { mode: "markers", cliponaxis: false, marker: { color: resolved(colour), size: 9, ...marker } });
}

export function bars(name, colour, x, y, hovers) {
  return series(name, colour, x, y, hovers, { type: "bar", marker: { color: resolved(colour) } });
}

function axis({ title, ...options }) {
  const rule = resolved("--rule");
  const titled = title && { title: { text: title, standoff: 10 } };
  return { gridcolor: rule, linecolor: rule, zeroline: false, automargin: true, fixedrange: true, nticks: 6, exponentformat: "none", ...titled, ...options };
}

function layout(x, y) {
  const { fontFamily } = getComputedStyle(document.body);
  return {
    xaxis: axis({ showgrid: false, showline: true, ...x }),
    yaxis: axis(y),
    margin: { l: 8, r: 12, t: 8, b: 8 },
    font: { family: fontFamily, size: 12, color: resolved("--quiet") },
    hoverlabel: { bgcolor: resolved("--card"), bordercolor: resolved("--faint"), font: { family: fontFamily, color: resolved("--ink") } },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    barmode: "stack",
    showlegend: false,
    dragmode: false,
  };
}

/** With nothing to draw, the figure says `otherwise`. A `note` stands below the legend. */
export async function drawChart(id, allSeries, { x = {}, y = {}, otherwise, note }) {
  const figure = byId(id);
  if (!figure.querySelector(".plot")) {
    figure.append(h("div.plot", { role: "img", "aria-label": figure.querySelector("h3").textContent }), h("div.below"));
  }
  const [plot, below] = [".plot", ".below"].map((part) => figure.querySelector(part));
  const entries = allSeries.filter(({ name }) => name).map(({ name, colour }) => h("li", swatch(colour), named(name)));
  plot.hidden = !allSeries.length;
  render(below, allSeries.length ? [h("ul.legend", entries), note && h("p.quiet", note)] : empty(otherwise));
  if (plot.hidden) return;
  try {
    const traces = allSeries.map(({ trace }) => trace);
    await (await loadPlotly()).react(plot, traces, layout(x, y), { displayModeBar: false, responsive: true });
  } catch (error) {
    render(below, empty(error.message));
  }
}
