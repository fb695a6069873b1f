// Named values, one under another, with their intervals.

import { pluck } from "../page/records.js";
import { buildAxis, buildCategoryAxis } from "./axes.js";
import { createChart } from "./chart.js";
import { BLUE, VERMILION } from "./theme.js";
import { buildMarkers } from "./traces.js";

/** A row is {name, value}, and may have `lower`, `upper` and `highlighted`. */
export function createIntervalChart(label, rows, measure) {
  function buildTrace(highlighted, color, symbol) {
    const subset = rows.filter((row) => Boolean(row.highlighted) === highlighted);
    const indices = subset.map((row) => rows.indexOf(row));
    const getErrorLengths = (end) => subset.map((row) => Math.abs(row[end] - row.value));
    const error_x = {
      array: getErrorLengths("upper"),
      arrayminus: getErrorLengths("lower"),
      color,
      width: 0,
      thickness: 3,
    };
    const marker = { color, symbol, size: 11 };
    return buildMarkers(pluck(subset, "value"), indices, marker, { error_x, hoverinfo: "x" });
  }
  const traces = [buildTrace(false, BLUE, "circle"), buildTrace(true, VERMILION, "diamond")];
  const layout = {
    xaxis: buildAxis(measure, { tickformat: ",~f" }),
    yaxis: buildCategoryAxis(pluck(rows, "name")),
    showlegend: false,
    hovermode: "y",
  };
  return createChart(label, traces, layout, { height: 70 + 30 * rows.length });
}
