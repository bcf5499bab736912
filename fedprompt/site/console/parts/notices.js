// Says for a moment how an action went.

import { fill, h } from "../lib/dom.js";

const SHOWN_MS = 5000;
const ERROR_SHOWN_MS = 15_000;

export function notify(text, { isError = false } = {}) {
  const notice = h("p", { class: isError && "error", onclick: () => notice.remove() }, text);
  fill(document.getElementById("notices"), notice);
  setTimeout(() => notice.remove(), isError ? ERROR_SHOWN_MS : SHOWN_MS);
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
