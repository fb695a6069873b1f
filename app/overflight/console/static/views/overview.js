// The first screen: each task's model, and an example that answers with one click.

import { fetchActiveModels } from "../api/catalog.js";
import { createPredictionForm } from "../forms/prediction.js";
import { createHeading, createLink, createNote } from "../page/blocks.js";
import { el } from "../page/dom.js";
import { formatLabel } from "../page/formatting.js";
import { renderAccuracy } from "../tasks/accuracy.js";
import { renderPrediction } from "../tasks/predictions.js";
import { createBasisBanner, createBasisTag } from "../tasks/basis.js";

export default async function renderOverview() {
  const models = Object.values(await fetchActiveModels());
  const cards = await Promise.all(models.map(createTaskCard));
  const untrained = models.some(({ card }) => card?.basis !== "measured");
  return [
    createHeading(
      "What will a flight do?",
      "How loud it is, what it burns and how crowded its route is.",
    ),
    el(
      "p.tags.glance",
      models.map(({ task, card }) =>
        el("span", formatLabel(task), " ", card && createBasisTag(card.basis)),
      ),
    ),
    el("div.cards", cards, untrained && createNextStepsPanel()),
  ];
}

async function createTaskCard(model) {
  const { task, summary, active, card, error } = model;
  const about = el("div", el("h2", createLink(task, formatLabel(task))), el("p", summary));
  const version = createNote("Model ", createLink(`models/${task}`, active ?? "missing"));
  const named = { "aria-label": formatLabel(task) };
  if (error) return el("section.panel", named, about, version, el("p.error", error));
  const { node, result } = await createPredictionForm(model, renderPrediction);
  result.setAttribute("aria-live", "polite");
  const health = el("div.standing", version, renderAccuracy(card));
  return el(
    "section.panel.card",
    named,
    createBasisBanner(card.basis),
    about,
    health,
    node,
    result,
  );
}

const createNextStepsPanel = () =>
  el(
    "section.panel.quiet",
    el("h2", "Make it yours"),
    el(
      "p",
      "Overflight starts with physics and simulations. It is at its best once it has learnt from your own measurements.",
    ),
    el(
      "ol",
      el("li", "See the columns:", el("pre", "overflight sample noise --out sample.csv")),
      el("li", "Train on your file:", el("pre", "overflight train noise events.csv")),
      el("li", "Read its report under ", createLink("models", "Models"), "."),
      el("li", "Score a table under ", createLink("files", "Files"), "."),
    ),
  );
