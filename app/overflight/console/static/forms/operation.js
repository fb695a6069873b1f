// The form for an operation on files.

import { fetchActiveModels, fetchRouteSpec, fetchSampleFile, getTaskName } from "../api/catalog.js";
import { createNote } from "../page/blocks.js";
import { el } from "../page/dom.js";
import { omit } from "../page/records.js";
import { createSimulatedInputBanner } from "../tasks/basis.js";
import { createForm } from "./form.js";

/**
 * A form that runs on samples until a file is chosen, from:
 *   command              the operation's name on the command line, which its samples go by
 *   sampled              the inputs that have samples
 *   assumed              options for the samples, which never apply to the user's own files
 *   query                what every call has in its query
 *   first                the options that are not collapsed
 *   show(response, call)   what to put in its `result`
 */
export async function createOperationForm(path, { command, sampled, assumed, query, first, show }) {
  const task = getTaskName(path);
  const [route, models] = await Promise.all([fetchRouteSpec(path), fetchActiveModels()]);
  const files = await Promise.all(
    sampled.map((name) => fetchSampleFile(task, `${command}.${name}`)),
  );
  const samples = Object.fromEntries(sampled.map((name, i) => [name, files[i]]));

  function buildCall(values) {
    const hasFile = Object.values(values)
      .flat()
      .some((value) => value instanceof File);
    if (hasFile) return { path, query, form: values };
    return { path, query, form: { ...samples, ...assumed, ...values }, example: true };
  }

  const operationForm = createForm({
    fields: { ...route.form.schema.properties, ...omit(route.query, "format", "version") },
    first: [...sampled, ...first],
    card: models[task].card,
    action: "Work it out",
    buildCall,
    async show(response, values) {
      const call = buildCall(values);
      return [call.example && createSimulatedInputBanner(), await show(response, call)];
    },
  });
  operationForm.node.append(
    createNote("The sample shows the columns:", files.map(createDownloadLink)),
  );
  return operationForm;
}

const createDownloadLink = (file) => [
  " ",
  el("a", { href: URL.createObjectURL(file), download: file.name }, file.name),
];
