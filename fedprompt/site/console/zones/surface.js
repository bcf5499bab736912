// The layer over the picture that takes a mouse, a finger or the keyboard.

import { at, fill, h } from "../lib/dom.js";
import { shapeAt, shifted, tidyPoint } from "./geometry.js";
import { outlinesOf } from "./shapes.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEP = 0.01; // of the picture; ten times that with Shift
const REACH_PX = { mouse: 10, pen: 14, touch: 24 }; // from a shape's edge
const TREMBLE_PX = 4; // that a pointer may move within a tap

export function surfaceOf(drawing, signal) {
  const outlines = h("div.layer");
  const corners = h("div.layer");
  const crosshair = h("span.crosshair");
  const surface = h(
    "div.layer.surface",
    { role: "application", "aria-label": "Picture", "aria-describedby": "hint", tabindex: 0 },
    [outlines, corners, crosshair],
  );
  let aim = [0.5, 0.5];
  let held = null;

  function pointOf(event) {
    const { left, top, width, height } = surface.getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height];
  }

  /** Takes hold of a corner, or else of a whole shape. */
  function grab(event) {
    if (drawing.draft || !event.isPrimary || event.button) return;
    const corner = [...corners.children].indexOf(event.target);
    if (corner < 0) {
      const size = [surface.clientWidth, surface.clientHeight];
      const reach = REACH_PX[event.pointerType] ?? REACH_PX.mouse;
      drawing.select(shapeAt(drawing.shapes, pointOf(event), size, reach));
    }
    const shape = drawing.selected;
    if (!shape) return;
    held = { shape, corner, from: event, points: shape.points, hasMoved: false };
    surface.setPointerCapture(event.pointerId);
  }

  function drag(event) {
    if (event.pointerId !== held?.from.pointerId) return;
    const [across, down] = [event.clientX - held.from.clientX, event.clientY - held.from.clientY];
    if (!held.hasMoved && Math.hypot(across, down) < TREMBLE_PX) return;
    if (!held.hasMoved) drawing.checkpoint();
    held.hasMoved = true;
    const by = [across / surface.clientWidth, down / surface.clientHeight];
    drawing.reshape(held.shape, moved(held.points, held.corner, by));
  }

  function place(event) {
    if (!drawing.draft) return;
    const isEnd = [corners.firstChild, corners.lastChild].includes(event.target);
    if (isEnd && drawing.canFinish) drawing.finish();
    else if (event.detail) drawing.place(pointOf(event)); // a key's click has no place
  }

  function nudge(event) {
    if (!drawing.selected || !(event.key in ARROWS)) return;
    event.preventDefault();
    if (!event.repeat) drawing.checkpoint();
    const corner = [...corners.children].indexOf(event.target);
    drawing.reshape(drawing.selected, moved(drawing.selected.points, corner, stepOf(event)));
  }

  function placeByKey(event) {
    if (event.key in ARROWS) aim = tidyPoint(shifted([aim], stepOf(event))[0]);
    else if (event.key === " ") drawing.place(aim);
    else if (event.key === "Enter") drawing.finish();
    else if (event.key === "Backspace") drawing.takeBack();
    else if (event.key === "Escape") drawing.cancel();
    else return;
    event.preventDefault();
    show();
  }

  function show() {
    const { draft, selected, shapes } = drawing;
    fill(outlines, outlinesOf(draft ? [...shapes, draft] : shapes, draft ?? selected));
    // The buttons are kept, as one of them may have the focus.
    const points = (draft ?? selected)?.points ?? [];
    while (corners.children.length > points.length) corners.lastChild.remove();
    points.forEach((point, n) => {
      const label = { "aria-label": `Corner ${n + 1}` };
      const button = corners.children[n] ?? corners.appendChild(h("button.corner", label));
      Object.assign(button.style, at(point));
    });
    Object.assign(crosshair.style, at(aim));
    surface.classList.toggle("placing", draft !== null);
  }

  surface.addEventListener("pointerdown", grab);
  surface.addEventListener("pointermove", drag);
  surface.addEventListener("lostpointercapture", () => (held = null));
  surface.addEventListener("click", place);
  surface.addEventListener("keydown", (event) => (drawing.draft ? placeByKey : nudge)(event));
  drawing.addEventListener("change", show, { signal });
  return surface;
}

/** A corner of -1 stands for them all. */
function moved(points, corner, by) {
  return corner < 0 ? shifted(points, by) : points.with(corner, shifted([points[corner]], by)[0]);
}

function stepOf(event) {
  return ARROWS[event.key].map((way) => way * (event.shiftKey ? 10 * STEP : STEP));
}
