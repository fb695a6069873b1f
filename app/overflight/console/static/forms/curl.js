// A call as the command that would make it.

import { buildUrl, listEntries } from "../api/client.js";
import { getApiKey } from "../api/key.js";
import { createDetails } from "../page/blocks.js";
import { el } from "../page/dom.js";

const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function formatFormPart([name, value]) {
  if (!(value instanceof File)) return `--form-string ${quoteForShell(`${name}=${value}`)}`;
  const fileName = value.name.replace(/["\\]/g, "\\$&");
  return `-F ${quoteForShell(`${name}=@"${fileName}"`)}`;
}

function formatCurlCommand(call) {
  const lines = [
    `curl ${call.method ? `-X ${call.method} ` : ""}${quoteForShell(buildUrl(call))}`,
    getApiKey() && '-H "Authorization: Bearer $OVERFLIGHT_KEY"',
    call.json && "-H 'Content-Type: application/json'",
    call.json && `-d ${quoteForShell(JSON.stringify(call.json))}`,
    ...listEntries(call.form).map(formatFormPart),
    call.saveAs && `-o ${quoteForShell(call.saveAs)}`,
  ];
  return lines.filter(Boolean).join(" \\\n  ");
}

/** A collapsed box with the command, as {node, show(call)}. */
export function createCurlBox(call) {
  const text = el("pre.curl", { tabindex: 0 }, call && formatCurlCommand(call));
  return {
    node: createDetails("The same with curl", text),
    show(otherCall) {
      text.textContent = formatCurlCommand(otherCall);
    },
  };
}
