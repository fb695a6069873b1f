// A task's versions and their reports, which one is active, and how it does in service.

import { fetchActiveModels } from "../api/catalog.js";
import { buildUrl, fetchJson } from "../api/client.js";
import { getApiKey } from "../api/key.js";
import { createCurlBox } from "../forms/curl.js";
import {
  createButton,
  createButtonRow,
  createDetails,
  createHeading,
  createPanel,
  createWarningList,
} from "../page/blocks.js";
import { el } from "../page/dom.js";
import { createDownloadButton, createSlot, loadInto } from "../page/slots.js";
import { createTable, defineTimeColumn } from "../page/table.js";
import { EMPTY_VALUE } from "../page/formatting.js";
import { createScoresPanel, formatMainScore } from "../tasks/accuracy.js";
import { createBasisBanner, createBasisTag } from "../tasks/basis.js";
import { createTaskTabs } from "../tasks/tabs.js";
import { renderMonitoring } from "./models/monitoring.js";

const ABOUT = "Every version that was trained, and how the active one is doing.";
const ACTIVATION_COLUMNS = [
  defineTimeColumn("time", { title: "Time (UTC)" }),
  "version",
  "by",
  "rollback",
];

export default async function renderModelsView(task = "noise") {
  const tasks = Object.keys(await fetchActiveModels());
  const container = createSlot();
  const status = createSlot(); // it outlasts each refresh, and says what came of the latest button
  const refresh = () => loadInto(container, () => renderVersions(task, change, status));
  const change = (call) =>
    loadInto(status, async () => {
      const { active } = await fetchJson(call);
      await refresh();
      return el("p.notice", { role: "status" }, `Version ${active} now answers.`);
    });
  if (tasks.includes(task)) refresh();
  return [createHeading("Models", ABOUT), createTaskTabs("models", tasks, task), container];
}

/** `change(call)` makes a call that changes the active version. */
async function renderVersions(task, change, status) {
  const path = `/v1/models/${task}`;
  const { active, card, error, versions, unreadable, activations } = await fetchJson({ path });
  const buildActivationCall = (version) => ({ path: `${path}/activate`, json: { version } });
  const rollBack = () => change({ path: `${path}/rollback`, method: "POST" });

  function state({ version }) {
    if (version === active) return el("span.tag.within", "Active");
    const named = { "aria-label": `Activate ${version}` };
    return createButton("Activate", () => change(buildActivationCall(version)), named);
  }

  const columns = [
    "version",
    { title: "State", show: state },
    { name: "basis", title: "Basis", show: ({ basis }) => createBasisTag(basis) },
    { title: "Accuracy", show: formatMainScore },
    "rows",
    { title: "From", show: renderSourceNames },
    { title: "Report", show: (item) => createReportLink(item, status) },
  ];
  return [
    card ? createBasisBanner(card.basis) : el("p.error", error),
    createPanel(
      "Versions",
      createTable("Versions", columns, versions.toReversed()),
      createWarningList(
        Object.entries(unreadable).map(([version, reason]) => `${version}: ${reason}`),
      ),
      createButtonRow(createButton("Roll back", rollBack, { disabled: activations.length < 2 })),
      status,
      createDetails(
        "Who activated what",
        createTable("Activations", ACTIVATION_COLUMNS, activations.toReversed()),
      ),
      createCurlBox(buildActivationCall(versions.at(-1)?.version ?? "latest")).node,
    ),
    card && [createScoresPanel(card), createSlot(() => renderMonitoring(task))],
  ];
}

function renderSourceNames({ sources }) {
  const names = sources.map((path) => path.split(/[/\\]/).at(-1));
  return el("span.cells", names.join(", ") || "Built in");
}

function createReportLink({ task, version, sha256: checksums }, status) {
  if (!("report.html" in checksums)) return EMPTY_VALUE;
  const call = {
    path: `/v1/models/${task}/versions/${version}/report`,
    saveAs: `${task}-${version}.html`,
  };
  // A link cannot carry the key. The report is one file that needs nothing else.
  if (getApiKey()) return createDownloadButton("Download", call, status);
  return el("a", { href: buildUrl(call), target: "_blank" }, "Open");
}
