// Each task's response, summarised.

import { createBars, createFigure, createFigureRow, createWarningList } from "../page/blocks.js";
import { el } from "../page/dom.js";
import {
  formatCount,
  formatLabel,
  formatNumber,
  formatPercent,
  formatTime,
} from "../page/formatting.js";

const formatInterval = (lower, upper, decimals) =>
  `${formatNumber(lower, decimals)} to ${formatNumber(upper, decimals)}`;

const createLevelFigures = ({ level_db, lower_db, upper_db }, meaning) => [
  createFigure(formatNumber(level_db, 1), "dB", meaning),
  createFigure(formatInterval(lower_db, upper_db, 1), "", "90 % interval"),
];

const createProbabilityBars = (probabilities, mostProbable) =>
  createBars(
    Object.entries(probabilities).map(([name, fraction]) => ({
      label: formatLabel(name),
      fraction,
      text: formatPercent(fraction),
      highlighted: name === mostProbable,
    })),
  );

const SUMMARY_RENDERERS = {
  noise: (response) => createFigureRow(createLevelFigures(response, formatLabel(response.metric))),
  fuel: ({ fuel_kg, lower_kg, upper_kg, co2_kg }) =>
    createFigureRow(
      createFigure(formatNumber(fuel_kg, 0), "kg", "Fuel"),
      createFigure(formatInterval(lower_kg, upper_kg, 0), "", "90 % interval"),
      createFigure(formatNumber(co2_kg, 0), "kg", "CO₂"),
    ),
  congestion: ({ level, label, probabilities }) => [
    createFigureRow(createFigure(formatLabel(label), "", `Level ${level} of 4`)),
    createProbabilityBars(probabilities, label),
  ],
  forecast: ({ steps }) => createFigureRow(createLevelFigures(steps[0], formatTime(steps[0].time))),
  rules: ({ band, metric, events, probabilities }) => [
    createFigureRow(
      createFigure(
        `Band ${band}`,
        "",
        `${formatLabel(metric)}, from ${formatCount(events, "similar event")}`,
      ),
    ),
    createProbabilityBars(probabilities, band),
  ],
};

const LINE_FORMATTERS = {
  noise: ({ metric, level_db }) => `${formatLabel(metric)} ${formatNumber(level_db, 1)}\u00a0dB`,
  fuel: ({ fuel_kg }) => `${formatNumber(fuel_kg, 0)}\u00a0kg`,
  congestion: ({ level, label }) => `${level} ${formatLabel(label)}`,
  forecast: ({ steps }) => `Next ${formatNumber(steps[0].level_db, 1)}\u00a0dB`,
  rules: ({ metric, band }) => `${formatLabel(metric)} band\u00a0${band}`,
};

/** For a row of the history. */
export const formatPrediction = (response) => LINE_FORMATTERS[response.model.task]?.(response);

export const renderJson = (value) => el("pre", { tabindex: 0 }, JSON.stringify(value, null, 2));

/** Its main figures and its warnings. A task with no summary of its own is shown as JSON. */
export const renderPrediction = (response) =>
  el(
    "div.stack.answer",
    (SUMMARY_RENDERERS[response.model.task] ?? renderJson)(response),
    createWarningList(response.warnings),
  );
