// The state of the zone editor. It has no elements: those listen for "change".
//
// It holds the shapes as the server last gave them, and as they are being edited. When the server's
// change, each shape that differs is taken over, so that two editors lose none of each other's work.

import { get, POLLED, send } from "../lib/api.js";
import { poll } from "../lib/poll.js";
import { cameraPath } from "../parts/feed.js";
import { tidyPoint } from "./geometry.js";
import { freeName, KINDS, layoutOf, shapesOf } from "./shapes.js";

const UNSAVED = "fedprompt drawing "; // and a camera's name, in the tab's storage
const FOLLOW_PAUSE_MS = 2000;

addEventListener("beforeunload", (event) => {
  if (Object.keys(sessionStorage).some((key) => key.startsWith(UNSAVED))) event.preventDefault();
});

const isEqual = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const namesakeIn = (shapes, { kind, name }) =>
  shapes.find((shape) => shape.kind === kind && shape.name === name);

/** One camera's shapes, as they are being edited. */
export class Drawing extends EventTarget {
  shapes = [];
  selected = null;
  draft = null; // the shape whose points are being placed
  saved = { zones: {}, lines: {}, ignore: {} }; // as the API gives it
  conflicts = []; // names of shapes that someone else has changed too
  isSaving = false;
  #earlier = []; // the shapes before each edit
  #writes = 0;
  #camera;
  #path;

  static isUnsaved(camera) {
    return UNSAVED + camera in sessionStorage;
  }

  /** Work that was left unsaved in this tab is taken up again. */
  static async open(camera, signal) {
    const drawing = new Drawing();
    drawing.#camera = camera;
    drawing.#path = cameraPath(camera, "zones");
    Object.assign(drawing, JSON.parse(sessionStorage.getItem(UNSAVED + camera)));
    await drawing.#follow();
    poll(() => drawing.#follow(), { pause: FOLLOW_PAUSE_MS, signal });
    drawing.addEventListener("change", () => drawing.#keep(), { signal });
    return drawing;
  }

  get isEdited() {
    const saved = shapesOf(this.saved);
    const isKept = (shape) => isEqual(shape, namesakeIn(this.shapes, shape));
    return saved.length !== this.shapes.length || !saved.every(isKept);
  }

  get isUnfinished() {
    return this.draft?.points.length > 0;
  }

  get canFinish() {
    return this.draft !== null && this.draft.points.length >= KINDS[this.draft.kind].least;
  }

  get canUndo() {
    return this.#earlier.length > 0;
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
    if (isEqual(points.at(-1), tidyPoint(point))) return; // a double click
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
    this.checkpoint();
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

  /** Marks the state that `undo` goes back to. */
  checkpoint() {
    this.#earlier.push(structuredClone(this.shapes));
  }

  undo() {
    this.shapes = this.#earlier.pop();
    this.select(null);
  }

  reshape(shape, points) {
    shape.points = points.map(tidyPoint);
    this.announce();
  }

  rename(shape, name) {
    shape.name = name;
    this.announce();
  }

  /** Swaps a line's in and out. */
  flip(shape) {
    this.checkpoint();
    this.reshape(shape, shape.points.toReversed());
  }

  remove(shape) {
    this.checkpoint();
    this.shapes = this.shapes.filter((each) => each !== shape);
    this.select(null);
  }

  discard() {
    this.checkpoint();
    Object.assign(this, { shapes: shapesOf(this.saved), draft: null, conflicts: [] });
    this.select(null);
  }

  /** Gives whether it was saved. It is not if that would pass over a conflict unseen. */
  async save() {
    this.conflicts = [];
    return this.#writing(async () => {
      this.#takeOver(await get(this.#path));
      if (this.conflicts.length) return false;
      const sent = structuredClone(this.shapes);
      const layout = { ...layoutOf(sent), version: this.saved.version };
      this.#takeOver(await send("PUT", this.#path, layout), sent);
      return true;
    });
  }

  /** `version` is that of the shapes which the user has agreed to drop. */
  async useConfig(version) {
    await this.#writing(async () => {
      this.saved = await send("DELETE", this.#path, undefined, { version });
      this.discard();
    });
  }

  async #writing(work) {
    this.#writes++;
    this.isSaving = true;
    this.announce();
    try {
      return await work();
    } finally {
      this.isSaving = false;
      this.announce();
    }
  }

  async #follow() {
    if (this.isSaving) return;
    const writes = this.#writes;
    const layout = await get(this.#path, {}, POLLED);
    if (writes === this.#writes && !isEqual(layout, this.saved)) this.#takeOver(layout);
  }

  /** Applies what differs between `before` and the server's layout, and keeps the user's edits. */
  #takeOver(layout, before = shapesOf(this.saved)) {
    const after = shapesOf(layout);
    for (const shape of [...after, ...before.filter((old) => !namesakeIn(after, old))]) {
      const [old, theirs] = [namesakeIn(before, shape), namesakeIn(after, shape)];
      const ours = namesakeIn(this.shapes, shape);
      if (isEqual(theirs, old) || isEqual(theirs, ours)) continue;
      this.#earlier = []; // or an undo would take back what someone else did
      if (isEqual(ours, old)) {
        this.shapes = this.shapes.filter((each) => each !== ours);
      } else {
        this.conflicts.push(shape.name);
        if (ours && theirs) ours.name = `${ours.name} (yours)`;
      }
      if (theirs) this.shapes.push(theirs);
    }
    this.saved = layout;
    this.select(this.shapes.includes(this.selected) ? this.selected : null);
  }

  #keep() {
    const { shapes, draft, saved, conflicts } = this;
    const key = UNSAVED + this.#camera;
    if (this.isEdited || this.isUnfinished) {
      sessionStorage.setItem(key, JSON.stringify({ shapes, draft, saved, conflicts }));
    } else {
      sessionStorage.removeItem(key);
    }
  }
}
