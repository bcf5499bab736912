// Search by photo: the device finds the people in it, and says who each is.

import { send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count, share } from "../lib/format.js";
import { personCard, summariesOf } from "../parts/person-card.js";
import { imageOf, placeBox } from "../parts/pictures.js";
import { empty, heading, loading, region } from "../parts/states.js";

const CANDIDATES = 4;
const LONGEST_SIDE = 2000; // the device would reduce it anyway
const CUT_HEIGHT = 256;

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
