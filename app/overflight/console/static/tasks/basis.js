// What a response is based on: its model's basis, and whether its input is real.

import { el } from "../page/dom.js";
import { formatLabel } from "../page/formatting.js";

const MEANINGS = {
  measured: "Trained on your measurements.",
  physics: "From physics alone, not your data.",
  simulated: "A demonstration: do not act on it.",
};

const createBanner = (style, title, text) =>
  el(`p.basis.${style}`, el("strong", title), el("span", text));

export const createBasisBanner = (basis, text = MEANINGS[basis]) =>
  createBanner(basis, formatLabel(basis), text);

export const createBasisTag = (basis) => el(`span.tag.${basis}`, formatLabel(basis));

/** The banner for a response, with the version that gave it. */
export const createModelBanner = ({ basis, model }) =>
  createBasisBanner(basis, `${MEANINGS[basis]} Model ${model.version}.`);

export const createSimulatedInputBanner = () =>
  createBanner(
    "sampled",
    "Simulated input",
    "This is sample data. Choose your own files to see your own figures.",
  );

export const createExampleBanner = () =>
  createBanner("sampled", "Example", "Its input is made up or simulated.");
