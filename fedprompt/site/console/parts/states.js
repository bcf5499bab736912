// What a page shows at its top, and in place of its content.

import { reload } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";

/** `title` goes into the browser's history, so it is never a person's name. */
export function heading(title, { text = title, note, actions } = {}) {
  const words = h("h1", { tabindex: -1, "data-title": title }, text);
  const left = h("div", words, note && h("p.quiet", note));
  return h("header.heading", left, actions && h("div.actions", actions));
}

export function loading() {
  return h("p.state.loading", "Loading…");
}

export function empty(title, ...advice) {
  return h("div.state.card", h("h2", title), h("p.quiet", advice));
}

export function failure(error, retry = reload) {
  return h(
    "div.state.card.failure",
    { role: "alert" },
    h("h2", error.status === 404 ? "Not found" : "This could not be shown"),
    h("p", error.message),
    h("button", { onclick: retry }, "Try again"),
  );
}

/** A part of a page that loads by itself. An answer that a newer one has overtaken is dropped. */
export function region(load) {
  const element = h("div.region");
  let newest = 0;
  async function refresh() {
    const turn = ++newest;
    element.ariaBusy = "true";
    const content = await load().catch((error) => failure(error, refresh));
    if (turn !== newest) return;
    fill(element, content);
    element.ariaBusy = "false";
  }
  return { element, refresh };
}
