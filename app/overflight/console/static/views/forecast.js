// A monitor's readings, and the forecast that follows them.

import { fetchActiveModel, fetchSampleFile } from "../api/catalog.js";
import { buildAxis, buildTimeAxis } from "../charts/axes.js";
import { createChart } from "../charts/chart.js";
import { BLUE, INK } from "../charts/theme.js";
import { buildIntervalBand, buildLine } from "../charts/traces.js";
import { createPredictionForm, getPredictPath } from "../forms/prediction.js";
import { createHeading, createNote, createPanel, createSidebarLayout } from "../page/blocks.js";
import { pluck } from "../page/records.js";
import { createCollapsedTable, defineTimeColumn } from "../page/table.js";
import { renderPrediction } from "../tasks/predictions.js";
import { createModelBanner, createSimulatedInputBanner } from "../tasks/basis.js";
import { createLogPanel, selectLatestReadings } from "./forecast/log.js";

const DAYS_SHOWN = 2;
const COLUMNS = [defineTimeColumn("time"), "level_db", "lower_db", "upper_db"];

export default async function renderForecastView() {
  const model = await fetchActiveModel("forecast");
  const sample = await fetchSampleFile("forecast");
  let sampleReadings; // as the form holds them, in JSON: any others are the user's own
  const isSample = (request) => JSON.stringify(request.readings) === sampleReadings;
  const form = await createPredictionForm(
    model,
    (response, request) => [
      isSample(request) && createSimulatedInputBanner(),
      renderResponse(response, request),
    ],
    { buildCall: (json) => ({ path: getPredictPath("forecast"), json, example: isSample(json) }) },
  );
  form.set({ horizon: Math.ceil(model.card.facts.longest_horizon / 2) });
  const log = createLogPanel({
    sample,
    getTypedMonitor: () => form.values().monitor,
    take(chosen, file) {
      form.set(chosen);
      if (file === sample) sampleReadings = JSON.stringify(form.values().readings);
      form.submit();
    },
  });
  return [
    createHeading("Forecast", model.summary),
    createSidebarLayout([log, createPanel("", form.node)], form.result),
  ];
}

function renderResponse(response, request) {
  const { steps } = response;
  const readings = selectLatestReadings(request.readings, DAYS_SHOWN);
  const traces = [
    buildLine("Readings", pluck(readings, "time"), pluck(readings, "level_db"), INK, { width: 1 }),
    buildIntervalBand(pluck(steps, "time"), steps, BLUE),
    buildForecastTrace(steps),
  ];
  const layout = { xaxis: buildTimeAxis(), yaxis: buildAxis("Level (dB)"), hovermode: "x" };
  return [
    createModelBanner(response),
    createPanel("", renderPrediction(response)),
    createPanel(
      `Readings and forecast at ${request.monitor}`,
      createNote("The last two days are drawn, on the readings' own clock."),
      createChart("The readings, then the forecast and its interval", traces, layout, {
        height: 400,
      }),
      createCollapsedTable("Forecast", COLUMNS, steps),
    ),
  ];
}

function buildForecastTrace(steps) {
  const buildTrace = buildLine("Forecast", pluck(steps, "time"), pluck(steps, "level_db"), BLUE, {
    width: 2.5,
  });
  if (steps.length > 1) return buildTrace;
  // One step has no width to draw a band or a line in.
  const [{ level_db, lower_db, upper_db }] = steps;
  const error_y = { array: [upper_db - level_db], arrayminus: [level_db - lower_db] };
  return { ...buildTrace, mode: "markers", marker: { color: BLUE, size: 9 }, error_y };
}
