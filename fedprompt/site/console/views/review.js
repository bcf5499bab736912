// The doubtful matches, one at a time, the closest calls first.
//
// A verdict binds for good, so the last one is held back for a while, in which it can be undone.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { briefMoment, count, nameOf } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { dropVerdict, HELD_MS, keepVerdict, sendVerdict } from "../lib/verdicts.js";
import { isSecondClick, notify } from "../parts/controls.js";
import { beforeSignOut, mayChange, showDoubts } from "../parts/frame.js";
import { personLink } from "../parts/person-card.js";
import { crop } from "../parts/pictures.js";
import { empty, heading } from "../parts/states.js";

const BATCH = 50;
const LIST_PAUSE_MS = 10_000;
const FEW_CROPS = 4; // a side with fewer sightings shows several crops of each
const OUTCOMES_SHOWN = 5;
const WORDS = { same: "Same person", different: "Different people" };

const peopleOf = ({ first, second }) => [first.person.number, second.person.number];

export async function reviewView({ signal }) {
  const card = h("div.region");
  const outcomes = h("ol.outcomes", { "aria-live": "polite" });
  const skipped = new Set(); // doubts' numbers
  const unsent = new Set(); // answers that are held, or on their way
  let doubts = await get("doubts", { limit: BATCH });
  let current = null;
  let held = null;

  /** One about people whom an unsent answer may yet change has to wait. */
  function next() {
    const busy = [...unsent].flatMap(({ doubt }) => peopleOf(doubt));
    const isFree = (doubt) => !peopleOf(doubt).some((number) => busy.includes(number));
    show(doubts.find((doubt) => !skipped.has(doubt.number) && isFree(doubt)) ?? null);
  }

  function show(doubt) {
    current = doubt;
    showDoubts(doubts.length - unsent.size);
    fill(card, doubt ? doubtCard(doubt, { answer, skip }) : nothingToAsk());
  }

  function nothingToAsk() {
    if (unsent.size) {
      const onward = h("button", { onclick: (event) => isSecondClick(event) || commit() }, "Go on");
      return empty("Your answer is about to be saved", held && onward);
    }
    if (!doubts.length)
      return empty("Nothing is in doubt", "Close calls of who is who appear here.");
    const onclick = () => (skipped.clear(), next());
    return empty(
      `You skipped ${count(doubts.length, "doubt")}`,
      h("button", { onclick }, "Show again"),
    );
  }

  function answer(verdict) {
    commit();
    const pair = [current.first, current.second].map(({ person }) => nameOf(person));
    const row = h(
      "li",
      h("span", h("strong", WORDS[verdict]), ": ", h("bdi", [...new Set(pair)].join(" and "))),
      h("button", { onclick: undo }, "Undo", h("kbd", "U")),
    );
    const kept = keepVerdict(current, verdict);
    held = { doubt: current, kept, row, timer: setTimeout(commit, HELD_MS) };
    unsent.add(held);
    fill(outcomes, row, [...outcomes.children].slice(0, OUTCOMES_SHOWN - 1));
    next();
  }

  function skip() {
    skipped.add(current.number);
    next();
  }

  function release() {
    const given = held;
    held = null;
    clearTimeout(given?.timer);
    return given;
  }

  function undo() {
    const given = release();
    if (!given) return;
    unsent.delete(given);
    dropVerdict(given.kept);
    given.row.remove();
    show(given.doubt);
  }

  async function commit() {
    const given = release();
    if (!given) return;
    fill(given.row, "Saving…");
    try {
      fill(given.row, h("span", await settle(given)));
    } catch (error) {
      const hasChanged = [404, 409].includes(error.status);
      const words = hasChanged ? "These people have changed meanwhile." : error.message;
      fill(given.row, h("span.bad", `Not saved. ${words}`));
      if (signal.aborted) notify(`Your last answer was not saved. ${words}`, { isError: true });
    }
    doubts = await get("doubts", { limit: BATCH }).catch(() => []);
    unsent.delete(given);
    if (current) showDoubts(doubts.length - unsent.size);
    else next();
  }

  async function refresh() {
    if (current || unsent.size) return; // the question never changes before the user's eyes
    const listed = await get("doubts", { limit: BATCH });
    if (current || unsent.size || listed.length === doubts.length) return;
    doubts = listed;
    next();
  }

  function onKey(event) {
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !mayChange()) return;
    // By its place too, for keyboards that have no such letter.
    const key = /^[a-z]$/i.test(event.key)
      ? event.key.toLowerCase()
      : event.code.slice(3).toLowerCase();
    const act = { s: () => answer("same"), d: () => answer("different"), n: skip }[key];
    if (key === "u") undo();
    else if (act && current && isOnScreen(card)) act();
    else if (act) scrollTo(0, 0);
  }

  addEventListener("keydown", onKey, { signal });
  addEventListener("pagehide", commit, { signal });
  signal.addEventListener("abort", commit);
  beforeSignOut(commit);
  poll(refresh, { pause: LIST_PAUSE_MS, signal });
  next();
  return [
    heading("Review", { note: "The closest calls of who is who come first." }),
    card,
    outcomes,
  ];
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  const middle = (top + bottom) / 2;
  return middle > 0 && top < innerHeight / 2;
}

function doubtCard(doubt, { answer, skip }) {
  const button = (words, key, act, kind) =>
    h(
      "button",
      { class: kind, onclick: (event) => isSecondClick(event) || act() },
      words,
      h("kbd", key),
    );
  const now = new Set(peopleOf(doubt)).size === 1 ? "one person" : "two people";
  return h(
    "article.card.doubt",
    { "aria-live": "polite" },
    h("header", h("h2", "Is this one person?"), h("p.quiet", `Now taken for ${now}`)),
    sideOf(doubt.first),
    sideOf(doubt.second),
    h(
      "div.answers",
      button(WORDS.same, "S", () => answer("same"), "admin"),
      button(WORDS.different, "D", () => answer("different"), "admin"),
      button("Skip", "N", skip, "plain"),
    ),
  );
}

function sideOf({ person, sightings }) {
  const each = Math.max(Math.floor(FEW_CROPS / sightings.length), 1);
  const figures = sightings.map((seen) => {
    const lines = [seen.camera ?? "Enrolled", briefMoment(seen.start)];
    const caption = lines.map((line) => h("div.clipped", { title: line }, line));
    const figureOf = (_, n) =>
      h("figure", crop(seen.key, n), n === 0 && h("figcaption.quiet", caption));
    return Array.from({ length: Math.min(each, seen.crops) }, figureOf);
  });
  return h("div.side", h("h3.clipped", personLink(person)), h("div.strip", figures));
}

async function settle({ kept }) {
  const [first, second] = (await sendVerdict(kept)).people;
  if (second) return ["Two people: ", personLink(first), " and ", personLink(second)];
  return ["One person: ", personLink(first)];
}
