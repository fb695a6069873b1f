// The table of requests, each in a line.

import { isExample } from "../../api/client.js";
import { createLink } from "../../page/blocks.js";
import { el } from "../../page/dom.js";
import { omit } from "../../page/records.js";
import { createTable } from "../../page/table.js";
import {
  formatCount,
  formatLabel,
  formatTime,
  formatValue,
  splitNameAndUnit,
} from "../../page/formatting.js";
import { formatPrediction } from "../../tasks/predictions.js";
import { createBasisTag } from "../../tasks/basis.js";

/** A value with its unit. A number that has none, and any level, needs its name too. */
function formatField([name, value]) {
  const [words, unit] = splitNameAndUnit(name);
  if (Array.isArray(value)) return `${value.length}\u00a0${words.toLowerCase()}`;
  if (typeof value === "string") return value;
  const needsName = !unit || unit === "dB";
  return [needsName && words, formatValue(value), unit].filter(Boolean).join("\u00a0");
}

/** The first few values that are present. */
const summarizeValues = (values, maximum) =>
  Object.entries(values)
    .filter(([, value]) => value != null)
    .slice(0, maximum)
    .map(formatField)
    .join(" · ");

const formatTimeWithSeconds = (time) => formatTime(time) + time.slice(16, 19);

const COLUMNS = [
  {
    title: "Time (UTC)",
    show: ({ id, time }) => createLink(`history/${id}`, formatTimeWithSeconds(time)),
  },
  { title: "Task", show: ({ task }) => formatLabel(task) },
  {
    title: "Kind",
    show: (entry) => [entry.kind, " ", isExample(entry) && el("span.tag", "example")],
  },
  {
    title: "Request",
    show: ({ request, row_count }) =>
      el("span.wraps", request ? summarizeValues(request, 4) : formatCount(row_count, "row")),
  },
  {
    title: "Response",
    show: ({ answer: response }) =>
      response &&
      el(
        "span.wraps",
        formatPrediction(response),
        " ",
        response.basis === "simulated" && createBasisTag("simulated"),
      ),
  },
  {
    title: "Outcome",
    show: ({ outcomes }) => outcomes.map((item) => summarizeValues(omit(item, "row"), 3)),
  },
  { title: "Model", show: ({ model }) => formatValue(model.version) },
];
const CALLER = { title: "Caller", show: ({ caller }) => formatValue(caller) };

export const createRequestsTable = (entries) =>
  createTable(
    "Requests",
    entries.some(({ caller }) => caller) ? [...COLUMNS, CALLER] : COLUMNS,
    entries,
  );
