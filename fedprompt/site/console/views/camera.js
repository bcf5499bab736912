// One camera, large, with its zones to draw.

import { ApiError, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { feedOf } from "../parts/feed.js";
import { heading } from "../parts/states.js";
import { Drawing } from "../zones/drawing.js";
import { panelOf } from "../zones/panel.js";
import { surfaceOf } from "../zones/surface.js";

const PAUSE_MS = 500;

export async function cameraView({ argument: name, signal }) {
  const camera = (await get("cameras")).find((each) => each.name === name);
  if (!camera) throw new ApiError(`This device has no camera “${name}”.`, 404);
  const drawing = await Drawing.open(name);
  const { stage, health } = feedOf(camera, { pauseMs: PAUSE_MS, signal });
  const surface = surfaceOf(drawing, signal);
  stage.append(surface);
  const { tools, panel } = panelOf(drawing, surface, signal);
  drawing.announce();
  return [
    heading(name, { note: health }),
    h("div.editor", h("div.card.camera", h("div.screen", stage), tools), panel),
  ];
}
