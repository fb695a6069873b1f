// A form from field declarations. It shows its curl, and puts each error beside its field.

import { fetchJsonCached, listKnownNames } from "../api/catalog.js";
import { fetchJson } from "../api/client.js";
import {
  createButtonRow,
  createDetails,
  createHeading,
  createPanel,
  createSidebarLayout,
} from "../page/blocks.js";
import { el } from "../page/dom.js";
import { createSlot, loadInto } from "../page/slots.js";
import { formatCount } from "../page/formatting.js";
import { createControl } from "./controls.js";
import { createCurlBox } from "./curl.js";
import { showFormErrors } from "./errors.js";

/**
 * Gives {node, result, submit(), set(values), values()}, from:
 *   fields                 {name: declaration}
 *   buildCall(values)         the call to make
 *   show(response, values)   what to put in `result`
 *   action                 the button's text; with none, each change submits the form
 *   example                values to start with, which count as simulated until one is edited
 *   first                  the fields that are not collapsed, if any are
 *   card                   a model's, whose names are offered as one types
 */
export function createForm({
  fields,
  buildCall,
  show,
  action,
  example,
  first = Object.keys(fields),
  card,
}) {
  const controls = new Map(
    Object.entries(fields).map(([name, field]) => [
      name,
      createControl(name, field, listSuggestions(name, card)),
    ]),
  );
  const curl = createCurlBox();
  const result = createSlot();
  let isExampleInput = Boolean(example);

  function values() {
    const all = [...controls].map(([name, item]) => [name, item.get()]);
    return Object.fromEntries(all.filter(([, value]) => value !== undefined));
  }

  function set(changed) {
    for (const [name, value] of Object.entries(changed)) controls.get(name)?.set(value);
    curl.show(buildCall(values()));
  }

  function submitWith(fetchResponse) {
    const submitted = values();
    const call = { example: isExampleInput, ...buildCall(submitted) };
    for (const item of controls.values()) item.setError("");
    const shown = async () => show(await fetchResponse(call), submitted);
    return loadInto(result, shown, (error) => showFormErrors(error, controls));
  }

  const handlers = {
    oninput() {
      isExampleInput = false;
      curl.show(buildCall(values()));
    },
    onchange() {
      if (!action) submitWith(fetchJson);
    },
    onsubmit(event) {
      event.preventDefault();
      submitWith(fetchJson);
    },
  };
  const node = el(
    "form.stack",
    { novalidate: true, ...handlers },
    arrangeControls(controls, first),
    action && createButtonRow(el("button.primary", action)),
    curl.node,
  );
  set(example ?? {});
  // A user always gets a fresh response. A view that submits its example may get the earlier one.
  return { node, result, submit: () => submitWith(fetchJsonCached), set, values };
}

/** A view of one form, with its first response beside it. */
export function createFormView(title, about, { node, result, submit }) {
  submit();
  return [createHeading(title, about), createSidebarLayout(createPanel("", node), result)];
}

const listSuggestions = (name, card) =>
  name === "timezone" ? ["UTC", ...Intl.supportedValuesOf("timeZone")] : listKnownNames(card, name);

function arrangeControls(controls, first) {
  const shown = [];
  const rest = [];
  for (const [name, { node }] of controls) (first.includes(name) ? shown : rest).push(node);
  return [
    el("div.fields", shown),
    rest.length > 0 &&
      createDetails(formatCount(rest.length, "more field"), el("div.fields", rest)),
  ];
}
