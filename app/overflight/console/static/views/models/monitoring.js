// How a task's active model does in service: its accuracy on outcomes, and its inputs' drift.

import { fetchJson } from "../../api/client.js";
import { buildAxis, buildDayAxis } from "../../charts/axes.js";
import { createChart } from "../../charts/chart.js";
import {
  createBars,
  createFigure,
  createFigureRow,
  createLink,
  createNote,
  createPanel,
  createWarningList,
} from "../../page/blocks.js";
import { el } from "../../page/dom.js";
import { pluck } from "../../page/records.js";
import { formatCount, formatNumber, formatPercent, formatTitle } from "../../page/formatting.js";

export async function renderMonitoring(task) {
  const health = await fetchJson({ path: `/v1/models/${task}/monitoring` });
  const retrain = ["It is time to retrain: ", el("code", `overflight retrain ${task}`)];
  return [
    health.retrain && createPanel("", el("p.error", retrain), createWarningList(health.reasons)),
    el(
      "div.halves",
      createPanel("Live accuracy", renderLiveAccuracy(health)),
      createPanel("Drift", renderDrift(health.inputs)),
    ),
  ];
}

function renderLiveAccuracy({
  unit,
  accuracy: { outcomes, outliers, error, bias, coverage },
  days,
}) {
  if (!unit) return createNote("This task has no measurable outcome.");
  if (!outcomes) {
    const historyLink = createLink("history", "history");
    return createNote(
      "No outcome has been entered for this version. Open a request in the ",
      historyLink,
      ", and enter what was measured.",
    );
  }
  const traces = [...Map.groupBy(days, (day) => day.version)].map(([name, subset]) => ({
    name,
    x: pluck(subset, "day"),
    y: pluck(subset, "error"),
    mode: "lines+markers",
  }));
  const layout = {
    xaxis: buildDayAxis(pluck(days, "day")),
    yaxis: buildAxis(`Mean error (${unit})`, { rangemode: "tozero" }),
  };
  return [
    createNote(`On the latest ${formatCount(outcomes, "outcome")}.`),
    outliers > 0 &&
      createNote(`The error and the bias exclude ${formatCount(outliers, "outlier")}.`),
    createFigureRow(
      createFigure(formatNumber(error, 1), unit, "Mean error"),
      createFigure(formatNumber(bias, 1), unit, "Bias"),
      coverage != null && createFigure(formatPercent(coverage), "", "In the 90 % interval"),
    ),
    createChart("The mean error on each day", traces, layout, { height: 240 }),
  ];
}

function renderDrift(inputs) {
  const rows = Object.entries(inputs).map(([name, { shift, unseen }]) => ({
    label: formatTitle(name),
    fraction: shift,
    text: formatPercent(shift) + (unseen ? `, ${formatPercent(unseen)} unseen` : ""),
    highlighted: true,
  }));
  if (!rows.length) {
    return createNote(
      "Drift sets the latest requests against the training rows. There are too few of one or the other so far.",
    );
  }
  return [
    createNote(
      "The share of the latest requests that would have to change for them to match the training rows.",
    ),
    createBars(rows.sort((a, b) => b.fraction - a.fraction)),
  ];
}
