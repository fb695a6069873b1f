// Drop a table on a task, see how it was read, correct that, and download it scored.

import { fetchActiveModels, fetchRouteSpec, fetchSampleFile } from "../api/catalog.js";
import { downloadResponse } from "../api/client.js";
import { createCurlBox } from "../forms/curl.js";
import { createForm } from "../forms/form.js";
import {
  createAlert,
  createButton,
  createButtonRow,
  createDetails,
  createFigure,
  createFigureRow,
  createHeading,
  createLink,
  createNote,
  createPanel,
  createStack,
  createWarningList,
} from "../page/blocks.js";
import { el } from "../page/dom.js";
import { listPopulatedNames, omit } from "../page/records.js";
import { createSlot, loadInto } from "../page/slots.js";
import { createTable } from "../page/table.js";
import { formatNumber } from "../page/formatting.js";
import { createBasisBanner, createSimulatedInputBanner } from "../tasks/basis.js";
import { createTaskTabs } from "../tasks/tabs.js";
import { createColumnChooser } from "./files/columns.js";

export default async function renderFilesView(task = "noise") {
  const models = await fetchActiveModels();
  const about = createHeading(
    "Files",
    "Score a table of your own: CSV, Excel, Parquet or JSON Lines.",
  );
  const tabs = createTaskTabs("files", Object.keys(models), task);
  if (!Object.hasOwn(models, task)) return [about, tabs];
  const { query } = await fetchRouteSpec(`/v1/${task}/batch`);
  const fields = omit(query, "version", "column", "set");
  const container = createSlot(async () =>
    renderFilePreview(task, await fetchSampleFile(task), { fields, example: true }),
  );
  const open = (file) =>
    file && loadInto(container, () => renderFilePreview(task, file, { fields, example: false }));
  const { card } = models[task];
  return [
    about,
    tabs,
    createStack(card && createBasisBanner(card.basis), createDropZone(task, open), container),
  ];
}

function createDropZone(task, open) {
  const input = el("input", { type: "file", onchange: () => open(input.files[0]) });
  const handlers = {
    ondragover(event) {
      event.preventDefault();
      zone.classList.add("over");
    },
    ondragleave() {
      zone.classList.remove("over");
    },
    ondrop(event) {
      event.preventDefault();
      zone.classList.remove("over");
      input.files = event.dataTransfer.files;
      open(input.files[0]);
    },
  };
  const zone = el(
    "label.drop",
    handlers,
    el("strong", `Drop a file here to score it for ${task}`),
    input,
  );
  return zone;
}

/** "events.csv.gz" becomes "events-scored.csv". */
const getScoredFileName = (file, format) =>
  `${file.name.replace(/(\.\w+)?(\.gz)?$/, "")}-scored.${format}`;

/** How a file is read, again after each correction. `fields` are the options for reading it. */
function renderFilePreview(task, file, { fields, example }) {
  const chooser = createColumnChooser(() => reader.submit());
  const upload = (path, options) => ({
    path,
    query: { ...options, ...chooser.query() },
    form: { file },
  });
  const reader = createForm({
    fields,
    buildCall: (options) => upload(`/v1/tables/${task}/reading`, options),
    show(reading, options) {
      chooser.show(reading);
      if (reading.error) return renderReadError(reading.error);
      const saveAs = getScoredFileName(file, reading.format);
      const scoring = { ...upload(`/v1/${task}/batch`, options), example, saveAs };
      return [renderRowPreview(reading), createScoringButton(scoring)];
    },
  });
  reader.submit();
  return [
    example && createSimulatedInputBanner(),
    createPanel(file.name, reader.result),
    createPanel(
      "How its columns were read",
      createNote("Correct a column or a unit here, or give one value for every row."),
      chooser.node,
      el("div.across", createDetails("Sheet, time zone, encoding and number format", reader.node)),
    ),
  ];
}

const renderReadError = (text) => [
  createAlert(text),
  createNote("It cannot be scored yet. Choose its columns, units or values below."),
];

function renderRowPreview({ row_count, faulty, faults, notes, rows }) {
  return [
    createFigureRow(
      createFigure(formatNumber(row_count - faulty, 0), "", "rows can be scored"),
      faulty > 0 &&
        createFigure(formatNumber(faulty, 0), "", "will get an error in place of a prediction"),
    ),
    faulty > 0 &&
      el(
        "details",
        { open: faulty === row_count },
        el("summary", "The first errors"),
        createWarningList(faults),
      ),
    notes.map((text) => createNote(text)),
    rows.length > 0 &&
      createTable("The first rows, as they were read", listPopulatedNames(rows), rows, {
        sortable: false,
      }),
  ];
}

function createScoringButton(call) {
  const status = createSlot();
  async function score() {
    const headers = await downloadResponse(call);
    const record = createLink(`history/${headers.get("Overflight-Id")}`, "history");
    return createNote(`Saved as ${call.saveAs}, and kept in the `, record, ".");
  }
  return [
    createButtonRow(
      createButton("Download the scored file", () => loadInto(status, score), { class: "primary" }),
    ),
    status,
    createCurlBox(call).node,
  ];
}
