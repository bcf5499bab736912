// One camera's newest frame, with its time, boxes and ids, and whether it is live.

import { address } from "../lib/address.js";
import { get, POLLED } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { briefClock, labelOfTrack } from "../lib/format.js";
import { poll, whenChanged } from "../lib/poll.js";
import { placeBox } from "./pictures.js";

const WIDTHS = [320, 480, 640, 960, 1280, 1920]; // few, as the device sets up a scaler for each
const STOPPED_PAUSE_MS = 1000;
const ASKED_PER_FRAME = 1.5; // so a device that is slowed down is also asked less often
const LEAST_PER_S = 2;
const FROZEN_AFTER_MS = 2000;
const FROZEN_AFTER_FRAMES = 3; // for a slow camera

// A browser has six connections to a server. Cameras that do not answer take turns at one of them,
// or a site's dead device would hold up all that still works.
let retries = Promise.resolve();

export const cameraPath = (name, part) => `cameras/${encodeURIComponent(name)}/${part}`;

/** It asks for a picture only while that is on the screen, and says "view" after each answer. */
export class Feed extends EventTarget {
  stage; // the picture, which layers may be laid over
  screen; // the stage, with the caption
  view; // the newest answer
  isLive = false;
  isUnanswered = false;
  #canvas;
  #boxes = h("div.layer.boxes");
  #light = h("span.light");
  #time = h("time");
  #notice = h("p.notice");
  #options;
  #shownTime = null;
  #dueAt = null; // of the next frame, by the page's clock

  /** With `linksBoxes`, a box leads to its person. `widest` limits the picture, in pixels. */
  constructor(camera, options) {
    super();
    this.view = camera;
    this.#options = options;
    this.#canvas = h("canvas", { role: "img", "aria-label": `What ${camera.name} sees` });
    this.#canvas.hidden = true;
    this.stage = h("div.stage", this.#canvas, this.#boxes);
    const name = h("bdi.name.clipped", camera.name);
    const caption = h("div.caption", name, this.#light, this.#time);
    this.screen = h("div.screen", this.stage, this.#notice, caption);
    this.#takeShape(camera);
    this.#showState("Loading", "");
    const showNoAnswer = () => {
      this.isUnanswered = true;
      this.#showState("No answer", "bad");
    };
    poll(() => (this.isUnanswered ? this.#retry() : this.#refresh()), {
      pause: (tookMs) => this.#pauseMs(tookMs),
      signal: options.signal,
      onError: showNoAnswer,
      onOverdue: showNoAnswer,
    });
  }

  /** Puts an element over the picture, and under the boxes. */
  underlay(element) {
    this.#boxes.before(element);
    return element;
  }

  #retry() {
    const turn = retries.then(() => this.#refresh());
    retries = turn.catch(() => {});
    return turn;
  }

  async #refresh() {
    const { top, bottom, width } = this.stage.getBoundingClientRect();
    if (!width || bottom < 0 || top > innerHeight) return;
    const pixels = Math.min(width * devicePixelRatio, this.#options.widest ?? WIDTHS.at(-1));
    const query = { width: WIDTHS.find((each) => each >= pixels), unless: this.#shownTime };
    const view = await get(cameraPath(this.view.name, "view"), query, POLLED);
    if (view.jpeg) await this.#draw(view);
    if (view.time === null) this.#canvas.hidden = true;
    this.view = view;
    this.isUnanswered = false;
    this.#shownTime = view.time;
    this.#time.textContent = view.time === null ? "" : briefClock(view.time);
    this.#showBoxes(view.tracks);
    this.#showState(...this.#stateOf(view));
    this.dispatchEvent(new Event("view"));
  }

  async #draw(view) {
    const bytes = Uint8Array.from(atob(view.jpeg), (letter) => letter.charCodeAt(0));
    const bitmap = await createImageBitmap(new Blob([bytes], { type: "image/jpeg" }));
    Object.assign(this.#canvas, { width: bitmap.width, height: bitmap.height, hidden: false });
    this.#canvas.getContext("bitmaprenderer").transferFromImageBitmap(bitmap);
    this.#takeShape(view);
    // The first picture may be of any age, so it counts as new only if frames are being processed.
    const isNew = view.fps > 0 || this.#shownTime !== null;
    const waitMs = Math.max(FROZEN_AFTER_MS, view.fps && (1000 * FROZEN_AFTER_FRAMES) / view.fps);
    this.#dueAt = isNew ? performance.now() + waitMs : null;
  }

  #takeShape({ width, height }) {
    if (width) this.screen.style.setProperty("--aspect", width / height);
  }

  #stateOf({ ended, connected, time }) {
    if (ended) return ["Recording ended", ""];
    if (!connected) return ["Disconnected", "bad"];
    if (time === null || performance.now() > (this.#dueAt ?? 0)) return ["No frames", "bad"];
    return ["Live", "good"];
  }

  #showState = whenChanged((word, kind) => {
    this.isLive = kind === "good";
    this.#light.textContent = word;
    this.#light.className = `light ${kind}`;
    this.screen.classList.toggle("stale", kind === "bad");
    fill(this.#notice, kind === "bad" && word);
    this.dispatchEvent(new Event("view"));
  });

  #pauseMs(tookMs) {
    if (this.isUnanswered || !this.view.connected) return STOPPED_PAUSE_MS;
    const useful = Math.max(ASKED_PER_FRAME * this.view.fps, LEAST_PER_S);
    return Math.max(1000 / Math.min(this.#options.perSecond, useful) - tookMs, tookMs / 2);
  }

  /** A track keeps its element from frame to frame, so that a click or the focus stays on it. */
  #showBoxes(tracks) {
    const layer = this.#boxes;
    const tag = this.#options.linksBoxes ? "a.box" : "span.box";
    const left = new Map([...layer.children].map((box) => [Number(box.dataset.track), box]));
    for (const seen of tracks) {
      const { track, person } = seen;
      const box = left.get(track) ?? layer.appendChild(h(tag, { "data-track": track }, h("bdi")));
      left.delete(track);
      placeBox(box, seen.box);
      box.classList.toggle("unknown", !person);
      box.firstChild.textContent = labelOfTrack(seen);
      if (person && this.#options.linksBoxes) box.href = address("people", person.number);
      else box.removeAttribute("href");
    }
    for (const box of left.values()) box.remove();
  }
}
