// The zone editor's buttons, and its list of shapes.

import { fill, h } from "../lib/dom.js";
import { action, ask, isSecondClick, notify } from "../parts/controls.js";
import { KINDS } from "./shapes.js";

const HINTS = {
  none: "People count where their feet are, so draw on the floor. Drag a shape or a corner, or use the arrows.",
  lines: "Click or tap its two ends. Keys: arrows aim, Space places, Escape cancels.",
  corners: "Click or tap each corner, then Finish. Keys: arrows aim, Space places, Enter finishes.",
};

const DOUBLE_TAP_MS = 400;

const button = (text, act, kind) =>
  h("button", { onclick: (event) => isSecondClick(event) || act(), class: kind }, text);
let deletedAt = -Infinity;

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
  const takeBack = h("button", { onclick: () => drawing.takeBack() }, "Undo point");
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
  return h("section.card.tools", adding, placing, hint);
}

function listOf(drawing, signal) {
  async function saveAll() {
    if (await drawing.save()) notify("Saved. The shapes count from the next frame.");
  }

  const list = h("ul.shapes");
  const state = h("p.quiet", { role: "status" });
  const warning = h("p.warning", { role: "alert" });
  const undo = h("button", { onclick: () => drawing.undo() }, "Undo");
  const save = button("Save", action(saveAll), "primary");
  const discard = button("Discard", () => drawing.discard());
  const reset = button("Use the config's", () => askReset(drawing));
  let listed = [];

  function show() {
    const { shapes, selected, isEdited, isSaving } = drawing;
    // The rows are kept while a name is being typed.
    if (shapes.length !== listed.length || shapes.some((shape, n) => shape !== listed[n])) {
      listed = [...shapes];
      fill(list, ...shapes.map((shape) => rowOf(drawing, shape)));
    }
    shapes.forEach((shape, n) => {
      list.children[n].classList.toggle("marked", shape === selected);
      const input = list.children[n].querySelector("input");
      if (input.value !== shape.name) input.value = shape.name;
    });
    save.disabled = !isEdited || isSaving || drawing.isUnfinished;
    undo.disabled = !drawing.canUndo;
    discard.disabled = !isEdited || isSaving;
    reset.hidden = !drawing.saved.drawn;
    warning.textContent = warningOf(drawing);
    state.textContent = stateOf(drawing);
  }

  drawing.addEventListener("change", show, { signal });
  drawing.addEventListener("finish", () => offerName(list.lastChild), { signal });
  const buttons = h("div.actions", save, undo, discard, reset);
  return h("section.card", h("h2", "Shapes"), list, warning, state, buttons);
}

function offerName(row) {
  const input = row.querySelector("input");
  input.focus({ preventScroll: true });
  input.select();
}

function stateOf({ isSaving, isUnfinished, isEdited, saved, shapes }) {
  if (isSaving) return "Saving…";
  if (isUnfinished) return "Not saved: finish or cancel the shape that you have begun.";
  if (isEdited) return "Not saved yet.";
  if (saved.drawn) return "Saved on the device.";
  return shapes.length ? "From the config." : "None yet.";
}

function warningOf({ conflicts, saved: { overruled } }) {
  const quoted = (names) => names.map((name) => `“${name}”`).join(", ");
  if (conflicts.length) {
    return `Someone else has also changed ${quoted(conflicts)}. Delete what you do not want, and save.`;
  }
  if (!overruled.length) return "";
  return `The config has been edited since, and replaces what was drawn of ${quoted(overruled)}.`;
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
    button("Delete", () => remove(drawing, shape), "plain bad"),
  );
}

/** The next row moves under the pointer, and not every browser counts a finger's double tap. */
function remove(drawing, shape) {
  if (performance.now() - deletedAt < DOUBLE_TAP_MS) return;
  deletedAt = performance.now();
  drawing.remove(shape);
}

function askReset(drawing) {
  const { version } = drawing.saved;
  ask({
    title: "Use the config's shapes?",
    content: h("p", "What was drawn for this camera is dropped."),
    verb: "Drop",
    isDangerous: true,
    act: () => drawing.useConfig(version),
  });
}
