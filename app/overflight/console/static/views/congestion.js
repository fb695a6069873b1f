// Segments on a map at one time, every segment at every time, and the alerts.

import { fetchJsonCached, fetchRouteSpec } from "../api/catalog.js";
import { fetchJson } from "../api/client.js";
import { createFormView } from "../forms/form.js";
import { createOperationForm } from "../forms/operation.js";
import { createNote, createPanel, createWarningList } from "../page/blocks.js";
import { el, setChildren } from "../page/dom.js";
import { createSlot } from "../page/slots.js";
import { createCollapsedTable, createTable, defineTimeColumn } from "../page/table.js";
import { formatLabel, formatTime } from "../page/formatting.js";
import { createModelBanner } from "../tasks/basis.js";
import { createHeatMap, createSegmentMap, getLevel } from "./congestion/airspace.js";

const PATH = "/v1/congestion/tracks";
const READING_OPTIONS = ["sheet", "encoding", "decimal"];
const MAX_SEGMENT_COUNT = 10_000;
const LEVEL_COLUMNS = [
  "segment",
  defineTimeColumn("time"),
  "level",
  "flow",
  "density",
  "saturation",
  "proximity",
  "status",
];
const ALERT_COLUMNS = [
  "segment",
  { name: "alert", show: ({ alert }) => el(`span.tag.${alert}`, formatLabel(alert)) },
  defineTimeColumn("start", { title: "Start (UTC)" }),
  { name: "end", show: ({ end }) => (end ? formatTime(end) : "Still on") },
  "highest_flow",
  "capacity",
];

export default async function renderCongestionView() {
  const form = await createOperationForm(PATH, {
    command: "levels",
    sampled: ["tracks", "segments"],
    first: ["peak", "sustained"],
    show: renderResponse,
  });
  const about = "How crowded each route segment was, in every 15 minutes of some tracks.";
  return createFormView("Congestion", about, form);
}

async function renderResponse(response, call) {
  const segments = await fetchSegments(call.form);
  const { map, slider, grid } = createLinkedCharts(segments, response.rows);
  const alertTable = createSlot(() => renderAlerts(call, segments));
  return [
    createModelBanner(response),
    createWarningList(response.warnings),
    createPanel("The network", map, slider),
    createPanel(
      "Every segment, through the day",
      createNote(
        "Colours are as on the map, and a cross is an alert. Choose a cell to move the map to its time.",
      ),
      grid,
      createCollapsedTable("Levels", LEVEL_COLUMNS, response.rows),
    ),
    createPanel("Alerts", alertTable),
  ];
}

/** The map, its slider and the heat map, which keep to one time. They start at the most crowded. */
function createLinkedCharts(segments, rows) {
  const byTime = Map.groupBy(rows, (row) => row.time);
  const times = [...byTime.keys()].sort();
  const cells = times.map((time) => {
    const bySegment = new Map(byTime.get(time).map((row) => [row.segment, row]));
    return segments.map(({ segment }) => bySegment.get(segment));
  });
  const slider = el("input", {
    type: "range",
    max: times.length - 1,
    "aria-label": "Time",
    oninput: () => moveTo(slider.valueAsNumber),
  });
  const clock = el("output");
  const map = createSegmentMap(segments);
  const grid = createHeatMap(segments, times, cells, moveTo);

  function moveTo(step) {
    const text = `${formatTime(times[step])} UTC`;
    slider.value = step;
    slider.setAttribute("aria-valuetext", text);
    setChildren(clock, text);
    map.show(cells[step]);
    grid.mark(times[step]);
  }

  const crowding = cells.map((now) => now.reduce((sum, cell) => sum + getLevel(cell), 0));
  moveTo(crowding.indexOf(Math.max(...crowding)));
  return { map: map.node, slider: el("div.slider", slider, clock), grid: grid.node };
}

/** The segments' ends, which the response lacks: read from the same files in the same way. */
async function fetchSegments(submitted) {
  const fields = (await fetchRouteSpec(PATH)).json.schema.properties.segments.items.properties;
  // A correction is "FIELD=..." or "segments.FIELD=...". The others are for the tracks.
  const selectSegmentCorrections = (corrections = []) =>
    corrections
      .map((item) => item.replace(/^segments\./, ""))
      .filter((item) => item.split("=")[0].trim() in fields);
  const query = {
    ...Object.fromEntries(READING_OPTIONS.map((name) => [name, submitted[name]])),
    column: selectSegmentCorrections(submitted.column),
    set: selectSegmentCorrections(submitted.set),
    input: "levels.segments",
    limit: MAX_SEGMENT_COUNT,
  };
  const read = (file) =>
    fetchJson({ path: "/v1/tables/congestion/reading", query, form: { file } });
  const readings = await Promise.all([submitted.segments].flat().map(read));
  return readings.flatMap((item) => item.rows);
}

async function renderAlerts(call, segments) {
  if (!segments.some((item) => item.capacity)) {
    return createNote("Alerts need a declared capacity. Add a capacity column to the segments.");
  }
  const { rows } = await fetchJsonCached({ ...call, path: "/v1/congestion/alerts" });
  return rows.length
    ? createTable("Alerts", ALERT_COLUMNS, rows)
    : createNote("No alert was raised.");
}
