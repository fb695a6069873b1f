// Congestion levels, drawn on a map of the segments and as a heat map. A cell is the response's row
// for one segment at one time, or undefined where it has none.

import {
  buildCategoryAxis,
  buildMapAxes,
  buildTimeAxis,
  buildVerticalLine,
} from "../../charts/axes.js";
import { createUpdatableChart } from "../../charts/chart.js";
import { BLUE, INK, isNarrow, ORANGE, SKY, VERMILION } from "../../charts/theme.js";
import { buildMarkers } from "../../charts/traces.js";
import { pluck } from "../../page/records.js";
import { formatTime, formatValue } from "../../page/formatting.js";

// By level. A line's width tells them apart as well as its colour does.
const LEVELS = [
  { name: "Unknown", color: "#C9D0D7", width: 2, dash: "dot" },
  { name: "1 Very smooth", color: BLUE, width: 2 },
  { name: "2 Smooth", color: SKY, width: 5 },
  { name: "3 Mild", color: ORANGE, width: 8 },
  { name: "4 Severe", color: VERMILION, width: 12 },
];
// Each level's colour holds from one edge of its part of the scale to the other.
const COLOUR_SCALE = LEVELS.flatMap(({ color }, level) => [
  [level / LEVELS.length, color],
  [(level + 1) / LEVELS.length, color],
]);
const MAX_LABELLED_SEGMENTS = 20; // segments

export const getLevel = (cell) => cell?.level ?? 0;
const isAlert = (cell) => (cell?.alert ?? "none") !== "none";

function describeCell(cell) {
  if (!cell) return "";
  const flow = `Flow ${formatValue(cell.flow)} of ${formatValue(cell.capacity)}`;
  return { lines: [cell.segment, formatTime(cell.time), LEVELS[getLevel(cell)].name, flow] };
}

/** {node, show(cells)}, which takes each segment's cell at one time. */
export function createSegmentMap(segments) {
  const label = "A map of the segments' levels";
  const height = Math.min(innerWidth, 480);
  const { node, redraw } = createUpdatableChart(label, [], buildMapLayout(segments), { height });
  return { node, show: (cells) => redraw(buildMapTraces(segments, cells)) };
}

const getMidpoint = (segment) => ({
  x: (segment.from_lon + segment.to_lon) / 2,
  y: (segment.from_lat + segment.to_lat) / 2,
});

function buildMapLayout(segments) {
  const style = { showarrow: false, font: { size: 10 }, bgcolor: "#ffffffd9", borderpad: 1 };
  const labels = segments.map((item) => ({ ...getMidpoint(item), text: item.segment, ...style }));
  const hasRoomForLabels = segments.length <= MAX_LABELLED_SEGMENTS && !isNarrow();
  return { ...buildMapAxes(segments[0].from_lat), annotations: hasRoomForLabels ? labels : [] };
}

function buildMapTraces(segments, cells) {
  const lines = LEVELS.map(({ name, ...line }, level) => {
    const subset = segments.filter((_, i) => getLevel(cells[i]) === level);
    // A null breaks the line. The first one keeps a level that has no segment in the legend.
    return {
      name,
      x: [null, ...subset.flatMap((item) => [item.from_lon, item.to_lon, null])],
      y: [null, ...subset.flatMap((item) => [item.from_lat, item.to_lat, null])],
      mode: "lines",
      line,
      hoverinfo: "skip",
      showlegend: level > 0 || subset.length > 0,
    };
  });
  const ends = buildMarkers(
    segments.flatMap((item) => [item.from_lon, item.to_lon]),
    segments.flatMap((item) => [item.from_lat, item.to_lat]),
    { color: "#fff", size: 12, line: { color: INK, width: 1.5 } },
    { hoverinfo: "skip", showlegend: false },
  );
  const middles = segments.map(getMidpoint);
  const hoverTargets = buildMarkers(
    pluck(middles, "x"),
    pluck(middles, "y"),
    { opacity: 0, color: "#fff" },
    { hovertext: cells.map(describeCell), hoverinfo: "text", showlegend: false },
  );
  return [...lines, ends, hoverTargets];
}

/**
 * {node, mark(time)}, which draws a line at a time. `cells` is by time, then by segment. `choose`
 * is given the index of a time that is clicked.
 */
export function createHeatMap(segments, times, cells, choose) {
  const bySegment = (show) => segments.map((_, i) => cells.map((now) => show(now[i])));
  const levels = {
    type: "heatmap",
    x: times,
    z: bySegment(getLevel),
    zmin: -0.5,
    zmax: LEVELS.length - 0.5,
    colorscale: COLOUR_SCALE,
    showscale: false,
    text: bySegment(describeCell),
    hoverinfo: "text",
    xgap: times.length <= 100 ? 1 : 0,
    ygap: 2,
  };
  const traces = [levels, buildAlertMarkers(cells)];
  const layout = {
    xaxis: buildTimeAxis({ showgrid: false }),
    yaxis: buildCategoryAxis(pluck(segments, "segment"), {
      showgrid: false,
      tickfont: { size: 11 },
    }),
    showlegend: false,
  };
  const { node, redraw } = createUpdatableChart(
    "Each segment's level at each time",
    traces,
    layout,
    {
      height: 70 + 24 * segments.length,
      onclick: ({ pointIndex: [, column] }) => choose(column),
    },
  );
  function mark(time) {
    redraw(traces, { ...layout, shapes: [buildVerticalLine(time, { color: INK, width: 2 })] });
  }
  return { node, mark };
}

function buildAlertMarkers(cells) {
  const alerted = cells.flatMap((now) =>
    now.flatMap((cell, y) => (isAlert(cell) ? [{ x: cell.time, y }] : [])),
  );
  const cross = { symbol: "x-thin", size: 6, line: { color: "#000", width: 1.5 } };
  return buildMarkers(pluck(alerted, "x"), pluck(alerted, "y"), cross, { hoverinfo: "skip" });
}
