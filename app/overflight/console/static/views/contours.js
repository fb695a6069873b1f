// Noise contours along tracks.

import { buildMapAxes } from "../charts/axes.js";
import { createChart } from "../charts/chart.js";
import { buildMarkers } from "../charts/traces.js";
import { createFormView } from "../forms/form.js";
import { createOperationForm } from "../forms/operation.js";
import {
  createButton,
  createButtonRow,
  createNote,
  createPanel,
  createWarningList,
} from "../page/blocks.js";
import { saveBlob } from "../page/dom.js";
import { pluck } from "../page/records.js";
import { createTable } from "../page/table.js";
import { formatCount, formatLabel, formatNumber, formatTime } from "../page/formatting.js";
import { createBasisBanner } from "../tasks/basis.js";

const formatBandName = ({ from_db, to_db }) =>
  to_db ? `${from_db} to ${to_db} dB` : `Above ${from_db} dB`;

const formatBandArea = ({ area_km2, clipped }) =>
  `${clipped ? "≥ " : ""}${formatNumber(area_km2, 2)}`;

/** From pale at 0 to dark at 1, so that the order survives colour blindness. */
const getBandColour = (step) =>
  `hsl(${(410 - 125 * step) % 360}, ${95 - 25 * step}%, ${80 - 60 * step}%)`;

export default async function renderContoursView() {
  const form = await createOperationForm("/v1/noise/contours", {
    command: "contours",
    sampled: ["tracks"],
    assumed: { elevation_m: 0, qnh_hpa: 1013.25, cells: 120 },
    query: { format: "geojson" },
    first: ["metric", "levels", "timezone", "flight"],
    show: renderResponse,
  });
  const about = "Where the noise of some flights falls, from their tracks.";
  return createFormView("Contours", about, form);
}

function renderResponse(response) {
  const { features, metric, flights, start, end, method, left_out } = response;
  const columns = [
    { name: "from_db", title: "Band", numeric: false, show: formatBandName },
    { name: "area_km2", show: formatBandArea },
  ];
  const bands = pluck(features, "properties");
  const saveMap = () => saveBlob(new Blob([JSON.stringify(response)]), "contours.geojson");
  return [
    createBasisBanner("physics", `${method}. Left out: ${left_out}.`),
    createWarningList(response.warnings),
    createPanel(
      `${formatLabel(metric)} of ${formatCount(flights, "flight")}`,
      createNote(
        `From ${formatTime(start)} to ${formatTime(end)} UTC. Drag to zoom, and double-click to go back.`,
      ),
      createContourMap(features),
    ),
    createPanel(
      "Areas",
      createTable("Areas", columns, bands),
      createButtonRow(createButton("Download GeoJSON", saveMap)),
    ),
  ];
}

/** Each band's rings. Those that were cut at the antimeridian are put side by side again. */
function listRings(features) {
  const bands = features.map(({ geometry }) => geometry.coordinates.flat());
  const reference = bands.flat(2)[0]?.[0];
  const unwrap = ([x, y]) => [x + 360 * Math.round((reference - x) / 360), y];
  return bands.map((rings) => rings.map((ring) => ring.map(unwrap)));
}

/** Rings as an SVG path. A point is [x, y], which `join` writes as "x,y". */
const buildSvgPath = (rings) => rings.map((ring) => `M${ring.join("L")}Z`).join("");

function createContourMap(features) {
  const rings = listRings(features);
  const shapes = features.map(({ properties }, i) => ({
    type: "path",
    path: buildSvgPath(rings[i]),
    fillcolor: getBandColour(i / Math.max(features.length - 1, 1)),
    line: { width: 0 },
    name: formatBandName(properties),
    showlegend: true,
  }));
  const outline = rings.flat(2);
  if (!outline.length) return createNote("No contour reaches these levels.");
  // The axes take their range from an unseen trace, which leaves a margin around the shapes.
  const longitudes = outline.map(([longitude]) => longitude);
  const latitudes = outline.map(([, latitude]) => latitude);
  const frame = buildMarkers(
    longitudes,
    latitudes,
    { opacity: 0 },
    { showlegend: false, hoverinfo: "skip" },
  );
  const layout = {
    ...buildMapAxes(latitudes[0]),
    shapes: shapes.filter((shape) => shape.path),
    showlegend: true,
  };
  return createChart("A map of the contours, whose areas follow", [frame], layout, {
    height: Math.min(1.1 * innerWidth, 560),
  });
}
