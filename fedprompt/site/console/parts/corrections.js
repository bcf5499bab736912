// What a user can say of a person: name, staff, merge, split, forget.

import { address, go, reload } from "../lib/address.js";
import { get, getFile, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, nameOf } from "../lib/format.js";
import { ask } from "./dialog.js";
import { field } from "./fields.js";
import { notify } from "./notices.js";
import { portrayal, summariesOf } from "./person-card.js";
import { crop } from "./pictures.js";
import { region } from "./states.js";

const OFFERED = 12; // people to merge with

export function askName(person) {
  const input = h("input", { name: "name", value: person.name, dir: "auto", autocomplete: "off" });
  ask({
    title: `Name person ${person.number}`,
    content: [field("Name", input), h("p.quiet", "Leave it empty for no name.")],
    verb: "Save",
    async act(form) {
      await send("PATCH", `people/${person.number}`, { name: form.get("name").trim() || null });
      reload();
    },
  });
  input.select();
}

export async function toggleStaff(person) {
  await send("PATCH", `people/${person.number}`, { is_staff: !person.is_staff });
  await reload();
}

export function askMerge(person) {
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
      const kept = await send("POST", `people/${form.get("other")}/merge`, { into: person.number });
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

export function askSplit(person, keys) {
  const hasCrops = (seen) => seen.crops > 0 && keys.includes(seen.key);
  ask({
    title: `Split off ${count(keys.length, "sighting")}?`,
    content: [
      h(
        "div.strip",
        person.sightings.filter(hasCrops).map((seen) => crop(seen.key)),
      ),
      h("p", "They go to a new person, whom the device then keeps apart from this one."),
    ],
    verb: "Split",
    async act() {
      const other = await send("POST", `people/${person.number}/split`, { sightings: keys });
      notify(`They are now ${nameOf(other)}.`);
      go(address("people", person.number));
    },
  });
}

export function askForget(person) {
  ask({
    title: ["Forget ", h("bdi", nameOf(person)), "?"],
    content: h("p", "This erases their name, crops and sightings. It cannot be undone."),
    verb: "Forget",
    isDangerous: true,
    async act() {
      await send("DELETE", `people/${person.number}`);
      notify(`Person ${person.number} is forgotten.`);
      location.replace(address("people"));
    },
  });
}
