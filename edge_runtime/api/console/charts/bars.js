// Bars for the cells of a table.

import { h, percent } from "../lib/dom.js";

/** A column's function, whose bars are as long as each row's share of the largest value. */
export function bars(rows, valueOf, textOf) {
  const largest = Math.max(...rows.map(valueOf)) || 1;
  return (row) => {
    const bar = h("span.series-1", { style: { width: percent(valueOf(row) / largest) } });
    return h("span.bar", h("span", textOf(valueOf(row))), h("span.track", bar));
  };
}
