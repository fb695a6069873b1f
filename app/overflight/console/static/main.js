// Shows the view that the address names: #/models/fuel is views/models.js, given "fuel".

import { changeKey } from "./api/key.js";
import { createHeading, createMenuLink } from "./page/blocks.js";
import { setChildren } from "./page/dom.js";
import { loadInto } from "./page/slots.js";

const VIEWS = {
  overview: "Overview",
  noise: "Noise",
  exposure: "Exposure",
  contours: "Contours",
  fuel: "Fuel",
  congestion: "Congestion",
  forecast: "Forecast",
  rules: "Rules",
  files: "Files",
  models: "Models",
  history: "History",
};
const main = document.querySelector("main");
const nav = document.querySelector("header nav");

async function showView() {
  const [name = "overview", ...rest] = location.hash.split("/").slice(1).filter(Boolean);
  const exists = Object.hasOwn(VIEWS, name);
  const links = Object.entries(VIEWS).map(([view, text]) =>
    createMenuLink(view, text, view === name),
  );
  setChildren(nav, links);
  document.title = exists ? `${VIEWS[name]} · Overflight` : "Overflight";
  setChildren(main);
  await loadInto(main, async () => {
    if (!exists) return createHeading("There is no such view", "Choose one from the menu.");
    const { default: view } = await import(`./views/${name}.js`);
    return view(...rest);
  });
}

addEventListener("hashchange", () => {
  main.focus({ preventScroll: true });
  showView();
});
document.getElementById("skip").addEventListener("click", () => main.focus());
document.getElementById("key").addEventListener("click", changeKey);
showView();
