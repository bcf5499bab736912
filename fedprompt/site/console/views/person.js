// One person: their way across the cameras, their sightings, and what can be corrected.

import { address, go, reload } from "../lib/address.js";
import { ApiError, get, getFile, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { briefMoment, count, duration, moment, nameOf, share } from "../lib/format.js";
import { timelinesOf } from "../charts/timeline.js";
import { action, ask, field, notify, pager, tell } from "../parts/controls.js";
import { portrayal } from "../parts/person-card.js";
import { crop } from "../parts/pictures.js";
import { heading, region } from "../parts/states.js";

const PAGE = 60;
const CROPS_SHOWN = 3; // of each sighting
const OFFERED = 12; // people to merge with
const SURE = 0.98; // the probability from which a sighting bears a name

export async function personView({ argument, query }) {
  const offset = Math.max(parseInt(query.offset) || 0, 0);
  const person = await profileOf(argument, offset);
  const turn = (to) => go(address("people", person.number, { offset: to || null }));
  const isMerged = Number(argument) !== person.number;
  const top = heading(`Person ${person.number}`, {
    text: [h("bdi", nameOf(person)), person.is_staff && h("span.tag", "Staff")],
    note: [noteOf(person), h("br"), keepingOf(person)],
    actions: actionsOf(person),
  });
  return [
    h("div.profile", crop(person.portrait), top),
    isMerged && h("p.warning", `Person ${argument} has been merged into this person.`),
    person.way.length > 0 &&
      h("section.card", h("h2", "Way across the cameras"), timelinesOf(person.way)),
    sightingsOf(person),
    pager({ offset, size: PAGE, total: person.sighting_count }, turn),
  ];
}

async function profileOf(number, offset) {
  try {
    return await get(`people/${encodeURIComponent(number)}/profile`, { limit: PAGE, offset });
  } catch (error) {
    if (![404, 422].includes(error.status)) throw error;
    throw new ApiError(
      `There is no person ${number}. They may have expired, or been forgotten.`,
      404,
    );
  }
}

/** The server refuses it if they have changed since this page was drawn. */
function actOn(person, method, part, body) {
  return send(method, `people/${person.number}${part}`, body, { version: person.version });
}

function noteOf(person) {
  const seen =
    person.first_seen === null
      ? "no camera has seen them"
      : `seen from ${briefMoment(person.first_seen)} to ${briefMoment(person.last_seen)}`;
  const log = h("a", { href: address("audit", "", { person: person.number }) }, "audit log");
  return [
    `Id ${person.number} · ${count(person.sighting_count, "sighting")} · ${seen} · `,
    log,
  ];
}

function keepingOf({ expires_at: expiresAt, name, is_staff: isStaff }) {
  if (expiresAt === null) return "Enrolled, and so kept until you forget them.";
  const along = (name && ", and their name with them,") || (isStaff && ", with their mark,") || ",";
  return `They expire on ${moment(expiresAt)}${along} unless they are seen again or enrolled.`;
}

function actionsOf(person) {
  const button = (id, onclick, words) => h("button.admin", { id, onclick }, words);
  const mayEnrol = person.expires_at !== null && person.portrait !== null;
  return [
    button("name", () => askName(person), person.name ? "Rename" : "Name"),
    mayEnrol && button("enrol", () => askEnrol(person), "Enrol"),
    button(
      "staff",
      action(() => toggleStaff(person)),
      person.is_staff ? "Not staff" : "Mark as staff",
    ),
    button("merge", () => askMerge(person), "Merge"),
    h("button.admin.bad", { onclick: () => askForget(person) }, "Forget"),
  ];
}

const isDoubtful = (seen) => (seen.probability ?? 1) < SURE;

function sightingsOf(person) {
  const chosen = () => [...card.querySelectorAll(":checked")].map((box) => box.value);
  const button = (words, act) =>
    h("button.admin", { disabled: true, onclick: () => act(person, chosen()) }, words);
  const doubtful = person.sightings.filter(isDoubtful);
  const buttons = [button("Split off", askSplit)];
  if (doubtful.length) buttons.unshift(button("Confirm", action(confirm)));
  const onchange = () => buttons.forEach((each) => (each.disabled = !chosen().length));
  const advice = h("p.quiet.admin", "Tick those that show someone else.");
  const card = h(
    "section.card",
    { onchange },
    h("header.heading.pinned", h("div", h("h2", "Sightings"), advice), h("div.actions", buttons)),
    h("div.sightings", person.sightings.filter((seen) => !isDoubtful(seen)).map(sightingCard)),
    doubtful.length > 0 && [
      h(
        "div",
        h("h2", "Possibly ", h("bdi", nameOf(person))),
        h("p.quiet", "These bear no name until you confirm them."),
      ),
      h("div.sightings.possibly", doubtful.map(sightingCard)),
    ],
  );
  return card;
}

function sightingCard(seen) {
  const crops = Array.from({ length: Math.min(seen.crops, CROPS_SHOWN) }, (_, n) =>
    crop(seen.key, n),
  );
  const place = seen.device ? `${seen.device}/${seen.camera}` : (seen.camera ?? "Enrolled");
  const length = seen.end > seen.start ? ` · ${duration(seen.end - seen.start)}` : "";
  const box = h("input.admin", {
    type: "checkbox",
    value: seen.key,
  });
  const tag =
    (seen.is_confirmed && h("span.tag", "Confirmed")) ||
    (isDoubtful(seen) && h("span.tag.possible", share(seen.probability)));
  return h(
    "label.sighting.choosable",
    h("span.strip", crops.length ? crops : crop(null)),
    h("span.line", box, h("strong.clipped", place), tag),
    h("span.quiet", briefMoment(seen.start), length),
  );
}

function nameInput(person, more) {
  return h("input", {
    name: "name",
    value: person.name,
    dir: "auto",
    autocomplete: "off",
    ...more,
  });
}

function askName(person) {
  const input = nameInput(person);
  const lasting = person.expires_at !== null && " It goes when they expire, unless you enrol them.";
  ask({
    title: `Name person ${person.number}`,
    content: [field("Name", input), h("p.quiet", "Leave it empty for no name.", lasting)],
    verb: "Save",
    async act() {
      await actOn(person, "PATCH", "", { name: input.value.trim() || null });
      reload();
    },
  });
  input.select();
}

function askEnrol(person) {
  const input = nameInput(person, { required: true });
  ask({
    title: `Enrol person ${person.number}`,
    content: [
      h("div.enrolling", crop(person.portrait), field("Name", input)),
      h("p.quiet", "This crop and the name are kept until you forget the person."),
    ],
    verb: "Enrol",
    async act() {
      const picture = await getFile(`sightings/${person.portrait}/crops/0`);
      await send("POST", "people", picture, {
        name: input.value,
        person: person.number,
        version: person.version,
      });
      reload();
    },
  });
}

/** After a refusal too, the page shows them as they are now. */
async function changeAndShow(...request) {
  try {
    await actOn(...request);
  } finally {
    await reload();
  }
}

function toggleStaff(person) {
  return changeAndShow(person, "PATCH", "", { is_staff: !person.is_staff });
}

function confirm(person, keys) {
  return changeAndShow(person, "PATCH", "", { confirm: keys });
}

function askMerge(person) {
  const text = h("input", { type: "search", maxlength: 200, oninput: () => others.refresh() });
  let offered = [];

  async function load() {
    if (!text.value.trim()) return get(`people/${person.number}/lookalikes`, { limit: OFFERED });
    return (await get("directory", { q: text.value, limit: OFFERED + 1 })).people;
  }

  const others = region(load, (people) => offerOf(person, (offered = people)));
  others.refresh();
  ask({
    title: "Who else is this person?",
    content: [
      h("div.merging", h("div.person", portrayal(person)), field("Name or id", text)),
      others.element,
    ],
    verb: "Merge",
    async act(form) {
      const other = offered.find(({ number }) => String(number) === form.get("other"));
      if (!other) throw new Error("Choose the person to merge with.");
      const into = { into: person.number, into_version: person.version };
      const kept = await actOn(other, "POST", "/merge", into);
      notify(`Merged into ${nameOf(kept)}.`);
      go(address("people", kept.number));
    },
  });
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
      h("p", "They go to a new person, who is then kept apart from this one."),
    ],
    verb: "Split",
    async act() {
      const other = await actOn(person, "POST", "/split", { sightings: keys });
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
      const receipt = await actOn(person, "POST", "/forget");
      tell(`Person ${person.number} is forgotten`, receiptOf(receipt));
      location.replace(address("people"));
    },
  });
}

function receiptOf({ erased, beyond_reach: beyondReach, awaited }) {
  const part = (title, items) =>
    items.length > 0 &&
    h(
      "div",
      h("h3", title),
      h(
        "ul",
        items.map((item) => h("li", item)),
      ),
    );
  return [
    part("Erased", erased),
    part("Yet to confirm it, once they are connected", awaited),
    part("Beyond reach, so erase these yourself", beyondReach),
  ];
}
