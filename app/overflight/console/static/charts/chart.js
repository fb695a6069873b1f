// A Plotly chart that draws once it is on the page, and follows its width.

import { el } from "../page/dom.js";
import { mapValues } from "../page/records.js";
import { renderError } from "../page/slots.js";
import { THEME } from "./theme.js";

const FONT = { ...THEME.layout.font, family: getComputedStyle(document.body).fontFamily };
const CONFIG = { displayModeBar: false, showTips: false };

let loading;

/** Plotly is large, so it is loaded when the first chart is drawn. */
function loadPlotly() {
  loading ??= new Promise((resolve, reject) => {
    const onload = () => resolve(window.Plotly);
    const onerror = () => reject(new Error("The charts could not be loaded. Reload the page."));
    document.head.append(el("script", { src: THEME.plotly, onload, onerror }));
  });
  return loading;
}

/** Plotly reads tags in any label, so every string is escaped. {lines: [...]} is one label. */
function escapeLabels(value) {
  if (typeof value === "string") return value.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  if (Array.isArray(value)) return value.map(escapeLabels);
  if (value?.constructor !== Object) return value;
  if (value.lines) return escapeLabels(value.lines).join("<br>");
  return mapValues(value, escapeLabels);
}

const drawnNodes = new Set();

/** Plotly holds on to a chart until it is told that the chart has gone. */
function purgeRemovedCharts(Plotly) {
  for (const node of drawnNodes) {
    if (node.isConnected) continue;
    drawnNodes.delete(node);
    Plotly.purge(node);
  }
}

/** {node, redraw(traces, layout)}. `onclick` is given the point that was clicked. */
export function createUpdatableChart(label, traces, layout, { height = 340, onclick } = {}) {
  const node = el("div.chart", { role: "img", "aria-label": label, "aria-busy": "true" });
  node.style.height = `${height}px`;

  async function draw() {
    const Plotly = await loadPlotly();
    if (!node.clientWidth) return;
    const fullLayout = { ...THEME.layout, font: FONT, ...layout, width: node.clientWidth, height };
    // On a touch screen, dragging has to scroll the page.
    if (matchMedia("(pointer: coarse)").matches) fullLayout.dragmode = false;
    await Plotly.react(node, escapeLabels(traces), escapeLabels(fullLayout), CONFIG);
    if (onclick && !drawnNodes.has(node))
      node.on("plotly_click", ({ points }) => onclick(points[0]));
    purgeRemovedCharts(Plotly);
    drawnNodes.add(node);
    node.removeAttribute("aria-busy");
  }
  const drawOrExplain = () => draw().catch((error) => node.replaceWith(renderError(error)));

  function redraw(otherTraces, otherLayout = layout) {
    traces = otherTraces;
    layout = otherLayout;
    drawOrExplain();
  }

  new ResizeObserver(drawOrExplain).observe(node);
  return { node, redraw };
}

export const createChart = (label, traces, layout, options) =>
  createUpdatableChart(label, traces, layout, options).node;
