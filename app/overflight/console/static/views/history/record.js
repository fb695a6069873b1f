// One request of the history, and the form for what was then measured.

import { fetchRouteSpec } from "../../api/catalog.js";
import { fetchJson, isExample } from "../../api/client.js";
import { createForm } from "../../forms/form.js";
import {
  createButton,
  createButtonRow,
  createDetails,
  createHeading,
  createLink,
  createNote,
  createPanel,
  createSidebarLayout,
} from "../../page/blocks.js";
import { el } from "../../page/dom.js";
import { mapValues } from "../../page/records.js";
import { createSlot, loadInto } from "../../page/slots.js";
import { createTable } from "../../page/table.js";
import { formatCount, formatLabel, formatTime } from "../../page/formatting.js";
import { renderJson, renderPrediction } from "../../tasks/predictions.js";
import { createExampleBanner, createModelBanner } from "../../tasks/basis.js";

const OUTCOME = "/v1/history/{id}/outcome";
const MAX_LIST_ITEMS = 20; // of a list, in the JSON
const ROWS_SEARCHED = 1000; // of a batch, for the names of its columns

export async function renderRecord(id) {
  const path = `/v1/history/${encodeURIComponent(id)}`;
  const entry = await fetchJson({ path });
  const { task, kind, time, row_count, caller, request, answer: response } = entry;
  const deleteOutcomes = async () => {
    await fetchJson({ path: `${path}/outcome`, query: { all: true }, method: "DELETE" });
    return createNote("The outcomes are deleted. The next retraining drops them from the model.");
  };
  const confirmDeletion = () =>
    confirm("Delete every outcome of this request?") && loadInto(measured, deleteOutcomes);
  const showOutcomes = (stored) =>
    stored.outcomes.length > 0 && [
      createOutcomesTable(stored),
      createButtonRow(createButton("Delete the outcomes", confirmDeletion)),
    ];
  const measured = createSlot(() => showOutcomes(entry));
  const showStored = async () => {
    await loadInto(measured, async () => showOutcomes(await fetchJson({ path })));
    const accuracyLink = createLink(`models/${task}`, "live accuracy");
    return el("p.notice", "The outcome is stored. It counts towards ", accuracyLink, ".");
  };
  const by = caller ? ` by ${caller}` : "";
  return [
    createHeading(
      `${formatLabel(task)}: ${kind}`,
      `${formatCount(row_count, "row")}, requested${by} at ${formatTime(time)} UTC.`,
    ),
    createSidebarLayout(
      createPanel("What was measured", await createOutcomeForm(entry, path, showStored), measured),
      [
        isExample(entry) && createExampleBanner(),
        response.model.version && createModelBanner(response),
        kind === "predict" && [
          createPanel("", renderPrediction(response)),
          createPanel("The request", createTable("The request", Object.keys(request), [request])),
        ],
        kind === "batch" && createPanel("Rows", createBatchTable(request.rows, response.rows)),
        createPanel(
          "",
          createDetails("The request, as JSON", renderJson(truncate(request))),
          createDetails("The response, as JSON", renderJson(truncate(response))),
        ),
      ],
    ),
  ];
}

const createOutcomesTable = ({ outcomes }) =>
  createTable("Outcomes", [...new Set(outcomes.flatMap(Object.keys))], outcomes);

/** The route declares every task's outcome together, and says whose each field is. */
async function createOutcomeForm({ task, kind }, path, show) {
  const { properties } = (await fetchRouteSpec(OUTCOME)).json.schema.anyOf[0];
  const subset = Object.entries(properties).filter(([, field]) => field["x-tasks"]?.includes(task));
  if (!subset.length || !["predict", "batch"].includes(kind)) {
    return createNote("This request has no measurable outcome.");
  }
  const { node, result } = createForm({
    fields: { ...(kind === "batch" && { row: properties.row }), ...Object.fromEntries(subset) },
    action: "Store the outcome",
    buildCall: (json) => ({ path: `${path}/outcome`, json }),
    show,
  });
  return [node, result];
}

function createBatchTable(requests, responses) {
  const joined = responses.map((response, row) => ({ row, ...requests[row], ...response }));
  const isScalar = (value) => value != null && typeof value !== "object";
  const names = joined
    .slice(0, ROWS_SEARCHED)
    .flatMap((row) => Object.keys(row).filter((name) => isScalar(row[name])));
  return createTable("Rows", [...new Set(names)], joined);
}

function truncate(value) {
  if (value?.constructor === Object) return mapValues(value, truncate);
  if (!Array.isArray(value) || value.length <= MAX_LIST_ITEMS) return value;
  return [...value.slice(0, MAX_LIST_ITEMS), `… and ${value.length - MAX_LIST_ITEMS} more`];
}
