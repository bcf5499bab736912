// A person in brief, wherever people are listed.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { briefMoment, count, nameOf } from "../lib/format.js";
import { crop } from "./pictures.js";

/**
 * A search's candidates, each with a summary as its `person`, and the number that it had as `asked`.
 * Whoever is gone since is left out.
 */
export async function summariesOf(candidates) {
  const filled = candidates.map(async (candidate) => {
    try {
      const person = await get(`people/${candidate.person.number}/profile`, { limit: 1 });
      return [{ ...candidate, person, asked: candidate.person.number }];
    } catch (error) {
      if (error.status === 404) return [];
      throw error;
    }
  });
  return (await Promise.all(filled)).flat();
}

export function personLink(person) {
  return h("a", { href: address("people", person.number) }, h("bdi", nameOf(person)));
}

export function personCard(summary, ...more) {
  return h("a.card.person", { href: address("people", summary.number) }, portrayal(summary, more));
}

export function portrayal(summary, more) {
  const seen = summary.last_seen === null ? "Only enrolled" : briefMoment(summary.last_seen);
  const facts = h(
    "span.facts",
    h("strong", h("bdi", nameOf(summary))),
    summary.is_staff && h("span.tag", "Staff"),
    more,
    h("span.quiet", seen),
    h("span.quiet", count(summary.sighting_count, "sighting")),
    h("span.quiet.clipped", summary.cameras.join(", ")),
  );
  return [crop(summary.portrait), facts];
}
