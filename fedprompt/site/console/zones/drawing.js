// The state of the zone editor. It has no elements: those listen for "change".

import { get, send } from "../lib/api.js";
import { cameraPath } from "../parts/feed.js";
import { freeName, KINDS, layoutOf, shapesOf, tidyPoint } from "./shapes.js";

// By camera, so that a look at another page loses no work.
const opened = new Map();

addEventListener("beforeunload", (event) => {
  if ([...opened.values()].some((drawing) => drawing.isUnsaved)) event.preventDefault();
});

/** One camera's shapes, as they are being edited. */
export class Drawing extends EventTarget {
  shapes = [];
  selected = null;
  draft = null; // the shape whose points are being placed
  isDrawn = false; // or else what is saved is the config's
  #saved = "[]";
  #path;

  static async open(camera) {
    if (opened.get(camera)?.isUnsaved) return opened.get(camera);
    const drawing = new Drawing();
    drawing.#path = cameraPath(camera, "zones");
    await drawing.discard();
    opened.set(camera, drawing);
    return drawing;
  }

  get isUnsaved() {
    return JSON.stringify(this.shapes) !== this.#saved;
  }

  get canFinish() {
    return this.draft !== null && this.draft.points.length >= KINDS[this.draft.kind].least;
  }

  announce() {
    this.dispatchEvent(new Event("change"));
  }

  begin(kind) {
    this.draft = { kind, name: freeName(this.shapes, kind), points: [] };
    this.select(null);
  }

  place(point) {
    const { kind, points } = this.draft;
    points.push(tidyPoint(point));
    if (points.length === KINDS[kind].most) this.finish();
    else this.announce();
  }

  takeBack() {
    this.draft.points.pop();
    this.announce();
  }

  finish() {
    if (!this.canFinish) return;
    const shape = this.draft;
    this.shapes.push(shape);
    this.draft = null;
    this.select(shape);
    this.dispatchEvent(new Event("finish"));
  }

  cancel() {
    this.draft = null;
    this.announce();
  }

  select(shape) {
    this.selected = shape;
    this.announce();
  }

  moveCorner(corner, point) {
    this.selected.points[corner] = tidyPoint(point);
    this.announce();
  }

  rename(shape, name) {
    shape.name = name;
    this.announce();
  }

  /** Swaps a line's in and out. */
  flip(shape) {
    shape.points.reverse();
    this.announce();
  }

  remove(shape) {
    this.shapes = this.shapes.filter((each) => each !== shape);
    this.select(null);
  }

  async save() {
    this.#take(await send("PUT", this.#path, layoutOf(this.shapes)));
  }

  async discard() {
    this.#take(await get(this.#path));
  }

  async useConfig() {
    this.#take(await send("DELETE", this.#path));
  }

  #take(layout) {
    this.shapes = shapesOf(layout);
    this.#saved = JSON.stringify(this.shapes);
    this.isDrawn = layout.drawn;
    this.draft = null;
    this.select(null);
  }
}
