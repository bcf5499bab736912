// A person's way across the cameras: a row of stops for each time that they came.

import { h } from "../lib/dom.js";
import { clock, count, day, duration, walk } from "../lib/format.js";

const LONGEST_WALK_S = 600;

export function wayOf(stops) {
  const trips = [];
  let lastSeen = -Infinity;
  for (const stop of stops) {
    if (stop.start - lastSeen > LONGEST_WALK_S) trips.unshift([]);
    trips[0].push(stop);
    lastSeen = Math.max(lastSeen, stop.end);
  }
  const [latest, ...earlier] = trips.map((trip) =>
    h("div.trip", h("h3", day(trip[0].start)), h("ol.way", trip.map(stopOf))),
  );
  const summary = h("summary", count(earlier.length, "earlier way"));
  return [latest, earlier.length > 0 && h("details", summary, earlier)];
}

function stopOf(stop, position, trip) {
  const times = `${clock(stop.start)} · ${duration(stop.end - stop.start)}`;
  return h(
    "li",
    position > 0 && h("span.walk", walk(stop.start - trip[position - 1].end)),
    h("span.stop", h("strong", stop.camera), h("span.quiet", times)),
  );
}
