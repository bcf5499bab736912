// Labelled inputs, for filters and forms.

import { h } from "../lib/dom.js";

const TYPING_MS = 200;

export function field(label, input) {
  return h("label.field", h("span", label), input);
}

/** `options` are pairs of a value and its text. */
export function choice(label, name, options, chosen) {
  const all = options.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return field(label, h("select", { name }, all));
}

/** A form that gives its values whenever they have stopped changing. */
export function filters(fields, onChange) {
  const form = h("form.filters", { oninput: soon, onchange: soon, onsubmit: soon }, fields);
  let given = JSON.stringify(valuesOf(form));
  let timer;

  function soon(event) {
    event.preventDefault();
    clearTimeout(timer);
    timer = setTimeout(giveIfNew, TYPING_MS);
  }

  function giveIfNew() {
    const values = valuesOf(form);
    if (!form.isConnected || JSON.stringify(values) === given) return;
    given = JSON.stringify(values);
    onChange(values);
  }

  return form;
}

function valuesOf(form) {
  return Object.fromEntries(new FormData(form));
}
