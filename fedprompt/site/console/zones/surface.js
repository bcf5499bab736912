// The layer over the picture that takes a mouse, a finger or the keyboard.

import { at, fill, h } from "../lib/dom.js";
import { outlinesOf, tidyPoint } from "./shapes.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEP = 0.01; // of the picture; ten times that with Shift

export function surfaceOf(drawing, signal) {
  const outlines = h("div.layer");
  const corners = h("div.layer");
  const crosshair = h("span.crosshair");
  let aim = [0.5, 0.5];
  const surface = h(
    "div.layer.surface",
    { role: "application", "aria-label": "Picture", "aria-describedby": "hint", tabindex: -1 },
    [outlines, corners, crosshair],
  );

  function pointOf(event) {
    const { left, top, width, height } = surface.getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height];
  }

  function cornerButton(corner) {
    return h("button.corner", {
      "aria-label": `Corner ${corner + 1}`,
      onpointerdown: (event) => drawing.draft || event.target.setPointerCapture(event.pointerId),
      onpointermove(event) {
        const isHeld = !drawing.draft && event.target.hasPointerCapture(event.pointerId);
        if (isHeld) drawing.moveCorner(corner, pointOf(event));
      },
      onclick(event) {
        event.stopPropagation();
        if (corner === 0 || corner === corners.children.length - 1) drawing.finish();
      },
      onkeydown(event) {
        if (drawing.draft || !(event.key in ARROWS)) return;
        drawing.moveCorner(corner, stepped(drawing.selected.points[corner], event));
      },
    });
  }

  function show() {
    const { draft, selected, shapes } = drawing;
    fill(outlines, outlinesOf(draft ? [...shapes, draft] : shapes, draft ?? selected));
    // The buttons are kept, as one of them may be held or have the focus.
    const points = (draft ?? selected)?.points ?? [];
    while (corners.children.length > points.length) corners.lastChild.remove();
    points.forEach((point, corner) => {
      const button = corners.children[corner] ?? corners.appendChild(cornerButton(corner));
      Object.assign(button.style, at(point));
    });
    Object.assign(crosshair.style, at(aim));
    surface.classList.toggle("placing", draft !== null);
    surface.tabIndex = draft ? 0 : -1;
  }

  surface.addEventListener("click", (event) => {
    if (drawing.draft) drawing.place(pointOf(event));
    else drawing.select(drawing.shapes[event.target.dataset.shape] ?? null);
  });
  surface.addEventListener("keydown", (event) => {
    if (!drawing.draft) return;
    if (event.key in ARROWS) aim = stepped(aim, event);
    else if (event.key === " ") drawing.place(aim);
    else if (event.key === "Enter") drawing.finish();
    else if (event.key === "Backspace") drawing.takeBack();
    else if (event.key === "Escape") drawing.cancel();
    else return;
    event.preventDefault();
    show();
  });
  drawing.addEventListener("change", show, { signal });
  return surface;
}

function stepped([x, y], event) {
  event.preventDefault();
  const step = event.shiftKey ? 10 * STEP : STEP;
  const [across, down] = ARROWS[event.key];
  return tidyPoint([x + step * across, y + step * down]);
}
