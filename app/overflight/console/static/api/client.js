// The public API. A call is plain data, so that the same one can be sent and shown as curl:
//   path, query   where it goes; a list in the query repeats its name
//   json or form  its body; a form's values may be files, or lists of them
//   method        unless it is GET with no body, or POST with one
//   example       whether its input is simulated
//   saveAs        the name of the file that its response is downloaded as

import { saveBlob } from "../page/dom.js";
import { getApiKey, promptForKey } from "./key.js";

/** An error, from its problem document. `errors` is a list of {field, reason}. */
export class Problem extends Error {
  constructor(status, { detail, parameter, errors = [] }) {
    super(detail);
    Object.assign(this, { status, parameter, errors });
  }
}

// The service leaves a request whose id starts so out of a model's drift.
const EXAMPLE_PREFIX = "example-";

/** Whether an entry of the history was simulated. */
export const isExample = ({ request_id }) => request_id.startsWith(EXAMPLE_PREFIX);

/** A [name, value] for each value that is present, and for each item of a list. */
export const listEntries = (values = {}) =>
  Object.entries(values).flatMap(([name, value]) =>
    [value ?? []].flat().map((item) => [name, item]),
  );

export function buildUrl({ path, query }) {
  const url = new URL(`.${path}`, document.baseURI);
  url.search = new URLSearchParams(listEntries(query));
  return url.href;
}

function buildBody({ json, form }) {
  if (json) return new Blob([JSON.stringify(json)], { type: "application/json" });
  if (!form) return undefined;
  const body = new FormData();
  for (const [name, value] of listEntries(form)) body.append(name, value);
  return body;
}

function buildRequest(call, key) {
  const headers = { "Overflight-Client": "console" }; // messages then name no query parameters
  if (key) headers.Authorization = `Bearer ${key}`;
  // Not crypto.randomUUID, which a page served over plain HTTP does not have.
  if (call.example) headers["X-Request-ID"] = EXAMPLE_PREFIX + Math.random().toString(36).slice(2);
  const body = buildBody(call);
  return { method: call.method ?? (body ? "POST" : "GET"), headers, body };
}

async function readProblem(response) {
  const { status, headers } = response;
  const unexplained = { detail: `The server answered with status ${status}.` };
  const problem = await response.json().catch(() => unexplained);
  if (status === 500) problem.detail += ` (${headers.get("X-Request-ID")})`;
  return new Problem(status, problem);
}

/** Return the response, or throw a Problem. Prompts for a key whenever the service requires one. */
export async function sendRequest(call) {
  const key = getApiKey();
  const response = await fetch(buildUrl(call), buildRequest(call, key)).catch(() => {
    throw new Problem(0, { detail: "Overflight does not answer. Is it still running?" });
  });
  if (response.ok) return response;
  if (response.status === 401) {
    const changedMeanwhile = key !== getApiKey();
    if (changedMeanwhile || (await promptForKey({ isRejected: Boolean(key) })))
      return sendRequest(call);
  }
  throw await readProblem(response);
}

/** The response's JSON. */
export const fetchJson = async (call) => (await sendRequest(call)).json();

/** Save the response as the call's `saveAs`, and give its headers. */
export async function downloadResponse(call) {
  const response = await sendRequest(call);
  saveBlob(await response.blob(), call.saveAs);
  return response.headers;
}
