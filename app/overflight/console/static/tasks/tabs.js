// The tabs of a view that has a page for each task.

import { createMenuLink } from "../page/blocks.js";
import { el } from "../page/dom.js";
import { formatLabel } from "../page/formatting.js";

export function createTaskTabs(view, tasks, open) {
  const links = tasks.map((task) =>
    createMenuLink(`${view}/${task}`, formatLabel(task), task === open),
  );
  return el("nav.tabs", { "aria-label": "Parts of this view" }, links);
}
