// The requests that were answered: browse, filter and export them, or open one.

import { fetchActiveModels, fetchRouteSpec } from "../api/catalog.js";
import { fetchJson, sendRequest } from "../api/client.js";
import { createCurlBox } from "../forms/curl.js";
import { createForm } from "../forms/form.js";
import { buildExample, getPredictPath } from "../forms/prediction.js";
import {
  createButton,
  createButtonRow,
  createHeading,
  createNote,
  createPanel,
  createStack,
} from "../page/blocks.js";
import { el, setChildren } from "../page/dom.js";
import { omit } from "../page/records.js";
import { createDownloadButton, createSlot, loadInto } from "../page/slots.js";
import { renderRecord } from "./history/record.js";
import { createRequestsTable } from "./history/requests.js";

const PATH = "/v1/history";
const ABOUT = "Every request and its response, newest first. Open one to enter what was measured.";

export default async function renderHistoryView(id) {
  if (id) return renderRecord(id);
  const [{ query }, models] = await Promise.all([fetchRouteSpec(PATH), fetchActiveModels()]);
  const placeholder = "YYYY-MM-DD HH:MM";
  const filters = createForm({
    fields: {
      ...omit(query, "limit", "cursor"),
      task: { type: "string", enum: Object.keys(models) },
      since: { ...query.since, placeholder },
      until: { ...query.until, placeholder },
    },
    action: "Filter",
    buildCall: (chosen) => ({ path: PATH, query: chosen }),
    show(page, chosen) {
      if (page.items.length)
        return createPanel("", createPager(page, chosen), createExportButtons(chosen));
      if (Object.keys(chosen).length) return createPanel("", createNote("No request matches."));
      return renderEmptyHistory(Object.values(models), filters.submit);
    },
  });
  filters.submit();
  return [
    createHeading("History", ABOUT),
    createStack(el("section.panel.across", filters.node), filters.result),
  ];
}

function renderEmptyHistory(models, refresh) {
  async function sendExamples() {
    for (const model of models) {
      await sendRequest({
        path: getPredictPath(model.task),
        json: await buildExample(model),
        example: true,
      });
    }
    await refresh();
  }
  const status = createSlot();
  const start = createButton("Send each task's example", () => loadInto(status, sendExamples));
  return createPanel(
    "",
    createNote("No request has been recorded yet."),
    createButtonRow(start),
    status,
  );
}

/** One page of requests, which gives way to each older one. */
function createPager(firstPage, chosen) {
  const container = createStack();
  function renderPage({ items, next }) {
    const fetchOlderPage = async () =>
      renderPage(await fetchJson({ path: PATH, query: { ...chosen, cursor: next } }));
    return [
      createRequestsTable(items),
      createButtonRow(
        next && createButton("Older requests", () => loadInto(container, fetchOlderPage)),
      ),
    ];
  }
  return setChildren(container, renderPage(firstPage));
}

function createExportButtons(chosen) {
  const status = createSlot();
  const buildCall = (format) => ({
    path: `${PATH}/export`,
    query: { ...chosen, format },
    saveAs: `history.${format}`,
  });
  return [
    createButtonRow(
      createDownloadButton("Export as CSV", buildCall("csv"), status),
      createDownloadButton("Export as Parquet", buildCall("parquet"), status),
    ),
    status,
    createCurlBox(buildCall("csv")).node,
  ];
}
