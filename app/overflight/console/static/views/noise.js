// One flight's level, how it falls with distance, and other types in its place.

import { fetchActiveModel } from "../api/catalog.js";
import { fetchJson } from "../api/client.js";
import { buildAxis } from "../charts/axes.js";
import { createChart } from "../charts/chart.js";
import { BLUE, INK, VERMILION } from "../charts/theme.js";
import { buildIntervalBand, buildLine, buildMarkers } from "../charts/traces.js";
import { createFormView } from "../forms/form.js";
import { createPredictionForm } from "../forms/prediction.js";
import { createNote, createPanel } from "../page/blocks.js";
import { pluck } from "../page/records.js";
import { createSlot } from "../page/slots.js";
import { createCollapsedTable } from "../page/table.js";
import { formatLabel } from "../page/formatting.js";
import { renderPrediction } from "../tasks/predictions.js";
import { createModelBanner } from "../tasks/basis.js";
import { createTypeComparison, predictVariations } from "../tasks/comparison.js";

const DEFAULT_TYPES = ["A20N", "A320", "A321", "B738", "B38M", "E190", "B789", "B77W", "B744"];
// Ten to each factor of ten, from 100 m.
const DISTANCES_M = Array.from({ length: 20 }, (_, step) => Math.round(100 * 10 ** (step / 10)));
const TICKS_M = [100, 200, 500, 1000, 2000, 5000, 10_000];
const COLUMNS = [
  "distance_m",
  "level_db",
  "lower_db",
  "upper_db",
  { name: "doc_29_db", title: "Doc 29 (dB)" },
];

const toPoint = ({ level_db, lower_db, upper_db }) => ({
  value: level_db,
  lower: lower_db,
  upper: upper_db,
});

export default async function renderNoiseView() {
  const model = await fetchActiveModel("noise");
  const compare = createTypeComparison(model, {
    defaultTypes: DEFAULT_TYPES,
    toPoint,
    remark: "Each type on the same path.",
  });
  const show = (response, request) => {
    const measure = `${formatLabel(response.metric)} (dB)`;
    return [
      createModelBanner(response),
      createPanel("", renderPrediction(response)),
      createPanel(
        "Level against distance",
        createSlot(() => renderDistanceCurve(request, response, measure)),
      ),
      compare(request, response, measure),
    ];
  };
  const form = await createPredictionForm(model, show, { also: ["monitor", "metric"] });
  return createFormView("Noise", model.summary, form);
}

/** A request may leave its distance and height to what the model knows of its monitor. */
const hasGeometry = (request) => request.distance_m != null && request.height_m != null;

/** The model's response and Doc 29's at each distance, at the request's angle above the horizon. */
async function predictLevelsByDistance(request, { model, basis }) {
  const sine = hasGeometry(request) ? request.height_m / request.distance_m : 1;
  const rows = DISTANCES_M.map((distance_m) => ({
    ...request,
    distance_m,
    height_m: distance_m * sine,
  }));
  const [subset, physics] = await Promise.all([
    predictVariations(model, rows),
    basis !== "physics" && fetchJson({ path: "/v1/tables/noise/physics", json: { rows } }),
  ]);
  return { own: subset, doc29: physics ? physics.rows : subset };
}

async function renderDistanceCurve(request, response, measure) {
  const isPhysics = response.basis === "physics";
  const { own: subset, doc29 } = await predictLevelsByDistance(request, response);
  const rows = subset.map((row, i) => ({
    distance_m: DISTANCES_M[i],
    ...row,
    doc_29_db: doc29[i].level_db,
  }));
  const diamond = { color: VERMILION, symbol: "diamond", size: 12 };
  const traces = [
    buildIntervalBand(DISTANCES_M, subset, BLUE),
    buildLine(isPhysics ? "Doc 29" : "This model", DISTANCES_M, pluck(subset, "level_db"), BLUE),
    !isPhysics &&
      buildLine("Doc 29", DISTANCES_M, pluck(doc29, "level_db"), INK, { dash: "dash", width: 1.5 }),
    hasGeometry(request) &&
      buildMarkers([request.distance_m], [response.level_db], diamond, { name: "This flight" }),
  ].filter(Boolean);
  const layout = {
    xaxis: buildAxis("Slant distance (m)", { type: "log", tickvals: TICKS_M, tickformat: "," }),
    yaxis: buildAxis(measure),
    hovermode: "x",
  };
  return [
    createNote(
      hasGeometry(request)
        ? "At this flight's angle above the horizon."
        : "For a flight straight overhead.",
      isPhysics && " Until it is trained, the model is Doc 29's curve.",
      doc29[0].error && " Doc 29 has no curve for this type.",
    ),
    createChart(`${measure} against distance`, traces, layout),
    createCollapsedTable("Levels by distance", COLUMNS, rows),
  ];
}
