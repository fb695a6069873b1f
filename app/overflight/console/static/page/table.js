// A table. A column is a field's name, or any of {name, title, show(row), sortBy(row), numeric}:
// what is left out follows from the name.

import { createButton, createButtonRow, createDetails } from "./blocks.js";
import { el, setChildren } from "./dom.js";
import { formatCount, formatTime, formatTitle, formatValue } from "./formatting.js";

const INITIAL_ROW_COUNT = 100;
const COLLATOR = new Intl.Collator("en", { numeric: true });

export const defineTimeColumn = (name, more = {}) => ({
  name,
  show: (row) => formatTime(row[name]),
  ...more,
});

/** A chart's numbers, collapsed beneath it. */
export const createCollapsedTable = (label, columns, rows) =>
  createDetails("As a table", createTable(label, columns, rows));

export function createTable(label, givenColumns, rows, { sortable = true } = {}) {
  const columns = givenColumns.map((item) => completeColumn(item, rows));
  const body = el("tbody");
  const more = createButtonRow();
  let ordered = rows;
  let shown = INITIAL_ROW_COUNT;

  function draw() {
    const tableRows = ordered.slice(0, shown).map((row) => createRow(row, columns));
    const offer = `Show more of the ${formatCount(rows.length, "row")}`;
    setChildren(body, tableRows);
    setChildren(more, shown < rows.length && createButton(offer, showMore));
  }

  function showMore() {
    shown *= 4;
    draw();
  }

  /** Numbers start with the largest, and a second press turns the order round. */
  function sort(header, column) {
    const previousOrder = header.getAttribute("aria-sort");
    const descending = previousOrder ? previousOrder === "ascending" : column.numeric;
    for (const item of headers) item.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    ordered = sortRows(rows, column.sortBy, descending);
    draw();
  }

  const headers = columns.map((column) => {
    const header = el(column.numeric ? "th.numeric" : "th", { scope: "col" });
    const sorts = sortable && column.sortBy;
    return setChildren(
      header,
      sorts ? createButton(column.title, () => sort(header, column)) : column.title,
    );
  });
  draw();
  const tableNode = el("table", el("thead", el("tr", headers)), body);
  const region = { tabindex: 0, role: "region", "aria-label": label };
  return el("div", el("div.scrolls", region, tableNode), more);
}

function completeColumn(definition, rows) {
  const column = typeof definition === "string" ? { name: definition } : definition;
  const { name } = column;
  if (!name) return column;
  return {
    title: formatTitle(name),
    show: (row) => formatValue(row[name]),
    sortBy: (row) => row[name],
    numeric: rows.some((row) => typeof row[name] === "number"),
    ...column,
  };
}

function createRow(row, columns) {
  const cells = columns.map(({ numeric, show }) => el(numeric ? "td.numeric" : "td", show(row)));
  return el("tr", cells);
}

/** Blanks come last, either way. */
function sortRows(rows, getSortKey, descending) {
  const sign = descending ? -1 : 1;
  const compare = (a, b) =>
    typeof a === "number" && typeof b === "number" ? a - b : COLLATOR.compare(a, b);
  const isBlank = (row) => getSortKey(row) == null;
  return rows.toSorted(
    (a, b) => isBlank(a) - isBlank(b) || sign * compare(getSortKey(a), getSortKey(b)),
  );
}
