// The learnt map: cameras on a ring, and an arrow for each way that people take.

import { at, h, svg } from "../lib/dom.js";
import { count, walk } from "../lib/format.js";

const WIDTH = 400;
const RADII = [140, 120];
const MARGIN = 35; // above and below
const BEND = 0.16; // so that the two ways between a pair lie apart
const CLEAR = 0.26; // of an arrow, at each end
const MOST_LABELLED = 8;

export function cameraMap({ cameras, links }) {
  const names = cameras.map(({ name }) => name);
  const places = placesOf(inWalkingOrder(names, links));
  const known = links.filter(({ source, target }) => places.has(source) && places.has(target));
  const most = Math.max(...known.map((link) => link.walks));
  const height = Math.max(...[...places.values()].map(([, y]) => y)) + MARGIN;
  const pinned = (tag, [x, y], text) =>
    h(tag, { style: at([x / WIDTH, y / height]), title: text }, text);
  const arrows = [];
  const labels = [];
  for (const link of known) {
    const along = curve(places.get(link.source), places.get(link.target));
    arrows.push(arrow(along, link, 1.5 + (3 * link.walks) / most));
    if (labels.length < MOST_LABELLED)
      labels.push(pinned("span.time", along(0.5), walk(link.seconds)));
  }
  const nodes = [...places].map(([name, place]) => pinned("bdi.node.clipped", place, name));
  const drawing = svg("svg", { viewBox: `0 0 ${WIDTH} ${height}` }, arrows);
  return h("div.map", { role: "img", "aria-label": "The map of cameras" }, drawing, labels, nodes);
}

/** Each camera is followed by the one that most people walk to or from, so few arrows cross. */
function inWalkingOrder(names, links) {
  const order = [];
  const left = new Set(names);
  while (left.size) {
    const last = order.at(-1);
    const neighbours = links
      .filter(({ source, target }) => source === last || target === last)
      .map(({ source, target }) => (source === last ? target : source));
    const next = [...neighbours, ...left].find((name) => left.has(name));
    left.delete(next);
    order.push(next);
  }
  return order;
}

/** The first is at the top, unless there are only two, which lie side by side. */
function placesOf(names) {
  const first = names.length > 2 ? -Math.PI / 2 : Math.PI;
  const angles = names.map((_, position) => first + (2 * Math.PI * position) / names.length);
  const top = Math.min(...angles.map(Math.sin));
  const placeOf = (angle) => [
    WIDTH / 2 + RADII[0] * Math.cos(angle),
    MARGIN + RADII[1] * (Math.sin(angle) - top),
  ];
  return new Map(names.map((name, position) => [name, placeOf(angles[position])]));
}

/** Gives the point at any share of the way. */
function curve([x1, y1], [x2, y2]) {
  return (share) => {
    const aside = 2 * BEND * share * (1 - share);
    return [x1 + share * (x2 - x1) - aside * (y2 - y1), y1 + share * (y2 - y1) + aside * (x2 - x1)];
  };
}

function arrow(along, link, thickness) {
  const shaft = Array.from({ length: 13 }, (_, n) => along(CLEAR + ((1 - 2 * CLEAR) * n) / 12));
  const [[x1, y1], [x2, y2]] = shaft.slice(-2);
  const degrees = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI;
  return svg(
    "g.way",
    svg("title", `${link.source} to ${link.target}: ${count(link.walks, "walk")}`),
    svg("polyline", { points: shaft.join(" "), "stroke-width": thickness }),
    svg("path", { d: "M-3-6 8 0-3 6z", transform: `translate(${x2} ${y2}) rotate(${degrees})` }),
  );
}
