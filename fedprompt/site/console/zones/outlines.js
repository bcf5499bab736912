// Shapes over a camera's picture.

import { at, h, percent, svg } from "../lib/dom.js";

/** `marked` is drawn bolder. A shape's element has its position in the list as `data-shape`. */
export function outlinesOf(shapes, marked = null) {
  const drawn = shapes.map((shape, position) =>
    svg(`${shape.kind === "lines" ? "polyline" : "polygon"}.${shape.kind}`, {
      points: shape.points.join(" "),
      class: shape === marked && "marked",
      "data-shape": position,
    }),
  );
  const lines = shapes.filter(({ kind, points }) => kind === "lines" && points.length === 2);
  return [
    svg("svg.outlines", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, drawn),
    lines.map(arrowOf),
    shapes.filter(({ points }) => points.length).map(labelOf),
  ];
}

/** At its highest corner, and towards the middle of the picture, so that it stays inside. */
function labelOf({ kind, name, points }) {
  const [x, y] = points.reduce((top, point) => (point[1] < top[1] ? point : top));
  const translate = `${percent(-x)} ${y < 0.1 ? "10%" : "-110%"}`;
  return h(`bdi.label.${kind}`, { style: { ...at([x, y]), translate } }, name);
}

/** "In" is to the right hand, going from the first end to the second. */
function arrowOf({ points: [[x1, y1], [x2, y2]] }) {
  const rotate = `atan2(${y2 - y1}, ${x2 - x1} * var(--aspect))`;
  const style = { ...at([(x1 + x2) / 2, (y1 + y2) / 2]), rotate };
  const arrow = svg("svg", { viewBox: "0 0 24 24" }, svg("path", { d: "M12 4v16M6 14l6 6 6-6" }));
  return h("span.arrow", { style }, arrow);
}
