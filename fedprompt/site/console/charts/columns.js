// A chart of columns. It is plain elements, so it fits any width and its text keeps its size.

import { h, percent } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { table } from "../parts/table.js";

const MOST_LABELS = 6;
const GRID_LINES = 4;

/** `series` maps two titles to functions of a row. The second is drawn in front of the first. */
export function columns(rows, { across, labelOf, series }) {
  const [titles, getters] = [Object.keys(series), Object.values(series)];
  const step = roundStep(Math.max(...rows.flatMap((row) => getters.map((of) => of(row)))));
  const top = step * GRID_LINES;
  const every = Math.ceil(rows.length / MOST_LABELS);
  const wordsOf = (row) => titles.map((title) => `${title} ${number(series[title](row))}`);

  const bars = rows.map((row, position) =>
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
  return [
    h(
      "p.legend",
      titles.map((title, n) => h("span", h(`span.swatch.series-${n}`), title)),
    ),
    h(
      "div.columns",
      { role: "img", "aria-label": `${titles.join(" and ")} by ${across}` },
      grid,
      bars,
    ),
    h(
      "details",
      h("summary", "As a table"),
      table({ [across]: labelOf, ...Object.fromEntries(cells) }, rows),
    ),
  ];
}

/** A whole, round distance between the grid's lines, with which they reach the largest value. */
function roundStep(largest) {
  const least = Math.max(largest / GRID_LINES, 1);
  const unit = 10 ** Math.floor(Math.log10(least));
  return unit * [1, 2, 3, 4, 5, 6, 8, 10].find((factor) => unit * factor >= least);
}
