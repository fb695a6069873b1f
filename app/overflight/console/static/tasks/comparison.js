// One request, repeated with something changed.

import { fetchJsonCached, listKnownNames } from "../api/catalog.js";
import { createIntervalChart } from "../charts/intervals.js";
import { createLabelledField, createNote, createPanel, createWarningList } from "../page/blocks.js";
import { el } from "../page/dom.js";
import { pluck } from "../page/records.js";
import { createSlot, loadInto } from "../page/slots.js";

/** The responses to variations on a request. They are simulated, so they are marked as examples. */
export async function predictVariations({ task, version }, rows) {
  const call = { path: `/v1/${task}/batch`, query: { version }, json: { rows }, example: true };
  return (await fetchJsonCached(call)).rows;
}

/**
 * Gives a function that makes the panel of aircraft types for a request and its response. The types
 * that the user lists are kept from one panel to the next. `toPoint(response)` gives a response's
 * {value, lower, upper}.
 */
export function createTypeComparison({ card }, { defaultTypes, toPoint, remark }) {
  const known = listKnownNames(card, "aircraft_type");
  let listed = defaultTypes.filter((type) => known.includes(type)).join(" ");

  async function compare(request, model, measure) {
    const subset = request.aircraft_type.toUpperCase();
    const types = [...new Set([subset, ...(listed.toUpperCase().match(/[^\s,]+/g) ?? [])])];
    const requests = types.map((aircraft_type) => ({ ...request, aircraft_type }));
    const responses = await predictVariations(model, requests);
    const rows = responses
      .map((response, i) => ({
        name: types[i],
        highlighted: types[i] === subset,
        ...toPoint(response),
      }))
      .filter((row) => row.value != null)
      .sort((a, b) => a.value - b.value);
    return [
      createIntervalChart(`${measure} of each type, with its 90 % interval`, rows, measure),
      createWarningList(groupWarningsByType(types, responses)),
    ];
  }

  return (request, { model }, measure) => {
    const draw = () => compare(request, model, measure);
    const container = createSlot(draw);
    const onchange = ({ target }) => {
      listed = target.value;
      loadInto(container, draw);
    };
    const input = createLabelledField("Types to compare", el("input", { value: listed, onchange }));
    return createPanel(
      "Types compared",
      createNote(remark, " Lines are 90 % intervals."),
      container,
      input,
    );
  };
}

/** Each error or warning once, after its types. Those of the first type are shown already. */
function groupWarningsByType(types, responses) {
  const listMessages = (response) => (response.error ? [response.error] : response.warnings);
  const shownAlready = listMessages(responses[0]);
  const messages = responses
    .flatMap((response, i) => listMessages(response).map((text) => ({ type: types[i], text })))
    .filter(({ text }) => !shownAlready.includes(text));
  const byText = Map.groupBy(messages, ({ text }) => text);
  return [...byText].map(([text, subset]) => `${pluck(subset, "type").join(", ")}: ${text}`);
}
