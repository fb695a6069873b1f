// Which column each field is read from, in what unit, and the user's corrections to that.

import { createSelect } from "../../page/blocks.js";
import { el, setChildren } from "../../page/dom.js";
import { createTable } from "../../page/table.js";
import { formatTitle } from "../../page/formatting.js";

/** {node, show(reading), query()}. `query` gives the corrections: the API's `column` and `set`. */
export function createColumnChooser(onCorrected) {
  const node = el("div.chooser");
  const corrections = new Map(); // field's name -> {header, unit} or {value}

  function correct(field, correction) {
    if (correction) corrections.set(field.name, correction);
    else corrections.delete(field.name);
    onCorrected();
  }

  function show(reading) {
    const rows = reading.fields.map((field) =>
      buildFieldRow(field, corrections.get(field.name), reading),
    );
    // The table is made anew, so the focus has to be handed on to the same control.
    const focused = node.contains(document.activeElement) && document.activeElement.ariaLabel;
    setChildren(node, createTable("Columns", defineColumns(reading, correct), rows));
    [...node.querySelectorAll("select, input")].find((item) => item.ariaLabel === focused)?.focus();
  }

  return { node, show, query: () => buildQuery(corrections) };
}

/** A column with no header tells the service not to look for one. */
function buildQuery(corrections) {
  const column = [];
  const set = [];
  for (const [name, { header, unit, value }] of corrections) {
    if (value) set.push(`${name}=${value}`);
    else column.push(unit ? `${name}=${header}:${unit}` : `${name}=${header}`);
  }
  return { column, set };
}

/** A field as it was read, under its correction. One that is given a value has no column. */
function buildFieldRow(field, correction, { columns, error }) {
  const header = correction ? (correction.header ?? "") : (field.header ?? "");
  return {
    ...field,
    ...correction,
    header,
    cells: columns.find((column) => column.header === header)?.cells ?? [],
    // Of a file that cannot be read, the service does not say which columns it did find.
    blank: error && !correction ? "(find it by name)" : "(none)",
  };
}

function defineColumns(reading, correct) {
  const headers = reading.columns.map((column) => column.header);
  const buildControlAttributes = (row, part, buildCorrection) => ({
    "aria-label": `${formatTitle(row.name)}: ${part}`,
    onchange: ({ target }) => correct(row, buildCorrection(target.value)),
  });

  function chooseHeader(row) {
    const choices = new Set([...headers, row.header].filter(Boolean));
    const attributes = buildControlAttributes(row, "header", (header) => ({ header }));
    return createSelect([["", row.blank], ...choices], row.header, attributes);
  }

  function chooseUnit(row) {
    if (!row.header || row.units.length < 2) return "";
    const attributes = buildControlAttributes(row, "unit", (unit) => ({
      header: row.header,
      unit,
    }));
    return createSelect([["", "(as found)"], ...row.units], row.unit, attributes);
  }

  function giveValue(row) {
    const attributes = buildControlAttributes(row, "value", (value) => value && { value });
    return el("input", { value: row.value, ...attributes });
  }

  return [
    { title: "Field", show: renderFieldName },
    { title: "Column", show: chooseHeader },
    { title: "Unit", show: chooseUnit },
    { title: "Or one value", show: giveValue },
    {
      title: "First cells",
      show: ({ cells }) => el("span.cells", cells.filter(Boolean).join(" · ")),
    },
    { title: "How", show: ({ how }) => how },
  ];
}

const renderFieldName = ({ name, description, required }) =>
  el("span", { title: description }, formatTitle(name), required && el("small", " required"));
