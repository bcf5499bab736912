// A strip of the people who were seen last, which keeps itself up to date.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { briefMoment, nameOf, timeAgo } from "../lib/format.js";
import { poll, sparingly } from "../lib/poll.js";
import { crop } from "./pictures.js";

const SHOWN = 24;

export function recentPeople({ camera, signal }) {
  const strip = h("div.recent", { role: "group", "aria-label": "Recent people" });
  let cards = new Map(); // by all that they show, so that no crop is fetched twice

  async function refresh() {
    const { people } = await get("directory", { camera, limit: SHOWN });
    const seen = people.filter((person) => person.last_seen !== null);
    const keyOf = (person) => JSON.stringify([person.number, person.name, person.portrait]);
    // Under a pointer or the focus they keep their places, or a click could open someone else.
    const isHeld = strip.matches(":hover, :focus-within");
    if (!isHeld || !cards.size) {
      cards = new Map(seen.map((one) => [keyOf(one), cards.get(keyOf(one)) ?? cardOf(one)]));
      fill(strip, seen.length ? [...cards.values()] : h("p.quiet", "Nobody has been seen yet."));
    }
    for (const person of seen)
      if (cards.has(keyOf(person))) showTime(cards.get(keyOf(person)), person);
  }

  poll(refresh, { pause: sparingly, signal });
  return strip;
}

function cardOf(person) {
  return h(
    "a",
    { href: address("people", person.number), "aria-label": nameOf(person) },
    crop(person.portrait),
    h("bdi.clipped", person.name ?? person.number),
    h("time"),
  );
}

function showTime(card, person) {
  card.title = `${nameOf(person)}, ${briefMoment(person.last_seen)}`;
  card.lastChild.textContent = timeAgo(person.last_seen);
}
