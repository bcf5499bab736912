// A report as figures and charts. Its times are the site's, so they are read as text.

import { h } from "../lib/dom.js";
import { calendarDay, duration, longDay, number, walk } from "../lib/format.js";
import { table } from "../parts/controls.js";
import { bars, columns } from "./columns.js";

const DAY_MS = 86_400_000;
const MOST_DAYS = 92;
const MOST_ROUTES = 20;

export function chartsOf(report) {
  const { days, hours, cameras, zones, lines, routes } = report;
  return [
    figuresOf(report),
    h(
      "div.charts",
      hours.length > 0 && card("Occupancy by hour", occupancyOf(hours)),
      days.length > 0 && daysOf(report).length > 1 && card("Visits by day", visitsOf(report)),
      cameras.length > 0 && card("Dwell by camera", dwellOf(cameras, "Camera", cameraOf)),
      zones.length > 0 && card("Dwell by zone", dwellOf(zones, "Zone", zoneOf)),
      lines.length > 0 && card("Line crossings", crossingsOf(lines)),
      routes.length > 0 && card("Busiest routes", routesOf(routes.slice(0, MOST_ROUTES))),
    ),
  ];
}

/** The days that it covers, in words. An end that is not at midnight has its time. */
export function periodOf({ since, until }) {
  const timed = (iso) => `${longDay(iso.slice(0, 10))}, ${iso.slice(11, 16)}`;
  const first = since && (isMidnight(since) ? longDay(since.slice(0, 10)) : timed(since));
  const last = until && (isMidnight(until) ? longDay(lastDayOf(until)) : timed(until));
  if (!since) return last ? `Until the end of ${last}` : "All time";
  return first === last ? first : `${first} to ${last ?? "now"}`;
}

const isMidnight = (iso) => iso.slice(11, 19) === "00:00:00";
const dateOf = (ms) => new Date(ms).toISOString().slice(0, 10);
const lastDayOf = (until) => dateOf(Date.parse(`${until.slice(0, 19)}Z`) - 1);

export const routeOf = ({ source, target }) => [h("bdi", source), " → ", h("bdi", target)];

const card = (title, content) => h("section.card", h("h2", title), content);
const placeOf = (row, name) => [h("bdi", name), " ", h("bdi.quiet", row.camera)];
const cameraOf = (row) => row.camera;
const zoneOf = (row) => placeOf(row, row.zone);

function figuresOf(report) {
  const figures = {
    People: number(report.people),
    Visits: number(report.visits),
    Returning: number(report.returning),
    "Median visit": duration(report.median_dwell_s),
  };
  const tiles = Object.entries(figures).map(([title, text]) =>
    h("div.card", h("dt", title), h("dd", text)),
  );
  return h("dl.figures", tiles);
}

/** Over several days, each hour of the clock has their mean and their highest peak. */
function occupancyOf(hours) {
  const rows = Array.from({ length: 24 }, (_, hour) => {
    const own = hours.filter(({ start }) => Number(start.slice(11, 13)) === hour);
    return {
      label: `${String(hour).padStart(2, "0")}:00`,
      peak: Math.max(0, ...own.map((each) => each.peak_occupancy)),
      mean: own.reduce((sum, each) => sum + each.mean_occupancy, 0) / (own.length || 1),
    };
  });
  const series = { Peak: (row) => row.peak, Mean: (row) => row.mean };
  return columns(rows, { across: "Hour", labelOf: (row) => row.label, series, overlaid: true });
}

/** Each date of the period up to today. A day on which nobody came keeps its place. */
function daysOf({ since, until, days }) {
  const byDate = new Map(days.map((day) => [day.date, day]));
  const offset = (since ?? until)?.slice(19); // of the site's clocks
  const today = offset && dateOf(Date.now() - Date.parse(`1970-01-01T00:00:00${offset}`));
  const asked = until && lastDayOf(until) < today ? lastDayOf(until) : today;
  const first = Date.parse(since?.slice(0, 10) ?? days[0].date);
  const last = Math.max(Date.parse(days.at(-1).date), asked ? Date.parse(asked) : 0);
  return Array.from({ length: (last - first) / DAY_MS + 1 }, (_, n) => {
    const date = dateOf(first + n * DAY_MS);
    return byDate.get(date) ?? { date, visits: 0, people: 0, is_partial: date === today };
  });
}

function visitsOf(report) {
  const all = daysOf(report);
  const rows = all.slice(-MOST_DAYS);
  const labelOf = (day) => `${calendarDay(day.date)}${day.is_partial ? "*" : ""}`;
  const series = { Visits: (day) => day.visits, People: (day) => day.people };
  return [
    columns(rows, { across: "Day", labelOf, series }),
    rows.some((day) => day.is_partial) && h("p.quiet", "* Only part of the day."),
    all.length > MOST_DAYS && h("p.quiet", `The last ${MOST_DAYS} days. The CSV has them all.`),
  ];
}

function dwellOf(rows, title, nameOf) {
  const stay = bars(rows, (row) => row.median_dwell_s, duration);
  return table({ [title]: nameOf, Visits: (row) => number(row.visits), "Median stay": stay }, rows);
}

function crossingsOf(lines) {
  const most = Math.max(...lines.flatMap((row) => [row.crossed_in, row.crossed_out]));
  const cells = {
    Line: (row) => placeOf(row, row.line),
    In: bars(lines, (row) => row.crossed_in, number, most),
    Out: bars(lines, (row) => row.crossed_out, number, most),
  };
  return table(cells, lines);
}

function routesOf(routes) {
  const walks = bars(routes, (row) => row.walks, number);
  return table({ Route: routeOf, Time: (row) => walk(row.median_walk_s), Walks: walks }, routes);
}
