// One camera's newest frame with its boxes and ids, and its health.

import { address } from "../lib/address.js";
import { get, poll } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { imageOf, placeBox } from "./pictures.js";

const WIDTHS = [320, 1920]; // the least and the most that are asked for

export const cameraPath = (name, part) => `cameras/${encodeURIComponent(name)}/${part}`;

/** Gives the picture's element, which shapes may be laid over, and that of the health. */
export function feedOf(camera, { pauseMs, signal }) {
  const picture = h("div.picture", h("p", "Loading…"));
  const boxes = h("div.layer");
  const stage = h("div.stage", picture, boxes);
  const health = h("span.camera-health");

  function showState(state) {
    if (state.width) stage.style.setProperty("--aspect", state.width / state.height);
    stage.classList.toggle("stale", !state.connected);
    fill(health, healthOf(state));
  }

  async function refresh() {
    const { top, bottom } = stage.getBoundingClientRect();
    if (bottom < 0 || top > innerHeight) return; // the device need not encode what nobody sees
    const pixels = Math.round(stage.clientWidth * devicePixelRatio) || 640;
    const width = Math.min(Math.max(pixels, WIDTHS[0]), WIDTHS[1]);
    try {
      const view = await get(cameraPath(camera.name, "view"), { width });
      const alt = `What ${view.name} sees`;
      fill(picture, view.jpeg ? await imageOf(fileOf(view.jpeg), alt) : h("p", "No picture"));
      showBoxes(boxes, view.tracks);
      showState(view);
    } catch (error) {
      fill(picture, h("p", error.message));
      fill(boxes);
      fill(health, h("span.light.bad", "Unknown"));
    }
  }

  showState(camera);
  poll(refresh, pauseMs, signal);
  return { stage, health };
}

/** A track keeps its element from frame to frame, so that a click or the focus stays on it. */
function showBoxes(layer, tracks) {
  const left = new Map([...layer.children].map((box) => [Number(box.dataset.track), box]));
  for (const { track, box: corners, person } of tracks) {
    const box = left.get(track) ?? layer.appendChild(h("a.box", { "data-track": track }, h("bdi")));
    left.delete(track);
    placeBox(box, corners);
    box.firstChild.textContent = person ? (person.name ?? person.number) : "…";
    if (person) box.href = address("people", person.number);
    else box.removeAttribute("href");
  }
  for (const box of left.values()) box.remove();
}

function healthOf({ connected, ended, fps, dropped }) {
  if (ended) return h("span.light", "Recording ended");
  if (!connected) return h("span.light.bad", "Disconnected");
  const rate = `${number(Math.round(10 * fps) / 10)} fps`;
  const light = fps ? h("span.light.good", "Live") : h("span.light.bad", "No frames");
  return [light, h("span.quiet", `${rate} · ${count(dropped, "dropped", "dropped")}`)];
}

function fileOf(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Blob([bytes], { type: "image/jpeg" });
}
