// One field's control, from its declaration in the OpenAPI document. A view may add to that a
// `placeholder`, or `verbatim` for choices that are a user's names and are shown as they are.

import { createSelect } from "../page/blocks.js";
import { el, generateId } from "../page/dom.js";
import { EMPTY_VALUE, formatLabel, formatTitle } from "../page/formatting.js";

const YES_OR_NO = [
  ["true", "Yes"],
  ["false", "No"],
];

/** {node, input, get(), set(value), setError(text)}. `suggestions` are offered as one types. */
export function createControl(name, declaration, suggestions) {
  const schema = { ...declaration.anyOf?.[0], ...declaration }; // an optional one is "X or null"
  const { input, read, write = String, wide, remark } = createEditor(schema);
  const error = el("p.error", { id: generateId() });
  const hint = el("p.hint", { id: generateId() }, schema.description);
  Object.assign(input, { id: generateId(), name, title: schema.description ?? "" });
  input.setAttribute("aria-describedby", `${error.id} ${hint.id}`);
  const label = el("label", { for: input.id }, formatTitle(name), remark);
  const offered = suggestions.length > 0 && createDatalist(input, suggestions);
  return {
    node: el(wide ? "div.field.wide" : "div.field", label, input, offered, error, hint),
    input,
    get: () => read(input.value),
    set(value) {
      input.value = value == null ? "" : write(value);
    },
    setError(text) {
      error.textContent = text;
      input.setAttribute("aria-invalid", String(Boolean(text)));
    },
  };
}

function createDatalist(input, suggestions) {
  const options = suggestions.map((value) => el("option", { value }));
  const list = el("datalist", { id: generateId() }, options);
  input.setAttribute("list", list.id);
  return list;
}

/** {input, read(text)}, and perhaps {write(value), wide, remark}. A blank is read as undefined. */
function createEditor(schema) {
  if (schema.enum || schema.type === "boolean") return createChoiceEditor(schema);
  if (schema.type !== "array") return createLineEditor(schema);
  if (schema.items.format === "binary") return createFilesEditor();
  return schema.items.properties ? createRowsEditor(schema.items.properties) : createTextsEditor();
}

/** Whatever is not a value of its type is sent as it was typed: the service says what is wrong. */
function parseValue(typed, { type }) {
  const text = typed.trim();
  if (!text) return undefined;
  if (type === "boolean") return text === "true";
  return type !== "string" && Number.isFinite(Number(text)) ? Number(text) : text;
}

function createChoiceEditor(schema) {
  const named = (value) => [value, schema.verbatim ? value : formatLabel(value)];
  const choices = schema.enum?.map(named) ?? YES_OR_NO;
  const input = createSelect(
    schema.default ? choices : [["", EMPTY_VALUE], ...choices],
    schema.default,
  );
  return {
    input,
    read: (text) => (text === schema.default ? undefined : parseValue(text, schema)),
  };
}

function createLineEditor(schema) {
  const placeholder = schema.placeholder ?? schema.default;
  const input = el("input", { placeholder, autocomplete: "off" });
  if (schema.minimum >= 0) input.inputMode = "decimal"; // that keyboard has no minus sign
  return { input, read: (text) => parseValue(text, schema) };
}

function createFilesEditor() {
  const input = el("input", { type: "file", multiple: true });
  return { input, wide: true, read: () => (input.files.length ? [...input.files] : undefined) };
}

/** A list, with a line for each item. */
function createLinesEditor(height, parseItem) {
  function read(text) {
    const lines = text.split("\n").filter((line) => line.trim());
    return lines.length ? lines.map(parseItem) : undefined;
  }
  const input = el("textarea", { rows: height, wrap: "off", spellcheck: "false" });
  return { input, wide: true, read };
}

const createTextsEditor = () => createLinesEditor(2, (line) => line.trim());

/** Items that have fields, with commas or tabs between those. */
function createRowsEditor(fields) {
  const names = Object.keys(fields);
  function parseRow(line) {
    // The last field takes the rest, so that a decimal comma is rejected and not cut short.
    const parts = line.split(/[,\t]/);
    const last = names.length - 1;
    const cellAt = (i) => (i < last ? (parts[i] ?? "") : parts.slice(last).join(","));
    return Object.fromEntries(names.map((name, i) => [name, parseValue(cellAt(i), fields[name])]));
  }
  const formatRow = (row) => names.map((name) => row[name] ?? "").join(", ");
  return {
    ...createLinesEditor(4, parseRow),
    remark: ` – ${names.join(", ")} on each line`,
    write: (rows) => rows.map(formatRow).join("\n"),
  };
}
