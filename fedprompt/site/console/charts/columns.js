// Columns and bars. They are plain elements, so they fit any width and text keeps its size.

import { h, percent } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { table } from "../parts/controls.js";

const MOST_LABELS = 7;
const GRID_LINES = 4;

/**
 * `series` maps two titles to functions of a row. They stand side by side, unless they are
 * `overlaid`, which is for a second that is always a part of the first.
 */
export function columns(rows, { across, labelOf, series, overlaid = false }) {
  const [titles, getters] = [Object.keys(series), Object.values(series)];
  const step = roundStep(Math.max(...rows.flatMap((row) => getters.map((of) => of(row)))));
  const top = step * GRID_LINES;
  const every = Math.ceil(rows.length / MOST_LABELS);
  const wordsOf = (row) => titles.map((title) => `${title} ${number(series[title](row))}`);

  const stacks = rows.map((row, position) =>
    h(
      "div.column",
      { title: `${labelOf(row)}: ${wordsOf(row).join(", ")}` },
      getters.map((of, n) => h(`span.series-${n}`, { style: { height: percent(of(row) / top) } })),
      position % every === 0 && h("span.tick", labelOf(row)),
    ),
  );
  const grid = Array.from({ length: GRID_LINES + 1 }, (_, n) =>
    h("span.grid", { style: { bottom: percent(n / GRID_LINES) } }, h("span", number(n * step))),
  );
  const cells = titles.map((title) => [title, (row) => number(series[title](row))]);
  const legend = titles.map((title, n) => h("span", h(`span.swatch.series-${n}`), title));
  const label = `${titles.join(" and ")} by ${across}`;
  const asTable = table({ [across]: labelOf, ...Object.fromEntries(cells) }, rows);
  return [
    h("p.legend", legend),
    h(
      "div.columns",
      { class: !overlaid && "paired", role: "img", "aria-label": label },
      grid,
      stacks,
    ),
    h("details", h("summary", "As a table"), asTable),
  ];
}

/** A whole, round distance between the grid's lines, with which they reach the largest value. */
function roundStep(largest) {
  const least = Math.max(largest / GRID_LINES, 1);
  const unit = 10 ** Math.floor(Math.log10(least));
  return unit * [1, 2, 3, 4, 5, 6, 8, 10].find((factor) => unit * factor >= least);
}

/** A table's column, whose bars are as long as each row's share of `largest`. */
export function bars(rows, valueOf, textOf, largest = Math.max(...rows.map(valueOf))) {
  const width = `${Math.max(...rows.map((row) => textOf(valueOf(row)).length))}ch`;
  return (row) => {
    const bar = h("span.series-1", { style: { width: percent(valueOf(row) / (largest || 1)) } });
    const text = h("span", { style: { width } }, textOf(valueOf(row)));
    return h("span.bar", text, h("span.track", bar));
  };
}
