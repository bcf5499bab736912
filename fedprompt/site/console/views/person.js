// One person: their way across the cameras, their sightings, and what can be corrected.

import { address, go, reload } from "../lib/address.js";
import { get, getFile, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { briefMoment, clock, count, day, duration, nameOf, walk } from "../lib/format.js";
import { action, ask, field, notify, pager } from "../parts/controls.js";
import { portrayal, summariesOf } from "../parts/person-card.js";
import { crop } from "../parts/pictures.js";
import { heading, region } from "../parts/states.js";

const PAGE = 60;
const CROPS_SHOWN = 3; // of each sighting
const LONGEST_WALK_S = 600;
const OFFERED = 12; // people to merge with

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

/** For an action, which is refused if they have changed since this page was drawn. */
function pathOf(person, part = "") {
  return `people/${person.number}${part}?version=${person.version}`;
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
  const onclick = () => askSplit(person, chosen());
  const split = h("button", { disabled: true, onclick }, "Split off");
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
  const tag = seen.is_confirmed && h("span.tag", "Confirmed");
  return h(
    "label.sighting.choosable",
    h("span.strip", crops.length ? crops : crop(null)),
    h("span.line", box, h("strong.clipped", place), tag),
    h("span.quiet", briefMoment(seen.start), length),
  );
}

/** A row of stops for each time that they came. */
function wayOf(stops) {
  const trips = [];
  let lastSeen = -Infinity;
  for (const stop of stops) {
    if (stop.start - lastSeen > LONGEST_WALK_S) trips.unshift([]);
    trips[0].push(stop);
    lastSeen = Math.max(lastSeen, stop.end);
  }
  const [latest, ...earlier] = trips.map((trip) =>
    h("div.trip", h("h3", day(trip[0].start)), h("ol.way", trip.map(stopOf))),
  );
  const summary = h("summary", count(earlier.length, "earlier way"));
  return [latest, earlier.length > 0 && h("details", summary, earlier)];
}

function stopOf(stop, position, trip) {
  const times = `${clock(stop.start)} · ${duration(stop.end - stop.start)}`;
  return h(
    "li",
    position > 0 && h("span.walk", walk(stop.start - trip[position - 1].end)),
    h("span.stop", h("strong", stop.camera), h("span.quiet", times)),
  );
}

function askName(person) {
  const input = h("input", { name: "name", value: person.name, dir: "auto", autocomplete: "off" });
  ask({
    title: `Name person ${person.number}`,
    content: [field("Name", input), h("p.quiet", "Leave it empty for no name.")],
    verb: "Save",
    async act(form) {
      await send("PATCH", pathOf(person), { name: form.get("name").trim() || null });
      reload();
    },
  });
  input.select();
}

async function toggleStaff(person) {
  await send("PATCH", pathOf(person), { is_staff: !person.is_staff });
  await reload();
}

function askMerge(person) {
  const text = h("input", { type: "search", maxlength: 200, oninput: () => others.refresh() });
  let alike; // asked for once, as each search goes into the audit log
  const others = region(async () => {
    const isByLooks = !text.value.trim() && person.portrait !== null;
    if (isByLooks) return offerOf(person, (alike ??= await lookingLike(person)));
    return offerOf(person, (await get("directory", { q: text.value, limit: OFFERED + 1 })).people);
  });
  others.refresh();
  ask({
    title: "Who else is this person?",
    content: [
      h("div.merging", h("div.person", portrayal(person)), field("Name or number", text)),
      others.element,
    ],
    verb: "Merge",
    async act(form) {
      if (!form.has("other")) throw new Error("Choose the person to merge with.");
      const kept = await send("POST", `people/${form.get("other")}/merge`, { into: person.number, into_version: person.version });
      notify(`Merged into ${nameOf(kept)}.`);
      go(address("people", kept.number));
    },
  });
}

async function lookingLike(person) {
  const portrait = await getFile(`sightings/${person.portrait}/crops/0`);
  const { candidates } = await send("POST", `search?limit=${OFFERED + 1}`, portrait);
  return (await summariesOf(candidates)).map((candidate) => candidate.person);
}

function offerOf(person, people) {
  const others = people.filter((other) => other.number !== person.number).slice(0, OFFERED);
  if (!others.length) return h("p.quiet", "Nobody else fits.");
  const cards = others.map((other) => {
    const radio = h("input", { type: "radio", name: "other", value: other.number });
    return h("label.person.choosable", portrayal(other), radio);
  });
  return h("div.people.offered", cards);
}

function askSplit(person, keys) {
  const hasCrops = (seen) => seen.crops > 0 && keys.includes(seen.key);
  const crops = person.sightings.filter(hasCrops).map((seen) => crop(seen.key));
  ask({
    title: `Split off ${count(keys.length, "sighting")}?`,
    content: [
      h("div.strip", crops),
      h("p", "They go to a new person, whom the device then keeps apart from this one."),
    ],
    verb: "Split",
    async act() {
      const other = await send("POST", pathOf(person, "/split"), { sightings: keys });
      notify(`They are now ${nameOf(other)}.`);
      go(address("people", person.number));
    },
  });
}

function askForget(person) {
  ask({
    title: ["Forget ", h("bdi", nameOf(person)), "?"],
    content: h("p", "This erases their name, crops and sightings. It cannot be undone."),
    verb: "Forget",
    isDangerous: true,
    async act() {
      await send("DELETE", pathOf(person));
      notify(`Person ${person.number} is forgotten.`);
      location.replace(address("people"));
    },
  });
}
