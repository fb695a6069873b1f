// What the service has: its models, its routes' fields, its samples, and its responses to examples.
// All but the models are cached until the page is reloaded.

import { mapValues } from "../page/records.js";
import { fetchJson, Problem, sendRequest } from "./client.js";

const cachedPromises = new Map(); // key -> promise
const activeVersions = {}; // by task, as they were last seen

/** What `produce` promised the first time. A failure is forgotten, so that it is tried again. */
function memoize(key, produce) {
  if (!cachedPromises.has(key)) {
    const promise = produce();
    promise.catch(() => cachedPromises.delete(key));
    cachedPromises.set(key, promise);
  }
  return cachedPromises.get(key);
}

/** "noise", of "/v1/noise/predict". */
export const getTaskName = (path) => path.split("/")[2];

/** Each task's summary and active model, by its name. */
export async function fetchActiveModels() {
  const { items } = await fetchJson({ path: "/v1/models" });
  for (const { task, active } of items) activeVersions[task] = active;
  return Object.fromEntries(items.map((item) => [item.task, item]));
}

export async function fetchActiveModel(task) {
  const model = (await fetchActiveModels())[task];
  if (model.error) throw new Problem(503, { detail: model.error });
  return model;
}

/** The names that a model knows for a field: its card lists `monitors` for `monitor`. */
export function listKnownNames(card, field) {
  const listed = card?.facts[`${field}s`];
  return Array.isArray(listed) ? listed.filter((item) => typeof item === "string") : [];
}

/** As `fetchJson`, but an example is sent to a model once, so that browsing adds little history. */
export function fetchJsonCached(call) {
  if (!call.example) return fetchJson(call);
  const filesByName = (_, value) => (value instanceof File ? value.name : value);
  const key = JSON.stringify([call, activeVersions[getTaskName(call.path)]], filesByName);
  return memoize(key, () => fetchJson(call));
}

/** A simulated file: the task's own, or an operation's input such as "exposure.events". */
export const fetchSampleFile = (task, input) =>
  memoize(`sample ${task} ${input}`, async () => {
    const response = await sendRequest({ path: `/v1/tables/${task}/sample`, query: { input } });
    return new File([await response.blob()], `simulated-${input?.split(".")[1] ?? task}.csv`);
  });

/**
 * What the OpenAPI document declares of a route: its `summary`, the fields of its `query` by name,
 * and its body as `json` and as a `form`, each with a `schema` and perhaps an `example`.
 */
export async function fetchRouteSpec(path) {
  const spec = await memoize("openapi", () => fetchJson({ path: "/openapi.json" }));
  const [{ summary, parameters = [], requestBody }] = Object.values(
    resolveReferences(spec.paths[path], spec.components.schemas),
  );
  const inQuery = parameters.filter((item) => item.in === "query");
  return {
    summary,
    query: Object.fromEntries(
      inQuery.map(({ name, description, schema }) => [name, { description, ...schema }]),
    ),
    json: requestBody?.content["application/json"],
    form: requestBody?.content["multipart/form-data"],
  };
}

/** `value`, with each `$ref` replaced by the component schema that it names. */
function resolveReferences(value, schemas) {
  if (Array.isArray(value)) return value.map((item) => resolveReferences(item, schemas));
  if (value?.constructor !== Object) return value;
  const { $ref, ...siblings } = value;
  const merged = { ...schemas[$ref?.split("/").at(-1)], ...siblings };
  return mapValues(merged, (member) => resolveReferences(member, schemas));
}
