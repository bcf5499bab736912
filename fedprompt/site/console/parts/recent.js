// A strip of the people who were seen last, which keeps itself up to date.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { briefMoment, nameOf, timeAgo } from "../lib/format.js";
import { poll, sparingly } from "../lib/poll.js";
import { crop } from "./pictures.js";

const SHOWN = 24;

const keyOf = (person) => JSON.stringify([person.number, person.name, person.portrait]);

export function recentPeople({ camera, signal }) {
  const strip = h("div.recent", { role: "group", "aria-label": "Recent people" });
  let cards = new Map(); // by all that they show, so that no crop is fetched twice
  let seen = [];

  async function refresh() {
    const { people } = await get("directory", { camera, limit: SHOWN });
    // Under a pointer or the focus they keep their places, or a click could open someone else.
    if (!seen.length || !strip.matches(":hover, :focus-within")) {
      seen = people.filter((person) => person.last_seen !== null);
      cards = new Map(seen.map((one) => [keyOf(one), cards.get(keyOf(one)) ?? cardOf(one)]));
      fill(strip, seen.length ? [...cards.values()] : h("p.quiet", "Nobody has been seen yet."));
    }
    showTimes(people);
  }

  function showTimes(people) {
    for (const person of people) {
      if (cards.has(keyOf(person))) showTime(cards.get(keyOf(person)), person);
    }
  }

  poll(refresh, { pause: sparingly, signal, onError: () => showTimes(seen) });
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
