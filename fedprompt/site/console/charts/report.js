// A report as figures and charts. Its times are the site's, so they are read as text.

import { h } from "../lib/dom.js";
import { calendarDay, duration, number, walk } from "../lib/format.js";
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
      days.length > 1 && card("Visits by day", visitsOf(days)),
      cameras.length > 0 && card("Dwell by camera", dwellOf(cameras, "Camera", cameraOf)),
      zones.length > 0 && card("Dwell by zone", dwellOf(zones, "Zone", zoneOf)),
      lines.length > 0 && card("Line crossings", crossingsOf(lines)),
      routes.length > 0 && card("Busiest routes", routesOf(routes.slice(0, MOST_ROUTES))),
    ),
  ];
}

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
  return columns(rows, { across: "Hour", labelOf: (row) => row.label, series });
}

/** A day on which nobody came keeps its place. */
function visitsOf(days) {
  const byDate = new Map(days.map((day) => [day.date, day]));
  const last = Date.parse(days.at(-1).date);
  const length = (last - Date.parse(days[0].date)) / DAY_MS + 1;
  const rows = Array.from({ length: Math.min(length, MOST_DAYS) }, (_, back) => {
    const date = new Date(last - back * DAY_MS).toISOString().slice(0, 10);
    return byDate.get(date) ?? { date, visits: 0, people: 0 };
  });
  const series = { Visits: (day) => day.visits, People: (day) => day.people };
  return [
    columns(rows.reverse(), { across: "Day", labelOf: (day) => calendarDay(day.date), series }),
    length > MOST_DAYS && h("p.quiet", `The last ${MOST_DAYS} days. The CSV has them all.`),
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
