// The API key. It is kept for as long as the tab is open, and goes to this service alone.

import {
  createAlert,
  createButton,
  createButtonRow,
  createLabelledField,
  createNote,
} from "../page/blocks.js";
import { el } from "../page/dom.js";

const STORAGE_KEY = "overflight.key";
let pendingPrompt = null;

export const getApiKey = () => sessionStorage.getItem(STORAGE_KEY);

/** Whether the key was changed. Requests that require one at the same time share the dialog. */
export function promptForKey({ isRejected = false } = {}) {
  pendingPrompt ??= showDialog(isRejected).finally(() => (pendingPrompt = null));
  return pendingPrompt;
}

/** Ask for another key, and start afresh with it. */
export async function changeKey() {
  if (await promptForKey()) location.reload();
}

async function showDialog(isRejected) {
  const input = el("input", {
    type: "password",
    autocomplete: "off",
    required: true,
    pattern: "[ -~]+", // nothing else can go in a header
  });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(STORAGE_KEY, input.value.trim());
    dialog.close("changed");
  };
  const forget = () => {
    sessionStorage.removeItem(STORAGE_KEY);
    dialog.close("changed");
  };
  const form = el(
    "form.stack",
    { onsubmit },
    el("h2", "Your API key"),
    createNote(
      "Whoever runs this service gives out its keys. Yours is kept until you close this tab.",
    ),
    createLabelledField("Key", input),
    isRejected && createAlert("The service does not know that key."),
    createButtonRow(
      el("button.primary", "Use this key"),
      getApiKey() && createButton("Forget my key", forget),
      createButton("Cancel", () => dialog.close()),
    ),
  );
  const dialog = el("dialog", { "aria-label": "Your API key" }, form);
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve));
  dialog.remove();
  return dialog.returnValue === "changed";
}
