// What a page shows at its top, and in place of its content.

import { reload } from "../lib/address.js";
import { isPassing } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";

const RETRY_MS = 2000;

/**
 * `title` goes into the browser's history, so it is never a person's name.
 * `back` is the words and the address of the page above this one.
 */
export function heading(title, { text = title, note, actions, back } = {}) {
  const words = h("h1", { tabindex: -1, "data-title": title }, text);
  const up = back && h("a.back.clipped", { href: back[1] }, h("bdi", back[0]));
  const left = h("div", h("div.title", up, words), note && h("p.quiet", note));
  return h("header.heading", left, actions && h("div.actions", actions));
}

export function loading() {
  return h("p.state.loading", "Loading…");
}

export function empty(title, ...advice) {
  return h("div.state.card", h("h2", title), h("p.quiet", advice));
}

/** After an outage it tries again by itself, unless that would be in the audit log. */
export function failure(error, retry = reload, { isLogged = false } = {}) {
  const card = h(
    "div.state.card.failure",
    { role: "alert" },
    h("h2", error.status === 404 ? "Not found" : "This could not be shown"),
    h("p", error.message),
    h("button", { onclick: () => retry() }, "Try again"),
  );
  if (isPassing(error) && !isLogged) setTimeout(() => card.isConnected && retry(), RETRY_MS);
  return card;
}

/**
 * A part of a page that loads by itself. An answer that a newer one has overtaken is dropped.
 *
 * `refresh` shows that it is at work, and any failure. `update` is for polling: it leaves the
 * part alone unless there is news, and keeps open what the user has unfolded.
 */
export function region(load, draw, options) {
  const element = h("div.region");
  let newest = 0;
  let shown;

  function show(data) {
    const folds = () => [...element.querySelectorAll("details")];
    const unfolded = folds().map((fold) => fold.open);
    fill(element, draw(data));
    folds().forEach((fold, n) => (fold.open = unfolded[n] ?? false));
    shown = JSON.stringify(data);
  }

  async function refresh() {
    const turn = ++newest;
    element.ariaBusy = "true";
    try {
      const data = await load();
      if (turn === newest) show(data);
    } catch (error) {
      if (turn === newest) fill(element, failure(error, refresh, options));
      shown = undefined;
    }
    if (turn === newest) element.ariaBusy = "false";
  }

  async function update() {
    const turn = newest;
    const data = await load();
    if (turn === newest && JSON.stringify(data) !== shown) show(data);
  }

  return { element, refresh, update };
}
