// The audit log: who searched, corrected or erased, and when.

import { address } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { table } from "../parts/controls.js";
import { personLink } from "../parts/person-card.js";
import { empty, heading } from "../parts/states.js";

const PAGE = 100;
const VIA = {
  api: "API or console",
  command: "Command",
  python: "Python",
  fleet: "Another device",
};
const WORDS = {
  search: (person) => (person ? ["Searched, and found ", person] : "Searched, and found nobody"),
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

export async function auditView({ query: { before, person } }) {
  const entries = await get("audit", { limit: PAGE + 1, before, person });
  const link = (text, query) => h("a.button", { href: address("audit", "", query) }, text);
  const top = heading("Audit log", {
    note: person
      ? `Of person ${person}.`
      : "Searches, corrections and erasures. It holds no names.",
    actions: person && link("Show everyone's", {}),
  });
  if (!entries.length)
    return [top, empty("Nothing yet", "Nobody has searched, corrected or erased.")];
  const columns = {
    When: (entry) => moment(entry.time),
    What: wordsOf,
    Through: (entry) => VIA[entry.via] ?? entry.via,
    By: (entry) => entry.by,
  };
  const older =
    entries.length > PAGE && link("Older", { person, before: entries[PAGE - 1].number });
  return [
    top,
    h("section.card.audit", table(columns, entries.slice(0, PAGE))),
    h("div.pager", before && link("Newest", { person }), older),
  ];
}

function wordsOf({ action, person, other }) {
  const links = [person, other].map((number) => (number === null ? null : personLink({ number })));
  return WORDS[action]?.(...links) ?? [action, " ", links[0]];
}
