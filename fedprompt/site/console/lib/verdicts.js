// Sends the answers to doubts, and loses none with the page.
//
// Firefox may stop a closing page's script halfway. So from the moment an answer is given until
// the server has replied, the browser keeps it, for the same operator's next visit. It holds only
// the verdict and the keys of sightings.

import { call, isPassing } from "./api.js";
import { sleep } from "./poll.js";

export const HELD_MS = 10_000; // in which an answer can be undone
const KEPT = "fedprompt verdict "; // and its doubt and operator, in the browser's storage

let operator = null;

export function keepVerdict({ number, first, second }, verdict) {
  const sightings = [...first.sightings, ...second.sightings].map(({ key }) => key);
  const key = `${KEPT}${number} of ${operator}`;
  // The time tells this answer from a like one that an earlier page left.
  const kept = { key, operator, number, body: { verdict, sightings }, at: Date.now() };
  localStorage.setItem(key, JSON.stringify(kept));
  return kept;
}

export function dropVerdict({ key }) {
  localStorage.removeItem(key);
}

export async function sendVerdict(kept) {
  const { number, body } = kept;
  try {
    const settled = await call("POST", `doubts/${number}`, { body, keepalive: true });
    dropVerdict(kept);
    return settled;
  } catch (error) {
    if (!isPassing(error) && error.status !== 401) dropVerdict(kept);
    throw error;
  }
}

/** The server refuses one that did arrive, or whose people have changed since. */
export async function sendVerdictsLeftBy(name) {
  operator = name;
  const left = Object.entries(localStorage).filter(([key]) => key.startsWith(KEPT));
  await sleep(HELD_MS); // another tab may still offer to undo one
  for (const [key, text] of left) {
    const kept = JSON.parse(text);
    const isDue = kept.operator === operator && localStorage.getItem(key) === text;
    if (isDue) await sendVerdict(kept).catch(() => {});
  }
}
