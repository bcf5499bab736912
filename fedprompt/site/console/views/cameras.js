// Every camera at a glance.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { cameraPath, feedOf } from "../parts/feed.js";
import { empty, heading } from "../parts/states.js";
import { outlinesOf } from "../zones/outlines.js";
import { shapesOf } from "../zones/shapes.js";

const PAUSE_MS = 1000;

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
