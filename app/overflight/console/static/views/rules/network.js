// The belief network: a box of probabilities for each node, and arrows between the boxes.

import { createBars, createNote } from "../../page/blocks.js";
import { createSvgElement, el, setChildren } from "../../page/dom.js";
import { formatLabel, formatPercent } from "../../page/formatting.js";

const STATES_SHOWN = 5;
const ARROWHEAD_GAP_PX = 8; // above a box, for an arrow's head

export function renderNetwork({ nodes, edges, bands, metric }, evidence) {
  const boxes = new Map(
    nodes.map((node) => [node.name, createNodeBox(node, node.name in evidence, bands, metric)]),
  );
  // Nodes come with the band's parents first, then the band, then the other nodes.
  const all = [...boxes.values()];
  const bandAt = nodes.findIndex((node) => node.name === "band");
  const rows = [all.slice(0, bandAt), all.slice(bandAt)].map((row) => el("div.rank", row));
  const arrows = createSvgElement("svg", { "aria-hidden": "true" });
  const container = el("div.network", arrows, rows);
  function draw() {
    const paths = edges.map((edge) => createArrow(edge, edges, boxes));
    setChildren(arrows, paths);
  }
  new ResizeObserver(draw).observe(container);
  return container;
}

function createNodeBox(
  { name, parents, states, shares: probabilities },
  isObserved,
  bands,
  metric,
) {
  const isBand = name === "band";
  const maximum = Math.max(...probabilities);
  const all = states.map((state, i) => ({
    label: isBand ? `${state}  ${bands[state]}` : state,
    fraction: probabilities[i],
    text: formatPercent(probabilities[i]),
    highlighted: probabilities[i] === maximum,
  }));
  const possible = all.filter((state) => state.fraction > 0);
  const shown = isBand
    ? all
    : possible.sort((a, b) => b.fraction - a.fraction).slice(0, STATES_SHOWN);
  const others = possible.length - shown.length;
  return el(
    `section.node${isBand ? ".outcome" : ""}${isObserved ? ".given" : ""}`,
    { "aria-label": formatLabel(name) },
    el(
      "h3",
      isBand ? `Band of ${formatLabel(metric)}` : formatLabel(name),
      isObserved && el("span.tag", "known"),
    ),
    createBars(shown),
    others > 0 && createNote(`and ${others} more`),
    parents.length > 0 &&
      el("p.note.parents", `Follows from ${parents.map(formatLabel).join(", ").toLowerCase()}`),
  );
}

const getCentreX = (box) => box.offsetLeft + box.offsetWidth / 2;

/** The arrows into a box are spread along its top, in the order that keeps them from crossing. */
function getArrowEnd(edge, edges, boxes) {
  const to = boxes.get(edge.to);
  const arriving = edges
    .filter((item) => item.to === edge.to)
    .sort((a, b) => getCentreX(boxes.get(a.from)) - getCentreX(boxes.get(b.from)));
  const x = to.offsetLeft + (to.offsetWidth * (arriving.indexOf(edge) + 1)) / (arriving.length + 1);
  return { x, y: to.offsetTop - ARROWHEAD_GAP_PX };
}

/** From the middle of a box's foot to the row below. */
function buildDownwardCurve(from, end) {
  const x = getCentreX(from);
  const y = from.offsetTop + from.offsetHeight;
  const halfway = (y + end.y) / 2;
  return `M${x},${y}C${x},${halfway} ${end.x},${halfway} ${end.x},${end.y}`;
}

/** From a box's top right corner, over its row. A longer arc is higher. */
function buildArc(from, end) {
  const x = from.offsetLeft + from.offsetWidth - 10;
  const y = from.offsetTop;
  const rise = Math.min(18 + Math.abs(end.x - x) / 12, 64);
  return `M${x},${y}C${x},${y - rise} ${end.x},${end.y - rise} ${end.x},${end.y}`;
}

function createArrow(edge, edges, boxes) {
  const from = boxes.get(edge.from);
  const end = getArrowEnd(edge, edges, boxes);
  const inOneRow = from.offsetTop === boxes.get(edge.to).offsetTop;
  const shaft = createSvgElement("path", {
    d: inOneRow ? buildArc(from, end) : buildDownwardCurve(from, end),
    fill: "none",
  });
  const head = createSvgElement("path", { d: `M${end.x - 4},${end.y}h8l-4,7z` });
  return createSvgElement("g", edge.to === "band" ? { class: "cause" } : {}, shaft, head);
}
