// The report of a period, and the learnt map of cameras.

import { remember } from "../lib/address.js";
import { ApiError, get, getFile } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, number, walk } from "../lib/format.js";
import { isPeriod, PERIODS, timesOf } from "../lib/periods.js";
import { poll, sparingly } from "../lib/poll.js";
import { cameraMap } from "../charts/camera-map.js";
import { chartsOf, periodOf, routeOf } from "../charts/report.js";
import { action, choice, field, filters, table } from "../parts/controls.js";
import { empty, heading, region } from "../parts/states.js";

const CHOSEN_DAYS = ["days", "Chosen days"];
const STAFF = [
  ["", "Counted"],
  ["out", "Left out"],
];
const MOST_LINKS = 20;

export async function reportsView({ query, signal }) {
  query = { period: "week", ...query };
  const report = region(async () => get("report", requestOf(query)), reportOf);
  const map = region(() => get("map"), mapOf);
  const began = performance.now();
  await Promise.all([report.refresh(), map.refresh()]);
  const update = () => Promise.all([report.update(), map.update()]);
  setTimeout(
    () => poll(update, { pause: sparingly, signal }),
    sparingly(performance.now() - began),
  );

  const days = [
    field("From", h("input", { type: "date", name: "since", value: query.since })),
    field("To", h("input", { type: "date", name: "until", value: query.until })),
  ];
  const showDays = () => days.forEach((day) => (day.hidden = query.period !== "days"));
  showDays();

  function change(values) {
    query = values;
    remember(query);
    showDays();
    report.refresh();
  }

  const period = choice("Period", "period", [...PERIODS, CHOSEN_DAYS], query.period);
  const staff = choice("Staff", "staff", STAFF, query.staff);
  const save = h("button", { onclick: action(() => download(query)) }, "Download CSV");
  return [
    heading("Reports", { actions: save }),
    filters([period, staff, days], change),
    report.element,
    map.element,
  ];
}

function requestOf({ period, since, until, staff }) {
  if (!isPeriod(period)) checkDays(since, until);
  const times = isPeriod(period) ? timesOf(period) : { since, until };
  return { ...times, staff: staff !== "out" };
}

/** The API would name its own parameters. A year that is still being typed is one such as 0020. */
function checkDays(first, last) {
  const isDay = (text) => /^\d{4}-\d\d-\d\d$/.test(text) && text >= "1970" && text < "9000";
  if (![first, last].filter(Boolean).every(isDay))
    throw new ApiError("Choose days from 1970 on.", 400);
  if (first && last && first > last)
    throw new ApiError("“From” is later than “To”. Swap them.", 400);
}

/** Notes come and go as ids settle, so they share a line with the period, and move no chart. */
function reportOf(report) {
  const staff = report.staff ? "" : " · without staff";
  const rules = h("span.quiet", ` · ${report.timezone}${staff}`);
  const period = h("p.period", h("strong", periodOf(report)), rules);
  if (report.is_empty) return [period, empty("Nobody came in this period", report.notes.join(" "))];
  const notes = report.notes.map((note) => h("p.warning", note));
  return [h("div.heading.notes", period, notes), chartsOf(report)];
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
  const link = h("a", { href: URL.createObjectURL(file), download: file.name });
  link.click();
  URL.revokeObjectURL(link.href);
}
