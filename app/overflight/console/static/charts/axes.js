// Axes, and lines across them, for a chart's layout.

import { isNarrow, THEME } from "./theme.js";

const MAX_NAME_LENGTH = 26; // characters

export const buildAxis = (text, more = {}) => ({
  ...THEME.axis,
  title: { ...THEME.axis.title, text },
  ...more,
});

export const buildTimeAxis = (more = {}) =>
  buildAxis("", {
    type: "date",
    hoverformat: "%Y-%m-%d %H:%M",
    tickangle: 0,
    nticks: isNarrow() ? 3 : 0, // 0 leaves it to Plotly
    ...more,
  });

/** A few days get a tick each: Plotly would put ticks between them, and so repeat their names. */
export function buildDayAxis(dates) {
  const days = [...new Set(dates)];
  return buildTimeAxis({
    tickformat: "%e %b",
    hoverformat: "%Y-%m-%d",
    tickvals: days.length < (isNarrow() ? 5 : 8) ? days : null,
  });
}

const truncate = (name) =>
  name.length > MAX_NAME_LENGTH ? `${name.slice(0, 12)}…${name.slice(-13)}` : name;

/** Names from the top down, placed by number: long ones are cut, and may then be alike. */
export const buildCategoryAxis = (names, more = {}) =>
  buildAxis("", {
    tickvals: [...names.keys()],
    ticktext: names.map(truncate),
    range: [names.length - 0.5, -0.5],
    showgrid: true,
    ticks: "",
    fixedrange: true,
    ticklabelstandoff: 6,
    ...more,
  });

/** Longitude and latitude on plain axes, with a kilometre as long one way as the other. */
export function buildMapAxes(latitude) {
  const degrees = { ticksuffix: "°", hoverformat: ".3f" };
  const scaleratio = 1 / Math.cos((latitude * Math.PI) / 180);
  return {
    xaxis: buildAxis("", degrees),
    yaxis: buildAxis("", { ...degrees, scaleanchor: "x", scaleratio }),
  };
}

export const buildVerticalLine = (x, line) => ({
  type: "line",
  line,
  x0: x,
  x1: x,
  yref: "paper",
  y0: 0,
  y1: 1,
});

export const buildHorizontalLine = (y, line) => ({
  type: "line",
  line,
  y0: y,
  y1: y,
  xref: "paper",
  x0: 0,
  x1: 1,
});
