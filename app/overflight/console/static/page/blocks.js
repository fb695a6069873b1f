// The blocks that views are built from.

import { el, generateId } from "./dom.js";

export const createHeading = (title, text) => el("div.heading", el("h1", title), el("p", text));

export const createStack = (...children) => el("div.stack", children);

export const createPanel = (title, ...children) =>
  el("section.panel", title && el("h2", title), children);

export const createDetails = (title, ...children) => el("details", el("summary", title), children);

/** A form at the side and what comes of it, or one above the other on a phone. */
export const createSidebarLayout = (side, main) =>
  el("div.beside", el("aside", side), createStack(main));

export const createNote = (...text) => el("p.note", text);

/** An error that a screen reader announces. */
export const createAlert = (text) => el("p.error", { role: "alert" }, text);

export function createWarningList(texts) {
  const items = (texts ?? []).map((text) => el("li", text));
  return items.length > 0 && el("ul.warnings", items);
}

/** A link to a view, such as "models/fuel". */
export const createLink = (view, text, attributes = {}) =>
  el("a", { href: `#/${view}`, ...attributes }, text);

/** A link in a menu, which says whether it is the one that is open. */
export const createMenuLink = (view, text, isOpen) =>
  createLink(view, text, { "aria-current": isOpen && "page" });

export const createButtonRow = (...buttons) => el("div.actions", buttons);

export const createButton = (text, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, text);

/** A select, from a list of values or of [value, text]. */
export function createSelect(choices, chosen, attributes = {}) {
  const options = choices.map((choice) => {
    const [value, text] = Array.isArray(choice) ? choice : [choice, choice];
    const selected = String(value) === String(chosen ?? "");
    return el("option", { value: String(value), selected }, text);
  });
  return el("select", attributes, options);
}

export function createLabelledField(text, control) {
  control.id = generateId();
  return el("div.field", el("label", { for: control.id }, text), control);
}

/** One large figure, with its unit and what it is. */
export const createFigure = (value, unit, meaning) =>
  el("p.figure", el("strong", value, unit && el("small", ` ${unit}`)), el("span", meaning));

export const createFigureRow = (...children) => el("div.figures", children);

/** Bars, from a list of {label, fraction (0 to 1), text, highlighted}. */
export function createBars(items) {
  const rows = items.map(({ label, fraction, text, highlighted }) => {
    const bar = el("i");
    bar.style.width = `${100 * fraction}%`;
    const parts = [el("span", { title: label }, label), el("span", bar), el("span", text)];
    return el(highlighted ? "li.marked" : "li", parts);
  });
  return el("ul.bars", rows);
}
