// Every camera at a glance, and one alone.

import { address } from "../lib/address.js";
import { ApiError, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { cameraPath, feedOf } from "../parts/feed.js";
import { empty, heading } from "../parts/states.js";
import { Drawing } from "../zones/drawing.js";
import { panelOf } from "../zones/panel.js";
import { outlinesOf, shapesOf } from "../zones/shapes.js";
import { surfaceOf } from "../zones/surface.js";

const PAUSE_MS = 1000;
const LARGE_PAUSE_MS = 500;

export async function camerasView({ signal }) {
  const cameras = await get("cameras");
  if (!cameras.length) {
    const advice =
      "Start the device with --source, or give it a [cameras.NAME] table in its config.";
    return [heading("Cameras"), empty("No cameras", advice)];
  }
  const cards = await Promise.all(cameras.map((camera) => cameraCard(camera, signal)));
  return [heading("Cameras"), h("div.cameras", cards)];
}

async function cameraCard(camera, signal) {
  const layout = await get(cameraPath(camera.name, "zones"));
  const { stage, health } = feedOf(camera, { pauseMs: PAUSE_MS, signal });
  stage.firstChild.after(h("div.layer", outlinesOf(shapesOf(layout))));
  const zones = h("a.button", { href: address("cameras", camera.name) }, "Draw zones");
  const caption = h("header.heading", h("div", h("h2.clipped", camera.name), health), zones);
  return h("article.card.camera", h("div.screen", stage), caption);
}

/** One camera, large, with its zones to draw. */
export async function cameraView({ argument: name, signal }) {
  const camera = (await get("cameras")).find((each) => each.name === name);
  if (!camera) throw new ApiError(`This device has no camera “${name}”.`, 404);
  const drawing = await Drawing.open(name);
  const { stage, health } = feedOf(camera, { pauseMs: LARGE_PAUSE_MS, signal });
  const surface = surfaceOf(drawing, signal);
  stage.append(surface);
  const { tools, panel } = panelOf(drawing, surface, signal);
  drawing.announce();
  return [
    heading(name, { note: health }),
    h("div.editor", h("div.card.camera", h("div.screen", stage), tools), panel),
  ];
}
