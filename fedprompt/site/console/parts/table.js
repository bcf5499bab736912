// A table, which scrolls sideways by itself where the screen is narrow.

import { h } from "../lib/dom.js";

/** `columns` maps each heading to a function that gives a row's cell. */
export function table(columns, rows) {
  const headings = Object.keys(columns).map((title) => h("th", { scope: "col" }, title));
  const cellsOf = (row) => Object.values(columns).map((cell) => h("td", cell(row)));
  const body = h(
    "tbody",
    rows.map((row) => h("tr", cellsOf(row))),
  );
  return h("div.table", h("table", h("thead", h("tr", headings)), body));
}
