// The audit log: who searched, corrected, erased or drew, and when.

import { address, remember } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, nameOf } from "../lib/format.js";
import { poll, sparingly } from "../lib/poll.js";
import { field, filters, table } from "../parts/controls.js";
import { personLink } from "../parts/person-card.js";
import { empty, heading, region } from "../parts/states.js";

const PAGE = 100;
const OFFERED = 8; // people whose names fit
const VIA = {
  api: "API or console",
  command: "Command",
  python: "Python",
  fleet: "Another device",
  config: "Config file",
};
const WORDS = {
  search: (person) => (person ? ["Searched, and found ", person] : "Searched, with no sure match"),
  enrol: (person) => ["Enrolled ", person],
  name: (person) => ["Named ", person],
  unname: (person) => ["Removed the name of ", person],
  staff: (person) => ["Marked ", person, " as staff"],
  unstaff: (person) => ["Unmarked ", person, " as staff"],
  merge: (person, other) => ["Merged ", other, " into ", person],
  split: (person, other) => ["Split ", other, " from ", person],
  same: (person, other) => (other ? ["Judged ", other, " to be ", person] : ["Confirmed ", person]),
  different: (person, other) => ["Judged ", other, " not to be ", person],
  forget: (person) => `Forgot ${person?.textContent ?? "a person"}`,
};

export async function auditView({ query, signal }) {
  const log = region(
    () => entriesOf(query),
    (found) => logOf(found, query),
  );
  await log.refresh();
  poll(log.update, { pause: sparingly, signal });

  function change(values) {
    query = values;
    remember(query);
    log.refresh();
  }

  const person = h("input", {
    type: "search",
    name: "person",
    value: query.person,
    maxlength: 200,
  });
  return [
    heading("Audit log", {
      note: "Searches, corrections, erasures and shapes. It holds no names.",
    }),
    filters([field("Name or id", person)], change),
    log.element,
  ];
}

/** Someone who is forgotten still has entries, so a number is taken as it is. */
async function entriesOf({ before, person = "" }) {
  let number = person.match(/^\s*(?:person\s*)?#?(\d{1,15})\s*$/i)?.[1];
  if (person.trim() && !number) {
    const { people } = await get("directory", { q: person, limit: OFFERED });
    if (people.length !== 1) return { entries: [], people };
    number = people[0].number;
  }
  return { entries: await get("audit", { limit: PAGE + 1, before, person: number }), people: [] };
}

function logOf({ entries, people }, { before, person }) {
  const link = (text, query) => h("a.button", { href: address("audit", "", query) }, text);
  if (people.length) {
    const links = people.map((one) => link(nameOf(one), { person: one.number }));
    return empty("Whom do you mean?", h("span.pager", links));
  }
  if (!entries.length && person) return empty("Nothing about them", "Try their id.");
  if (!entries.length) return empty("Nothing yet", "Nobody has searched, corrected or erased.");
  const columns = {
    When: (entry) => moment(entry.time),
    What: wordsOf,
    Through: (entry) => VIA[entry.via] ?? entry.via,
    By: (entry) => entry.by,
  };
  const older =
    entries.length > PAGE && link("Older", { person, before: entries[PAGE - 1].number });
  return [
    h("section.card.audit", table(columns, entries.slice(0, PAGE))),
    h("div.pager", before && link("Newest", { person }), older),
  ];
}

function wordsOf({ action, person, other, camera }) {
  if (camera !== null) {
    return [
      "Changed the shapes of ",
      h("a", { href: address("cameras", camera) }, h("bdi", camera)),
    ];
  }
  const links = [person, other].map((number) => (number === null ? null : personLink({ number })));
  return WORDS[action]?.(...links) ?? [action, " ", links[0]];
}
