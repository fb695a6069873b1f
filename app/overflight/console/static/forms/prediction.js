// The form for one prediction.

import { fetchRouteSpec, listKnownNames } from "../api/catalog.js";
import { mapValues } from "../page/records.js";
import { getMainMetric } from "../tasks/accuracy.js";
import { createForm } from "./form.js";

export const getPredictPath = (task) => `/v1/${task}/predict`;

/** The task's example, with names that its active model knows, and a metric that it learnt. */
export async function buildExample({ task, card }) {
  const { json } = await fetchRouteSpec(getPredictPath(task));
  const example = mapValues(json.example, (value, name) => {
    const known = listKnownNames(card, name);
    return known.length && !known.includes(value) ? known[0] : value;
  });
  const metric = getMainMetric(card);
  return json.schema.properties.metric?.enum.includes(metric) ? { ...example, metric } : example;
}

/** `also` are fields to show beside those of the example. `more` is passed to `createForm`. */
export async function createPredictionForm(model, show, { also = [], ...more } = {}) {
  const path = getPredictPath(model.task);
  const [{ json }, example] = await Promise.all([fetchRouteSpec(path), buildExample(model)]);
  return createForm({
    fields: json.schema.properties,
    example,
    first: [...Object.keys(example), ...also],
    card: model.card,
    action: "Predict",
    buildCall: (values) => ({ path, json: values }),
    show,
    ...more,
  });
}
