// Fields, tables, dialogs and notices.

import { reload } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";

const TYPING_MS = 200;
const NOTICE_MS = 5000;
const ERROR_NOTICE_MS = 15_000;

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

/** A table that scrolls sideways. `columns` maps each heading to a function that gives a cell. */
export function table(columns, rows) {
  const headings = Object.keys(columns).map((title) => h("th", { scope: "col" }, title));
  const cellsOf = (row) => Object.values(columns).map((cell) => h("td", cell(row)));
  const lines = rows.map((row) => h("tr", cellsOf(row)));
  return h("div.table", h("table", h("thead", h("tr", headings)), h("tbody", lines)));
}

/** Steps through a list that is longer than a page. `turn` is given the next offset. */
export function pager({ offset, size, total }, turn) {
  if (total <= size) return null;
  const last = size * Math.floor((total - 1) / size);
  const button = (text, to) =>
    h("button", { id: `page-${text}`, disabled: to === offset, onclick: () => turn(to) }, text);
  const end = Math.min(offset + size, total);
  return h(
    "div.pager",
    button("First", 0),
    button("Previous", Math.max(offset - size, 0)),
    h("span.quiet", `${number(offset + 1)}–${number(end)} of ${number(total)}`),
    button("Next", Math.min(offset + size, last)),
    button("Last", last),
  );
}

/** Whether it ends a double click, and so may have hit what the first click moved there. */
export function isSecondClick(event) {
  return event.detail > 1;
}

/**
 * Asks before acting. If the server refuses, the dialog stays open and says why.
 *
 * What has been sent cannot be called back, so it cannot be cancelled until the answer is there.
 */
export function ask({ title, content, verb, isDangerous = false, act }) {
  const problem = h("p.bad", { role: "alert" });
  const confirm = h("button", { class: isDangerous ? "danger" : "primary" }, verb);
  const close = () => dialog.close();
  const cancel = h("button", { type: "button", onclick: close, autofocus: isDangerous }, "Cancel");

  function setBusy(isBusy) {
    dialog.ariaBusy = String(isBusy);
    confirm.disabled = cancel.disabled = isBusy;
    confirm.textContent = isBusy ? "Working…" : verb;
  }

  async function onsubmit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    setBusy(true);
    try {
      await act(form);
      setBusy(false);
      close();
    } catch (error) {
      setBusy(false);
      problem.textContent = error.message;
      if (error.status === 409) confirm.replaceWith(lookAgain());
    }
  }

  const buttons = h("div.actions", cancel, confirm);
  const dialog = openDialog(title, h("form", { onsubmit }, content, problem, buttons));
}

/** Shows something that the user should read at leisure. */
export function tell(title, content) {
  const done = h("button.primary", { autofocus: true, onclick: () => dialog.close() }, "Close");
  const dialog = openDialog(title, [content, h("div.actions", done)]);
  dialog.classList.add("told");
}

function openDialog(title, content) {
  const isBusy = () => dialog.ariaBusy === "true";
  const listeners = {
    oncancel: (event) => isBusy() && event.preventDefault(),
    onclose: () => (isBusy() ? dialog.showModal() : dialog.remove()), // a second Escape forces it
  };
  const words = h("h2", title);
  const dialog = h("dialog", { "aria-label": words.textContent, ...listeners }, words, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

function lookAgain() {
  return h("button.primary", { type: "button", onclick: () => reload() }, "Look again");
}

/** Says for a moment how an action went. */
export function notify(text, { isError = false } = {}) {
  const notice = h("p", { class: isError && "error", onclick: () => notice.remove() }, text);
  fill(document.getElementById("notices"), notice);
  setTimeout(() => notice.remove(), isError ? ERROR_NOTICE_MS : NOTICE_MS);
}

/** A listener that says why its work failed, and that a second click does not start again. */
export function action(work) {
  let isRunning = false;
  return async (...given) => {
    if (isRunning) return;
    isRunning = true;
    try {
      await work(...given);
    } catch (error) {
      notify(error.message, { isError: true });
    } finally {
      isRunning = false;
    }
  };
}
