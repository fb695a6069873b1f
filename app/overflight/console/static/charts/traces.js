// The traces that charts share.

import { pluck } from "../page/records.js";

export const buildLine = (name, x, y, color, style = {}) => ({
  name,
  x,
  y,
  mode: "lines",
  line: { color, ...style },
});

export const buildMarkers = (x, y, marker, more = {}) => ({
  x,
  y,
  mode: "markers",
  marker,
  ...more,
});

/** The 90 % interval of some responses in decibels. */
export const buildIntervalBand = (x, rows, color) => ({
  name: "90 % interval",
  x: [...x, ...x.toReversed()],
  y: [...pluck(rows, "upper_db"), ...pluck(rows, "lower_db").toReversed()],
  mode: "none",
  fill: "toself",
  fillcolor: `${color}30`,
  hoverinfo: "skip",
});
