// Shows a problem document beside the form controls that it is about.

import { el } from "../page/dom.js";
import { renderError } from "../page/slots.js";

const MAX_ERRORS_PER_CONTROL = 3;

/** Mark the invalid `controls` (a Map by name), and return the node for the result's slot. */
export function showFormErrors(error, controls) {
  const byControl = Map.groupBy(listFieldErrors(error), ({ name }) => controls.get(name));
  if (error.status !== 422 || !byControl.size || byControl.has(undefined)) {
    return renderError(error);
  }
  for (const [control, fieldErrors] of byControl) {
    const texts = fieldErrors.slice(0, MAX_ERRORS_PER_CONTROL).map(({ text }) => text);
    control.setError(texts.join(". ").replace(/\.*$/, "."));
    control.node.closest("details")?.setAttribute("open", "");
  }
  const [firstInvalid] = byControl.keys();
  firstInvalid.input.focus();
  return el("p.notice", "There is no result yet: see the marked fields.");
}

/** A list of {name, text}. With a `parameter`, `errors` name columns of that input table. */
function listFieldErrors({ message, parameter, errors = [] }) {
  if (parameter) return [{ name: parameter, text: message }];
  // The field of a list's item is named like "readings[3].time".
  return errors.map(({ field, reason }) => ({
    name: field.match(/^\w*/)[0],
    text: `${field} ${reason}`,
  }));
}
