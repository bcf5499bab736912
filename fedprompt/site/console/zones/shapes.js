// A camera's shapes: to and from the API's layout, and as outlines over its picture.

import { at, h, percent, svg } from "../lib/dom.js";

export const KINDS = {
  zones: { word: "zone", least: 3, most: 64 },
  lines: { word: "line", least: 2, most: 2 },
  ignore: { word: "ignored region", least: 3, most: 64 },
};

const ABOVE_CAPTION = "100% - 3.7rem";
const LABEL_ROOM = [0.35, 0.08]; // about what one takes of a small picture

/** The API's layout as one list of { kind, name, points }. */
export function shapesOf(layout) {
  return Object.keys(KINDS).flatMap((kind) =>
    Object.entries(layout[kind]).map(([name, points]) => ({ kind, name, points })),
  );
}

export function layoutOf(shapes) {
  const tables = Object.entries(KINDS).map(([kind, { word }]) => {
    const table = new Map();
    for (const { name, points } of shapes.filter((shape) => shape.kind === kind)) {
      if (table.has(name)) throw new Error(`Two ${word}s are named “${name}”. Rename one.`);
      table.set(name, points);
    }
    return [kind, Object.fromEntries(table)];
  });
  return Object.fromEntries(tables);
}

export function freeName(shapes, kind) {
  for (let number = 1; ; number++) {
    const name = `${KINDS[kind].word} ${number}`;
    if (!shapes.some((shape) => shape.name === name)) return name;
  }
}

/** `marked` is drawn bolder. A shape may have a `count` to show beside its name. */
export function outlinesOf(shapes, marked = null) {
  const drawn = shapes.map((shape) =>
    svg(`${shape.kind === "lines" ? "polyline" : "polygon"}.${shape.kind}`, {
      points: shape.points.join(" "),
      class: shape === marked && "marked",
    }),
  );
  const lines = shapes.filter(({ kind, points }) => kind === "lines" && points.length === 2);
  return [
    svg("svg.outlines", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, drawn),
    lines.map(arrowOf),
    labelsOf(shapes.filter(({ points }) => points.length)),
  ];
}

/** Each at its shape's lowest corner, clear of the people above it. Neighbours are stacked. */
function labelsOf(shapes) {
  const placed = [];
  return shapes.map((shape) => {
    const corner = shape.points.reduce((lowest, point) => (point[1] > lowest[1] ? point : lowest));
    const isNear = (other) =>
      LABEL_ROOM.every((room, n) => Math.abs(other.corner[n] - corner[n]) < room);
    const taken = placed.filter(isNear).map(({ row }) => row);
    let row = 0;
    while (taken.includes(row)) row++;
    placed.push({ corner, row });
    return labelOf(shape, corner, row);
  });
}

/** It leans towards the middle, to stay inside the picture. */
function labelOf({ kind, name, count }, [x, y], row) {
  const translate = `${percent(-x)} ${65 - 110 * row}%`;
  return h(
    `span.label.${kind}`,
    { style: { left: percent(x), top: `min(${percent(y)}, ${ABOVE_CAPTION})`, translate } },
    h("bdi.clipped", name),
    count && h("b", count),
  );
}

/** "In" is to the right hand, going from the first end to the second. */
function arrowOf({ points: [[x1, y1], [x2, y2]] }) {
  const rotate = `atan2(${y2 - y1}, ${x2 - x1} * var(--aspect))`;
  const style = { ...at([(x1 + x2) / 2, (y1 + y2) / 2]), rotate };
  const arrow = svg("svg", { viewBox: "0 0 24 24" }, svg("path", { d: "M12 4v16M6 14l6 6 6-6" }));
  return h("span.arrow", { style }, arrow);
}
