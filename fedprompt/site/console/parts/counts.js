// A camera's saved shapes over its picture, each with its count.

import { get, POLLED } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { poll, sparingly, whenChanged } from "../lib/poll.js";
import { contains } from "../zones/geometry.js";
import { outlinesOf, shapesOf } from "../zones/shapes.js";
import { cameraPath } from "./feed.js";

const SHAPES_PAUSE_MS = 3000;

/** Today's report, kept up to date. It says "change" after each answer. */
export class Today extends EventTarget {
  report = null;

  constructor(signal) {
    super();
    poll(() => this.#refresh(), { pause: sparingly, signal });
  }

  async #refresh() {
    this.report = await get("report", { since: "today" });
    this.dispatchEvent(new Event("change"));
  }
}

/** A zone shows how many stand in it now, and a line how many have crossed it today. */
export function countedShapes(feed, today, signal) {
  const camera = feed.view.name;
  const layer = feed.underlay(h("div.layer.counted"));
  const draw = whenChanged((shapes) => fill(layer, outlinesOf(shapes)));
  let saved = [];

  function countOf({ kind, name, points }) {
    if (kind === "zones" && feed.isLive) {
      return number(feed.view.tracks.filter(({ box }) => contains(points, feetOf(box))).length);
    }
    const isIt = (row) => row.camera === camera && row.line === name;
    const row = kind === "lines" && today.report?.lines.find(isIt);
    return row ? `${number(row.crossed_in)} in · ${number(row.crossed_out)} out` : null;
  }

  const show = () => draw(saved.map((shape) => ({ ...shape, count: countOf(shape) })));

  async function refresh() {
    if (feed.isUnanswered) return;
    saved = shapesOf(await get(cameraPath(camera, "zones"), {}, POLLED));
    show();
  }

  feed.addEventListener("view", show, { signal });
  today.addEventListener("change", show, { signal });
  poll(refresh, { pause: SHAPES_PAUSE_MS, signal });
}

/** Feet that the picture cuts off are in a zone that reaches its edge. */
function feetOf([left, , right, bottom]) {
  return [(left + right) / 2, Math.min(bottom, 0.9999)];
}
