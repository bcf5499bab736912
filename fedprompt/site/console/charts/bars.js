// Bars for the cells of a table.

import { h, percent } from "../lib/dom.js";

/** A column's function, whose bars are as long as each row's share of `largest`. */
export function bars(rows, valueOf, textOf, largest = Math.max(...rows.map(valueOf))) {
  const width = `${Math.max(...rows.map((row) => textOf(valueOf(row)).length))}ch`;
  return (row) => {
    const bar = h("span.series-1", { style: { width: percent(valueOf(row) / (largest || 1)) } });
    return h(
      "span.bar",
      h("span", { style: { width } }, textOf(valueOf(row))),
      h("span.track", bar),
    );
  };
}
