// The belief network under the evidence that is chosen, and the rules.

import { fetchActiveModel, fetchRouteSpec } from "../api/catalog.js";
import { fetchJson } from "../api/client.js";
import { createForm } from "../forms/form.js";
import {
  createHeading,
  createNote,
  createPanel,
  createStack,
  createWarningList,
} from "../page/blocks.js";
import { el } from "../page/dom.js";
import { createTable } from "../page/table.js";
import { formatLabel, formatNumber, formatPercent } from "../page/formatting.js";
import { createModelBanner } from "../tasks/basis.js";
import { renderNetwork } from "./rules/network.js";

const PATH = "/v1/rules/network";
const MIN_MATCHING_EVENTS = 10;
const ALL_RULES = 100_000;

// The limit cuts the nodes' conditional tables, which are not shown.
const buildCall = (evidence) => ({ path: PATH, query: { ...evidence, limit: 1 } });

export default async function renderRulesView() {
  const [model, { query }, prior] = await Promise.all([
    fetchActiveModel("rules"),
    fetchRouteSpec(PATH),
    fetchJson(buildCall({})),
  ]);
  const evidence = createForm({
    fields: buildEvidenceFields(model.card, query, prior),
    buildCall,
    show: renderResponse,
  });
  evidence.submit();
  const choose = el(
    "section.panel.across",
    el("h2", "Evidence"),
    createNote("Choose what you know of an event. Every probability follows."),
    evidence.node,
  );
  return [
    createHeading("Rules", model.summary),
    createStack(createModelBanner(prior), choose, evidence.result),
  ];
}

/** A choice of the metric, and of a state for each node that the route takes as evidence. */
function buildEvidenceFields(card, query, prior) {
  const fields = {
    metric: { ...query.metric, enum: Object.keys(card.facts.levels), default: prior.metric },
  };
  for (const { name, states } of prior.nodes.filter((node) => node.name in query)) {
    // Excludes the state "(other or not recorded)".
    const knownStates = states.filter((state) => !state.startsWith("("));
    fields[name] = query[name].enum
      ? query[name]
      : { ...query[name], enum: knownStates, verbatim: true };
  }
  return fields;
}

async function renderResponse(response, { metric, ...evidence }) {
  const listed = await fetchJson({ path: "/v1/rules", query: { metric, limit: ALL_RULES } });
  return [
    createNetworkPanel(response, evidence),
    createRulesPanel(listed, evidence, response.bands),
  ];
}

const createNetworkPanel = (response, evidence) =>
  createPanel(
    "The belief network",
    createNote(
      `Learnt from ${formatNumber(response.events)} events, of which ${formatNumber(response.matching)} match the evidence.`,
      " The band follows from the nodes with blue arrows.",
    ),
    response.matching < MIN_MATCHING_EVENTS &&
      createWarningList(["So few events match that these probabilities lean on other cases."]),
    renderNetwork(response, evidence),
  );

function createRulesPanel(listed, evidence, bands) {
  const matchesEvidence = ({ when }) =>
    Object.entries(evidence).every(([name, value]) => (when[name] ?? value) === value);
  const kept = listed.items.filter(matchesEvidence);
  const columns = [
    {
      title: "When",
      show: ({ when }) => el("div.tags", Object.entries(when).map(createConditionTag)),
      sortBy: ({ when }) => Object.values(when).join(),
    },
    { name: "band", show: ({ band }) => [el("strong", band), ` ${bands[band]}`] },
    { name: "confidence", show: ({ confidence }) => formatPercent(confidence) },
    { name: "support", show: ({ support }) => formatPercent(support, 1) },
    { name: "lift", show: ({ lift }) => formatNumber(lift, 1) },
    "events",
  ];
  return createPanel(
    "The rules",
    createNote(
      `${kept.length} of the ${listed.total} rules agree with the evidence. Choose a heading to sort by it.`,
    ),
    createWarningList(listed.warnings),
    createTable("Rules", columns, kept),
  );
}

function createConditionTag([name, value]) {
  // The distances' names are our own. Any other value may be a user's, and is left as it is.
  const text = name === "distance" ? value.replace("_", " ") : value;
  return el("span.tag", el("small", formatLabel(name)), ` ${text}`);
}
