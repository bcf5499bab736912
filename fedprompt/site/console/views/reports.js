// The report of a period, and the learnt map of cameras.

import { remember } from "../lib/address.js";
import { get, getFile } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, number, walk } from "../lib/format.js";
import { cameraMap } from "../charts/camera-map.js";
import { chartsOf, routeOf } from "../charts/report.js";
import { action, choice, field, filters, table } from "../parts/controls.js";
import { empty, heading, region } from "../parts/states.js";

const PERIODS = [
  ["", "Last 7 days", { since: "7d" }],
  ["today", "Today", { since: "today" }],
  ["yesterday", "Yesterday", { since: "yesterday", until: "yesterday" }],
  ["month", "Last 30 days", { since: "30d" }],
  ["all", "All time", {}],
  ["days", "Chosen days", null],
];
const STAFF = [
  ["", "Counted"],
  ["out", "Left out"],
];
const MOST_LINKS = 20;

export async function reportsView({ query }) {
  const report = region(async () => reportOf(await get("report", requestOf(query))));
  const map = region(async () => mapOf(await get("map")));
  await Promise.all([report.refresh(), map.refresh()]);

  const days = [
    field("From", h("input", { type: "date", name: "since", value: query.since })),
    field("To", h("input", { type: "date", name: "until", value: query.until })),
  ];
  const showDays = () => days.forEach((day) => (day.hidden = query.period !== "days"));
  showDays();

  function change(values) {
    query = values;
    remember("reports", query);
    showDays();
    report.refresh();
  }

  const period = choice("Period", "period", PERIODS, query.period);
  const staff = choice("Staff", "staff", STAFF, query.staff);
  const save = h("button", { onclick: action(() => download(query)) }, "Download CSV");
  return [
    heading("Reports", { actions: save }),
    filters([period, staff, days], change),
    report.element,
    map.element,
  ];
}

function requestOf({ period = "", since, until, staff }) {
  const times = PERIODS.find(([value]) => value === period)?.[2] ?? { since, until };
  return { ...times, staff: staff !== "out" };
}

function reportOf(report) {
  if (!report.visits) return empty("Nobody came in this period", "Try a longer one.");
  return [chartsOf(report), h("p.quiet", `Days and hours are those of ${report.timezone}.`)];
}

function mapOf(map) {
  if (!map.links.length) {
    return empty("No map of cameras yet", "A way appears once people have walked it three times.");
  }
  const cells = {
    Way: routeOf,
    Walks: (link) => number(link.walks),
    Median: (link) => walk(link.seconds),
    "9 in 10 within": (link) => duration(Math.max(link.slow_s, 0)),
  };
  return h(
    "section.card",
    h("h2", "Map of cameras"),
    h("p.quiet", "Learnt from the newest walks, whatever the period. It is not a floor plan."),
    h("div.charts", cameraMap(map), table(cells, map.links.slice(0, MOST_LINKS))),
  );
}

async function download(query) {
  const file = await getFile("report", { ...requestOf(query), format: "csv" });
  const link = h("a", { href: URL.createObjectURL(file), download: "report.csv" });
  link.click();
  URL.revokeObjectURL(link.href);
}
