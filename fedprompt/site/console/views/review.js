// The doubtful matches, the most doubtful first, each settled with one click or one key.

import { reload } from "../lib/address.js";
import { get, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { briefMoment } from "../lib/format.js";
import { action } from "../parts/controls.js";
import { countDoubts } from "../parts/frame.js";
import { personLink } from "../parts/person-card.js";
import { crop } from "../parts/pictures.js";
import { empty, heading } from "../parts/states.js";

const BATCH = 10;
const VERDICTS = new Map([
  ["s", "same"],
  ["d", "different"],
]);

export async function reviewView() {
  const doubts = await get("doubts", { limit: BATCH });
  if (!doubts.length) {
    return [
      heading("Review"),
      empty("Nothing is in doubt", "Close calls of who is who appear here."),
    ];
  }
  const more = h("button", { onclick: () => reload().then(() => scrollTo(0, 0)) }, "Show the next");
  return [
    heading("Review", { note: "Is it one person? The closest calls come first." }),
    doubts.map(doubtCard),
    h("div.pager", more),
  ];
}

function doubtCard(doubt, position) {
  // A settled card keeps its place, so that a double click cannot answer the next.
  const settle = action(async (verdict) => {
    if (card.classList.contains("settled")) return;
    fill(answers, h("p", await outcomeOf(doubt, verdict)));
    card.classList.add("settled");
    const next = card.nextElementSibling;
    (next.matches("article") ? next : next.firstChild).focus({ preventScroll: true });
    countDoubts();
  });

  async function onkeydown(event) {
    const verdict = VERDICTS.get(event.key.toLowerCase());
    if (!verdict || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    await settle(verdict);
    document.activeElement.scrollIntoView({ block: "nearest" });
  }

  const answers = h(
    "div.answers",
    { "aria-live": "polite" },
    h("button", { onclick: () => settle("same") }, "Same person", h("kbd", "S")),
    h("button", { onclick: () => settle("different") }, "Different people", h("kbd", "D")),
  );
  const now =
    doubt.first.person.number === doubt.second.person.number ? "one person" : "two people";
  const card = h(
    "article.card.doubt",
    { tabindex: 0, autofocus: position === 0, "aria-label": `Doubt ${position + 1}`, onkeydown },
    sideOf(doubt.first),
    sideOf(doubt.second),
    h("div.verdict", h("p.quiet", `Now taken for ${now}`), answers),
  );
  return card;
}

function sideOf({ person, sightings }) {
  const figures = sightings.map((seen) => {
    const caption = h("figcaption.quiet.clipped", seen.camera ?? "Enrolled");
    return h("figure", { title: briefMoment(seen.start) }, crop(seen.key), caption);
  });
  return h("div.side", h("h2.clipped", personLink(person)), h("div.strip", figures));
}

async function outcomeOf(doubt, verdict) {
  try {
    const [first, second] = (await send("POST", `doubts/${doubt.number}`, { verdict })).people;
    if (second) return ["Two people: ", personLink(first), " and ", personLink(second)];
    return ["One person: ", personLink(first)];
  } catch (error) {
    if (error.status === 404) return "No longer open, as these people have changed.";
    throw error;
  }
}
