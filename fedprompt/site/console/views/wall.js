// Every camera at once, as large as the window allows, under the people who were seen last.

import { address } from "../lib/address.js";
import { get, POLLED } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { countedShapes, Today } from "../parts/counts.js";
import { Feed } from "../parts/feed.js";
import { recentPeople } from "../parts/recent.js";
import { empty, heading } from "../parts/states.js";

const PICTURES_PER_S = 6;
const WIDEST_OF_MANY = 640; // pixels, so that a dense screen does not multiply the device's work
const FEW = 2;
const LIST_PAUSE_MS = 2000;
const GAP = 8; // pixels, as are the next two
const MARGIN = 16;
const LEAST_WIDTH = 260;

export async function wallView({ signal }) {
  const first = await get("cameras");
  const today = new Today(signal);
  const wall = h("div.wall");
  const summary = h("p.quiet.summary");
  let tiles = new Map();

  /** A camera keeps its tile, and so its picture, when others come or go. */
  function show(cameras) {
    const names = cameras.map(({ name }) => name);
    if (wall.children.length && JSON.stringify(names) === JSON.stringify([...tiles.keys()])) return;
    for (const [name, tile] of tiles) if (!names.includes(name)) tile.removal.abort();
    const widest = cameras.length > FEW ? WIDEST_OF_MANY : undefined;
    const tileFor = (camera) => tiles.get(camera.name) ?? tileOf(camera, { today, widest, signal });
    tiles = new Map(cameras.map((camera) => [camera.name, tileFor(camera)]));
    const elements = [...tiles.values()].map((tile) => tile.element);
    fill(wall, elements.length ? elements : empty("No cameras", "They appear here once set up."));
  }

  async function refresh() {
    const cameras = await get("cameras", {}, POLLED);
    show(cameras);
    fit(wall, cameras);
    summary.textContent = summaryOf(cameras, today.report);
  }

  show(first);
  const refit = () =>
    fit(
      wall,
      [...tiles.values()].map(({ feed }) => feed.view),
    );
  requestAnimationFrame(refit); // once it is on the page
  addEventListener("resize", refit, { signal });
  poll(refresh, { pause: LIST_PAUSE_MS, signal, onError: () => fill(summary) });
  return [heading("Cameras", { actions: summary }), recentPeople({ signal }), wall];
}

function tileOf(camera, { today, widest, signal: leaving }) {
  const removal = new AbortController();
  const signal = AbortSignal.any([leaving, removal.signal]);
  const feed = new Feed(camera, { perSecond: PICTURES_PER_S, widest, signal });
  countedShapes(feed, today, signal);
  const link = { href: address("cameras", camera.name), "aria-label": camera.name };
  return { feed, removal, element: h("a.tile", link, feed.screen) };
}

function summaryOf(cameras, report) {
  const down = cameras.filter(({ connected, ended }) => !connected && !ended).length;
  const parts = [
    down > 0 && `${down} of ${count(cameras.length, "camera")} down`,
    report &&
      `Today: ${count(report.people, "person", "people")}, ${count(report.visits, "visit")}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** Picks the columns that give the largest tiles without scrolling, unless those are too small. */
function fit(wall, cameras) {
  const aspects = cameras.filter(({ width }) => width).map(({ width, height }) => width / height);
  const median = aspects.sort((a, b) => a - b)[Math.floor(aspects.length / 2)] ?? 16 / 9;
  const aspect = Math.min(Math.max(median, 1), 2);
  const { top, width } = wall.getBoundingClientRect();
  const height = innerHeight - (top + scrollY) - MARGIN;
  const across = (columns) => (width - GAP * (columns - 1)) / columns;
  const down = (rows) => (aspect * (height - GAP * (rows - 1))) / rows;
  const widths = cameras.map((_, n) =>
    Math.min(across(n + 1), down(Math.ceil(cameras.length / (n + 1)))),
  );
  const best = Math.max(...widths);
  const scrolling = across(Math.max(Math.floor(width / LEAST_WIDTH), 1));
  wall.style.setProperty("--tile", `${Math.floor(best >= LEAST_WIDTH ? best : scrolling)}px`);
  wall.style.setProperty("--tile-aspect", aspect);
}
