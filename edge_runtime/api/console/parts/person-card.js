// A person in brief, wherever people are listed.

import { address } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { briefMoment, count, nameOf } from "../lib/format.js";
import { crop } from "./pictures.js";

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
