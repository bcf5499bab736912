// The zone editor's buttons, and its list of shapes.

import { fill, h } from "../lib/dom.js";
import { action, ask, notify } from "../parts/controls.js";
import { KINDS } from "./shapes.js";

const HINTS = {
  none: "People count where their feet are, so draw on the floor. Drag a corner to move it.",
  lines: "Click or tap its two ends. Keys: arrows aim, Space places, Escape cancels.",
  corners: "Click or tap each corner, then Finish. Keys: arrows aim, Space places, Enter finishes.",
};

const button = (text, onclick, kind) => h("button", { onclick, class: kind }, text);

export function panelOf(drawing, surface, signal) {
  return { tools: toolsOf(drawing, surface, signal), panel: listOf(drawing, signal) };
}

function toolsOf(drawing, surface, signal) {
  function begin(kind) {
    drawing.begin(kind);
    surface.focus();
  }

  const adders = Object.keys(KINDS).map((kind) =>
    button(`Add ${KINDS[kind].word}`, () => begin(kind)),
  );
  const finish = button("Finish", () => drawing.finish(), "primary");
  const takeBack = button("Undo point", () => drawing.takeBack());
  const adding = h("div.actions", adders);
  const cancel = button("Cancel", () => drawing.cancel());
  const placing = h("div.actions", finish, takeBack, cancel);
  const hint = h("p.quiet", { id: "hint" });

  function show() {
    const { draft } = drawing;
    adding.hidden = draft !== null;
    placing.hidden = draft === null;
    finish.disabled = !drawing.canFinish;
    takeBack.disabled = !draft?.points.length;
    hint.textContent = draft ? (HINTS[draft.kind] ?? HINTS.corners) : HINTS.none;
  }

  drawing.addEventListener("change", show, { signal });
  return h("div.tools", adding, placing, hint);
}

function listOf(drawing, signal) {
  async function saveAll() {
    await drawing.save();
    notify("Saved. The shapes count from the next frame.");
  }

  const list = h("ul.shapes");
  const state = h("p.quiet");
  const save = button("Save", action(saveAll), "primary");
  const discard = button(
    "Discard",
    action(() => drawing.discard()),
  );
  const reset = button("Use the config's", () => askReset(drawing));
  let listed = [];

  function show() {
    const { shapes, selected, isUnsaved } = drawing;
    // The rows are kept while a name is being typed.
    if (shapes.length !== listed.length || shapes.some((shape, n) => shape !== listed[n])) {
      listed = [...shapes];
      fill(list, ...shapes.map((shape) => rowOf(drawing, shape)));
    }
    shapes.forEach((shape, n) => list.children[n].classList.toggle("marked", shape === selected));
    save.disabled = !isUnsaved || drawing.draft !== null;
    discard.disabled = !isUnsaved;
    reset.hidden = !drawing.isDrawn;
    state.textContent = stateOf(drawing);
  }

  drawing.addEventListener("change", show, { signal });
  drawing.addEventListener("finish", () => offerName(list.lastChild), { signal });
  const buttons = h("div.actions", save, discard, reset);
  return h("section.card", h("h2", "Zones and lines"), list, state, buttons);
}

function offerName(row) {
  const input = row.querySelector("input");
  input.focus({ preventScroll: true });
  input.select();
}

function stateOf({ isUnsaved, isDrawn, shapes }) {
  if (isUnsaved) return "Not saved yet.";
  if (isDrawn) return "Saved on the device, in place of the config's.";
  return shapes.length ? "From the config." : "None yet.";
}

function rowOf(drawing, shape) {
  const { word } = KINDS[shape.kind];
  const name = h("input", {
    value: shape.name,
    dir: "auto",
    "aria-label": `Name of the ${word}`,
    oninput: () => drawing.rename(shape, name.value),
    onfocus: () => drawing.draft || drawing.select(shape),
  });
  return h(
    "li",
    h(`span.swatch.${shape.kind}`, { title: word }),
    name,
    shape.kind === "lines" && button("Flip", () => drawing.flip(shape), "plain"),
    button("Delete", () => drawing.remove(shape), "plain bad"),
  );
}

function askReset(drawing) {
  ask({
    title: "Use the config's shapes?",
    content: h("p", "What was drawn for this camera is dropped."),
    verb: "Drop",
    isDangerous: true,
    act: () => drawing.useConfig(),
  });
}
