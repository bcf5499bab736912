// Search by photo: the server finds the people in it, and says who each is. Any can be enrolled.

import { address, go } from "../lib/address.js";
import { get, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, nameOf, share } from "../lib/format.js";
import { ask, field, notify } from "../parts/controls.js";
import { personCard, portrayal, summariesOf } from "../parts/person-card.js";
import { imageOf, placeBox } from "../parts/pictures.js";
import { heading, loading, region } from "../parts/states.js";

const CANDIDATES = 4;
const LONGEST_SIDE = 2000; // the device would reduce it anyway
const CUT_HEIGHT = 256;

let last = null; // a photo and its answer, only in memory, for the way back to this page

export async function searchView({ query, signal }) {
  const results = region(
    () => foundIn(last),
    (found) => resultsOf(found, clear),
    { isLogged: true },
  );

  function search(files) {
    if (!files.length) return;
    last = { photo: files[0] };
    input.value = ""; // so that the same file can be chosen again
    fill(results.element, loading());
    results.refresh();
  }

  function clear() {
    last = null;
    fill(results.element);
  }

  function drop(event) {
    event.preventDefault();
    search(event.dataTransfer.files);
  }

  const input = h("input.unseen", {
    type: "file",
    accept: "image/*",
    onchange: () => search(input.files),
  });
  addEventListener("dragover", (event) => event.preventDefault(), { signal });
  addEventListener("drop", drop, { signal });
  addEventListener("paste", (event) => search(event.clipboardData.files), { signal });
  if (last?.asking) await results.refresh();
  const isToEnrol = query.to === "enrol";
  const note = isToEnrol
    ? "It is searched for first, in case they are already known. That goes into the audit log."
    : "The photo is not stored. The search goes into the audit log.";
  return [
    heading(isToEnrol ? "Enrol from a photo" : "Search", { note }),
    h("label.drop", input, h("span.button.primary", "Choose a photo"), "or drop or paste one here"),
    results.element,
  ];
}

/** It asks once. The people are read anew each time, as they may have been forgotten since. */
async function foundIn(search) {
  const file = (search.file ??= await fitted(search.photo));
  search.asking ??= send("POST", "search/photo", file, { limit: CANDIDATES }).catch((error) => {
    search.asking = null;
    throw error;
  });
  const answer = await search.asking;
  const image = await imageOf(file, "Your photo").catch(() => null); // the device reads more formats
  const withSummaries = async (one) => ({ ...one, candidates: await summariesOf(one.candidates) });
  return { ...answer, file, image, people: await Promise.all(answer.people.map(withSummaries)) };
}

function resultsOf(found, clear) {
  const { people, detected, note, image } = found;
  const boxes = people.map(({ box }, n) => placeBox(h("span.box", h("bdi", n + 1)), box));
  const summary = detected
    ? [`${count(people.length, "person", "people")} in the photo. `, note]
    : "The whole photo was taken as one person.";
  const shown = image && h("div.photo", image, detected && h("div.layer", boxes));
  const foot = h(
    "div.heading",
    h("p.quiet", { role: "status" }, summary),
    h("button", { onclick: clear }, "Clear"),
  );
  return h(
    "div.found",
    h("div.card", shown, foot),
    h(
      "div.region",
      people.map((one, position) => answerOf(one, position, found)),
    ),
  );
}

function answerOf(one, position, found) {
  const { candidates } = one;
  const among = (best) => best && candidates.find((each) => each.asked === best.person.number);
  const [match, possible] = [among(one.match), among(one.possible)];
  let title = "Nobody known";
  if (possible) title = ["Possibly ", h("bdi", nameOf(possible.person))];
  if (match) title = ["Found ", h("bdi", nameOf(match.person))];
  const cards = candidates.map((candidate) => {
    const kind = (candidate === match && "match") || (candidate === possible && "possible");
    const tag = h("span.tag", { class: kind || "unlikely" }, likelihoodOf(candidate));
    return personCard(candidate.person, tag);
  });
  const enrol = h("button.admin", { onclick: () => askEnrol(one, found) }, "Enrol");
  return h(
    "section.card.answer",
    h("header.heading", h("h2", `${position + 1}. `, title), enrol),
    h("div.asked", found.image && cutOut(found.image, one.box)),
    cards.length ? h("div.people", cards) : h("p.quiet", "Nobody has been seen yet."),
  );
}

function likelihoodOf({ probability }) {
  if (probability < 0.01) return "Under 1% likely";
  return probability > 0.99 ? "Over 99% likely" : `${share(probability)} likely`;
}

/** They are someone new, unless the user says that they are one of the candidates. */
function askEnrol({ box, candidates }, { file, image, detected }) {
  const name = h("input", { name: "name", dir: "auto", required: true, autocomplete: "off" });
  const radio = (person) =>
    h("input", {
      type: "radio",
      name: "person",
      value: person?.number ?? "",
      checked: !person,
      onchange: () => person?.name && (name.value = person.name),
    });
  const choiceOf = (person) => h("label.person.choosable", portrayal(person), radio(person));
  const offered = candidates.map(({ person }) => person);
  const fresh = h("label.person.choosable", h("span.facts", h("strong", "Someone new")), radio());

  /** The server would add the photo to whoever has that name, who may be someone else. */
  async function checkIsFree(typed) {
    const wanted = typed.normalize().trim();
    const query = { q: wanted.slice(0, 200), order: "name", limit: 200 };
    const namesake = (await get("directory", query)).people.find((one) => one.name === wanted);
    if (!namesake) return;
    if (!offered.some(({ number }) => number === namesake.number)) {
      offered.push(namesake);
      fresh.after(choiceOf(namesake));
    }
    throw new Error(`“${wanted}” is person ${namesake.number}. Pick them, or choose another name.`);
  }

  ask({
    title: "Enrol this person",
    content: [
      h("div.enrolling", image && cutOut(image, box), field("Name", name)),
      h("p.quiet", "This crop and the name are kept until you forget the person."),
      h("div.people.offered", fresh, offered.map(choiceOf)),
    ],
    verb: "Enrol",
    async act(form) {
      const known = offered.find(({ number }) => String(number) === form.get("person"));
      if (!known) await checkIsFree(name.value);
      const query = {
        name: name.value,
        person: known?.number,
        version: known?.version,
        box: detected ? box.join() : null,
      };
      const person = await send("POST", "people/photo", file, query);
      notify(`${nameOf(person)} is enrolled.`);
      go(address("people", person.number));
    },
  });
}

/** Made small enough for the device's limits, which a phone's photo may exceed. */
async function fitted(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return file; // the device reads it, or says why not
  const scale = LONGEST_SIDE / Math.max(bitmap.width, bitmap.height);
  if (scale >= 1) return file;
  const canvas = scaled(bitmap, [0, 0, bitmap.width, bitmap.height], scale);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
}

/** The box is in shares of the image. */
function cutOut(image, [left, top, right, bottom]) {
  const { naturalWidth: width, naturalHeight: height } = image;
  const part = [left * width, top * height, (right - left) * width, (bottom - top) * height];
  return scaled(image, part, CUT_HEIGHT / Math.max(part[2], part[3]));
}

function scaled(source, [x, y, width, height], scale) {
  const size = { width: Math.ceil(scale * width), height: Math.ceil(scale * height) };
  const canvas = h("canvas", size);
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(source, x, y, width, height, 0, 0, size.width, size.height);
  return canvas;
}
