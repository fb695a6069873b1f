// Containers that wait for the service, and say so if it fails.

import { downloadResponse, Problem } from "../api/client.js";
import { changeKey, getApiKey } from "../api/key.js";
import { createAlert, createButton } from "./blocks.js";
import { el, setChildren } from "./dom.js";

const NEEDS_KEY = "This needs an API key.";
const NEEDS_ADMIN =
  "Your key is for making predictions. The history, live accuracy and changing models need an " +
  "admin key, which whoever runs this service can give you.";

const createKeyNotice = (text) =>
  el("div.notice", { role: "status" }, el("p", text), createButton("Enter a key", changeKey));

/** What to show in place of something that failed. A error of the console's own is logged too. */
export function renderError(error) {
  if (!(error instanceof Problem)) reportError(error);
  if (error.status === 401) return createKeyNotice(NEEDS_KEY);
  if (error.status === 403 && getApiKey()) return createKeyNotice(NEEDS_ADMIN);
  return createAlert(error.message);
}

const latestLoadToken = new WeakMap(); // by node

/** Fill a node with what `produce` gives, unless something newer has been asked for meanwhile. */
export async function loadInto(node, produce, renderFailure = renderError) {
  const token = Symbol();
  latestLoadToken.set(node, token);
  node.setAttribute("aria-busy", "true");
  const [{ status, value, reason }] = await Promise.allSettled([Promise.resolve().then(produce)]);
  if (latestLoadToken.get(node) !== token) return;
  setChildren(node, status === "fulfilled" ? value : renderFailure(reason));
  node.removeAttribute("aria-busy");
}

/** A button that saves a call's response. The `status` slot says so if that fails. */
export function createDownloadButton(text, call, status) {
  async function start() {
    await downloadResponse(call);
  }
  return createButton(text, () => loadInto(status, start));
}

/** A container, which starts to load at once if it is told what. */
export function createSlot(produce) {
  const node = el("div.stack.slot");
  if (produce) loadInto(node, produce);
  return node;
}
