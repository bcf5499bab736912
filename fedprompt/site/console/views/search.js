// Search by photo: the device finds the people in it, and says who each is.

import { send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, share } from "../lib/format.js";
import { cutOut, fitted } from "../lib/photos.js";
import { personCard, summariesOf } from "../parts/person-card.js";
import { imageOf, placeBox } from "../parts/pictures.js";
import { empty, heading, loading, region } from "../parts/states.js";

const CANDIDATES = 4;

export function searchView({ signal }) {
  let photo;
  const results = region(() => resultsOf(photo));

  function search(files) {
    if (!files.length) return;
    photo = files[0];
    input.value = ""; // so that the same file can be chosen again
    fill(results.element, loading());
    results.refresh();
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
  return [
    heading("Search", { note: "The photo is not stored. The search goes into the audit log." }),
    h("label.drop", input, h("span.button.primary", "Choose a photo"), "or drop or paste one here"),
    results.element,
  ];
}

async function resultsOf(photo) {
  const file = await fitted(photo);
  const { people, detected, note } = await send("POST", `search/photo?limit=${CANDIDATES}`, file);
  const image = await imageOf(file, "Your photo").catch(() => null); // the device reads more formats
  const boxes = people.map(({ box }, n) => placeBox(h("span.box", h("bdi", n + 1)), box));
  const summary = detected ? `${count(people.length, "person", "people")} in the photo.` : null;
  const shown = image && h("div.photo", image, detected && h("div.layer", boxes));
  const answers = await Promise.all(people.map((found, n) => answerOf(found, n, image)));
  return h(
    "div.found",
    h("div.card", shown, h("p.quiet", { role: "status" }, summary, " ", note)),
    h("div.region", answers),
  );
}

async function answerOf({ box, match, candidates }, position, image) {
  const cards = (await summariesOf(candidates)).map((candidate) => candidateCard(candidate, match));
  const title = `${position + 1}. ${match ? "Found" : "Nobody known"}`;
  const asked = h("div.asked", h("h2", title), image && cutOut(image, box));
  const others = cards.length ? h("div.people", cards) : empty("The gallery is empty");
  return h("section.card.answer", asked, others);
}

function candidateCard({ person, similarity, probability }, match) {
  const isMatch = person.number === match?.person.number;
  const tag = isMatch && h("span.tag.match", `Match, ${share(probability)} likely`);
  return personCard(person, tag, h("span", `Similarity ${similarity.toFixed(2)}`));
}
