// One camera, large: who is there, today's counts, where people stood, and its shapes to draw.

import { address, remember } from "../lib/address.js";
import { ApiError, get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, duration, number } from "../lib/format.js";
import { isPeriod, PERIODS, secondsOf } from "../lib/periods.js";
import { poll, sparingly, whenChanged } from "../lib/poll.js";
import { heatLayer, heatScale } from "../charts/heat.js";
import { choice, filters, table } from "../parts/controls.js";
import { countedShapes, Today } from "../parts/counts.js";
import { cameraPath, Feed } from "../parts/feed.js";
import { recentPeople } from "../parts/recent.js";
import { heading, region } from "../parts/states.js";
import { Drawing } from "../zones/drawing.js";
import { panelOf } from "../zones/panel.js";
import { surfaceOf } from "../zones/surface.js";

const PICTURES_PER_S = 12;
const PICTURES_PER_S_TO_DRAW_ON = 5;

export async function cameraView({ argument: name, query, signal }) {
  const options = { perSecond: PICTURES_PER_S, linksBoxes: true, signal };
  const feed = new Feed(await cameraNamed(name), options);
  const today = new Today(signal);
  countedShapes(feed, today, signal);
  const words = Drawing.isUnsaved(name) ? "Draw zones (not saved yet)" : "Draw zones";
  const draw = h("a.button.admin", { href: address("zones", name) }, words);
  const recent = recentPeople({ camera: name, signal });
  return [
    heading(name, { back: ["Cameras", address("cameras")], actions: [rateOf(feed), draw] }),
    h(
      "div.large",
      feed.screen,
      h(
        "div.region",
        countsOf(name, today, signal),
        heatOf(feed, today, query, signal),
        h("section.card", h("h2", "Seen here"), recent),
      ),
    ),
  ];
}

export async function zonesView({ argument: name, signal }) {
  const feed = new Feed(await cameraNamed(name), { perSecond: PICTURES_PER_S_TO_DRAW_ON, signal });
  const drawing = await Drawing.open(name, signal);
  const surface = surfaceOf(drawing, signal);
  feed.stage.append(surface);
  const { tools, panel } = panelOf(drawing, surface, signal);
  drawing.announce();
  return [
    heading("Zones and lines", { back: [name, address("cameras", name)] }),
    h("div.large.editor", feed.screen, h("div.region", tools, panel)),
  ];
}

async function cameraNamed(name) {
  const camera = (await get("cameras")).find((each) => each.name === name);
  if (!camera) throw new ApiError(`There is no camera “${name}”.`, 404);
  return camera;
}

function rateOf(feed) {
  const rate = h("p.quiet.summary");
  feed.addEventListener("view", () => {
    const { fps, dropped } = feed.view;
    const words = `${number(fps)} frames a second · ${count(dropped, "dropped", "dropped")}`;
    rate.textContent = feed.isLive ? words : "";
  });
  return rate;
}

function countsOf(camera, today, signal) {
  const content = h("div.region");
  const draw = whenChanged((whole, zones, lines) => {
    const stay = (row) => duration(row.median_dwell_s);
    const zoneCells = { Zone: (row) => row.zone, Visits: (row) => number(row.visits), Stay: stay };
    const lineCells = {
      Line: (row) => row.line,
      In: (row) => number(row.crossed_in),
      Out: (row) => number(row.crossed_out),
    };
    const typical = whole?.visits ? `, with a median stay of ${stay(whole)}` : "";
    fill(
      content,
      h("p.quiet", `${count(whole?.visits ?? 0, "visit")}${typical}.`),
      lines.length > 0 && table(lineCells, lines),
      zones.length > 0 && table(zoneCells, zones),
    );
  });
  const own = (rows) => rows.filter((row) => row.camera === camera);
  const show = ({ cameras, zones, lines }) => draw(own(cameras)[0], own(zones), own(lines));
  today.addEventListener("change", () => show(today.report), { signal });
  return h("section.card.today", h("h2", "Today"), content);
}

function heatOf(feed, today, query, signal) {
  const camera = feed.view.name;
  const layer = h("div.layer");
  feed.stage.firstChild.after(layer);

  async function load() {
    if (!isPeriod(query.heat)) return null;
    const { since } = today.report ?? (await get("report", { since: "today" }));
    const period = secondsOf(query.heat, Date.parse(since) / 1000);
    return (await get(cameraPath(camera, "heat"), period)).seconds;
  }

  function draw(seconds) {
    const most = Math.max(0, ...(seconds?.flat() ?? []));
    fill(layer, most > 0 && heatLayer(seconds));
    if (!seconds) return null;
    if (!most) return h("p.quiet", "Nobody stood here in this period.");
    return heatScale("Briefly", `${duration(most)} on one spot`);
  }

  const scale = region(load, draw);

  function change(values) {
    query = values;
    remember(query);
    fill(layer);
    scale.refresh();
  }

  poll(scale.update, { pause: sparingly, signal });
  const period = choice("Where people stood", "heat", [["", "Not shown"], ...PERIODS], query.heat);
  return h("section.card", h("h2", "Heat map"), filters([period], change), scale.element);
}
