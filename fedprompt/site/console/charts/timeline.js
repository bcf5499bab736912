// A person's way: a lane for each camera, with their stays on one axis of time.

import { h, percent } from "../lib/dom.js";
import { clock, count, day, duration, minute } from "../lib/format.js";
import { table } from "../parts/controls.js";

const LONGEST_WALK_S = 600;
const STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400];
const MOST_TICKS = 4;

/** A timeline for each time that they came, the latest first. */
export function timelinesOf(stops) {
  const visits = [];
  let lastSeen = -Infinity;
  for (const stop of stops) {
    if (stop.start - lastSeen > LONGEST_WALK_S) visits.unshift([]);
    visits[0].push(stop);
    lastSeen = Math.max(lastSeen, stop.end);
  }
  const [latest, ...earlier] = visits.map(timelineOf);
  const summary = h("summary", count(earlier.length, "earlier visit"));
  return [latest, earlier.length > 0 && h("details", summary, earlier)];
}

function timelineOf(stops) {
  const start = stops[0].start;
  const end = Math.max(...stops.map((stop) => stop.end));
  const shareOf = (time) => (time - start) / Math.max(end - start, 1);
  const ticks = ticksOf(start, end);
  const lanes = [...Map.groupBy(stops, (stop) => stop.camera)].map(([camera, own]) => [
    h("bdi.lane.clipped", { title: camera }, camera),
    h(
      "div.stays",
      ticks.map(({ time }) => h("span.rule", { style: { left: percent(shareOf(time)) } })),
      own.map((stop) => stayOf(stop, shareOf)),
    ),
    h("span.total.quiet", duration(own.reduce((sum, stop) => sum + stop.end - stop.start, 0))),
  ]);
  const axis = ticks.map(({ time, text }) =>
    h("span", { style: { left: percent(shareOf(time)) } }, text),
  );
  const cells = {
    Camera: (stop) => stop.camera,
    From: (stop) => clock(stop.start),
    Stay: (stop) => duration(stop.end - stop.start),
  };
  return h(
    "div.visit",
    h("h3", `${day(start)}, ${clock(start)} to ${clock(end)}`),
    h("div.timeline", lanes, h("div.axis", axis)),
    h("details", h("summary", "As a table"), table(cells, stops)),
  );
}

function stayOf({ start, end }, shareOf) {
  const style = { left: percent(shareOf(start)), width: percent(shareOf(end) - shareOf(start)) };
  return h("span.stay", { style, title: `${clock(start)} · ${duration(end - start)}` });
}

/** At round times on the browser's clock. */
function ticksOf(start, end) {
  const step = STEPS_S.find((each) => (end - start) / each <= MOST_TICKS) ?? end - start;
  const offset = 60 * new Date(1000 * start).getTimezoneOffset();
  const ticks = [];
  for (let time = Math.ceil((start - offset) / step) * step + offset; time <= end; time += step) {
    ticks.push({ time, text: step < 60 ? clock(time) : minute(time) });
  }
  return ticks;
}
