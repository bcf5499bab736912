// Steps through a long list, so that a page never holds more than a few dozen of its items.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";

/** Nothing if one page holds them all. `turn` is given the next offset. */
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
