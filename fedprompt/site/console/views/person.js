// One person: their way across the cameras, their sightings, and what can be corrected.

import { address, go } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { briefMoment, count, duration, nameOf } from "../lib/format.js";
import { askForget, askMerge, askName, askSplit, toggleStaff } from "../parts/corrections.js";
import { action } from "../parts/notices.js";
import { pager } from "../parts/pager.js";
import { crop } from "../parts/pictures.js";
import { heading } from "../parts/states.js";
import { wayOf } from "../parts/way.js";

const PAGE = 60;
const CROPS_SHOWN = 3; // of each sighting

export async function personView({ argument, query }) {
  const offset = Math.max(parseInt(query.offset) || 0, 0);
  const path = `people/${encodeURIComponent(argument)}/profile`;
  const person = await get(path, { limit: PAGE, offset });
  const turn = (to) => go(address("people", person.number, { offset: to || null }));
  return [
    heading(`Person ${person.number}`, {
      text: [h("bdi", nameOf(person)), person.is_staff && h("span.tag", "Staff")],
      note: noteOf(person),
      actions: actionsOf(person),
    }),
    person.way.length > 0 &&
      h("section.card", h("h2", "Way across the cameras"), wayOf(person.way)),
    sightingsOf(person),
    pager({ offset, size: PAGE, total: person.sighting_count }, turn),
  ];
}

function noteOf(person) {
  const seen =
    person.first_seen === null
      ? "no camera has seen them"
      : `seen from ${briefMoment(person.first_seen)} to ${briefMoment(person.last_seen)}`;
  const log = h("a", { href: address("audit", "", { person: person.number }) }, "audit log");
  return [
    `Number ${person.number} · ${count(person.sighting_count, "sighting")} · ${seen} · `,
    log,
  ];
}

function actionsOf(person) {
  const staff = person.is_staff ? "Not staff" : "Mark as staff";
  return [
    h("button", { id: "name", onclick: () => askName(person) }, person.name ? "Rename" : "Name"),
    h("button", { id: "staff", onclick: action(() => toggleStaff(person)) }, staff),
    h("button", { id: "merge", onclick: () => askMerge(person) }, "Merge"),
    h("button.bad", { onclick: () => askForget(person) }, "Forget"),
  ];
}

function sightingsOf(person) {
  const chosen = () => [...list.querySelectorAll(":checked")].map((box) => box.value);
  const split = h(
    "button",
    { disabled: true, onclick: () => askSplit(person, chosen()) },
    "Split off",
  );
  const onchange = () => (split.disabled = !chosen().length);
  const list = h("div.sightings", { onchange }, person.sightings.map(sightingCard));
  const advice = h("p.quiet", "Tick those that show someone else.");
  return h(
    "section.card",
    h("header.heading.pinned", h("div", h("h2", "Sightings"), advice), split),
    list,
  );
}

function sightingCard(seen) {
  const crops = Array.from({ length: Math.min(seen.crops, CROPS_SHOWN) }, (_, n) =>
    crop(seen.key, n),
  );
  const place = seen.device ? `${seen.device}/${seen.camera}` : (seen.camera ?? "Enrolled");
  const length = seen.end > seen.start ? ` · ${duration(seen.end - seen.start)}` : "";
  const box = h("input", { type: "checkbox", value: seen.key, disabled: seen.device !== null });
  return h(
    "label.sighting.choosable",
    h("span.strip", crops.length ? crops : crop(null)),
    h(
      "span.line",
      box,
      h("strong.clipped", place),
      seen.is_confirmed && h("span.tag", "Confirmed"),
    ),
    h("span.quiet", briefMoment(seen.start), length),
  );
}
