// How good a model was when it was trained. Its card's `scores` are by method, then by measure.
// "model" is the model itself, and a method such as "model, no flight time" is the same one under
// other conditions.

import { createBars, createNote, createPanel } from "../page/blocks.js";
import { el } from "../page/dom.js";
import { mapValues } from "../page/records.js";
import { createTable } from "../page/table.js";
import {
  formatCount,
  formatLabel,
  formatNumber,
  formatPercent,
  formatTitle,
  splitNameAndUnit,
} from "../page/formatting.js";

const FRACTION_MEASURES = /within|coverage|accuracy/; // the measures that are scored from 0 to 1

/** The first measure, such as "sel_rmse_db". An untested model has none. */
const getMainMeasure = ({ scores }) => Object.keys(scores.model ?? {})[0];

/** "sel", if the main measure is "sel_rmse_db". */
export const getMainMetric = (card) => getMainMeasure(card)?.split("_")[0];

/** The rows that the scores were taken on. */
const formatTestRowCount = ({ basis, scored_rows }) =>
  formatCount(scored_rows, basis === "simulated" ? "later simulated row" : "later row");

/** The main measure, in a few words. */
export function formatMainScore(card) {
  const measure = getMainMeasure(card);
  if (!measure) return "Not tested";
  const [name, unit] = splitNameAndUnit(measure);
  return `${name} ${formatNumber(card.scores.model[measure])} ${unit}`;
}

/** The main measure, beside the baselines'. */
export function renderAccuracy(card) {
  const measure = getMainMeasure(card);
  if (measure)
    return el("div.accuracy", describeScores(card, measure), createBaselineBars(card, measure));
  const command = el("code", `overflight train ${card.task} FILE`);
  return createNote("Its accuracy on your data is unknown until you run ", command, ".");
}

function describeScores(card, measure) {
  const { scores, facts } = card;
  const [name, unit] = splitNameAndUnit(measure);
  const coverage = Object.keys(scores.model).find((item) => item.endsWith("coverage"));
  const variantNotes = Object.keys(scores)
    .filter((method) => method.startsWith("model, "))
    .map((method) => {
      const condition = method.replace("model,", "With");
      return ` ${condition}, ${name} is ${formatNumber(scores[method][measure])}\u00a0${unit}.`;
    });
  const caveat = facts[getMainMetric(card)]; // a model may say how it came by a metric
  return createNote(
    `${name} on ${formatTestRowCount(card)}.`,
    coverage && ` The 90\u00a0% interval held ${formatPercent(scores.model[coverage])}.`,
    variantNotes,
    caveat && ` It ${caveat}.`,
  );
}

function createBaselineBars({ scores }, measure) {
  const [, unit] = splitNameAndUnit(measure);
  const baselines = Object.keys(scores)
    .map((method) => ({ method, score: scores[method][measure] }))
    .filter(({ method, score }) => score != null && !method.includes(","));
  const maximum = Math.max(...baselines.map(({ score }) => score));
  return createBars(
    baselines.map(({ method, score }) => ({
      label: method === "model" ? "This model" : formatLabel(method),
      fraction: score / maximum,
      text: `${formatNumber(score)} ${unit}`,
      highlighted: method === "model",
    })),
  );
}

/** Every measure of every method, and the rows that training excluded. */
export function createScoresPanel(card) {
  const { scores, set_aside } = card;
  if (!scores.model) return null;
  const rows = Object.keys(scores.model).map((measure) => ({
    measure: formatTitle(measure),
    isFraction: FRACTION_MEASURES.test(measure),
    ...mapValues(scores, (subset) => subset[measure]),
  }));
  const methods = Object.keys(scores).map((name) => ({
    name,
    show: (row) => (row.isFraction ? formatPercent(row[name], 1) : formatNumber(row[name])),
  }));
  return createPanel(
    "Accuracy when it was trained",
    createNote(`On ${formatTestRowCount(card)}, after training on the earlier ones alone.`),
    createTable("Scores", ["measure", ...methods], rows, { sortable: false }),
    Object.entries(set_aside).map(([reason, quantity]) =>
      createNote(`Excluded ${formatCount(quantity, "row")}: ${reason}.`),
    ),
  );
}
