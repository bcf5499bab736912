// What is above every page: the links to the pages, and the device's health.

import { address } from "../lib/address.js";
import { call, dropToken, get, hasToken, poll } from "../lib/api.js";
import { fill, h, svg } from "../lib/dom.js";

const MOST_COUNTED = 9;
const PAGES = [
  ["cameras", "Cameras", "M3 7h12v10H3zM15 11l6-3v8l-6-3"],
  ["review", "Review", "M12 3a9 9 0 1 0 .01 0M8 12l3 3 5-6"],
  ["people", "People", "M12 4a4 4 0 1 0 .01 0M4 21a8 6 0 0 1 16 0"],
  ["search", "Search", "M10 4a6 6 0 1 0 .01 0M15 15l6 6"],
  ["reports", "Reports", "M5 20v-8M12 20V4M19 20V9"],
  ["audit", "Audit log", "M5 3h14v18H5zM9 8h6M9 12h6M9 16h3"],
];
const HEALTH_PAUSE_MS = 3000;

const nav = document.querySelector("nav");
const badge = h("span.badge", { hidden: true });

export function showNavigation() {
  const links = PAGES.map(([page, title, outline]) => {
    const icon = svg("svg", { viewBox: "0 0 24 24" }, svg("path", { d: outline }));
    return h("a", { href: address(page) }, icon, title, page === "review" && badge);
  });
  fill(nav, links);
}

export function markPage(page) {
  for (const link of nav.children) link.ariaCurrent = link.hash === address(page) ? "page" : null;
  countDoubts();
}

export async function countDoubts() {
  const { length } = await get("doubts", { limit: MOST_COUNTED + 1 }).catch(() => []);
  badge.textContent = length > MOST_COUNTED ? `${MOST_COUNTED}+` : length;
  badge.hidden = !length;
}

const banner = document.getElementById("problems");
const light = h("span");
const signOutButton = h("button.plain", { onclick: signOut, hidden: true }, "Sign out");

export function watchHealth() {
  fill(document.getElementById("session"), light, signOutButton);
  poll(() => document.body.classList.contains("locked") || checkHealth(), HEALTH_PAUSE_MS);
}

export async function checkHealth() {
  try {
    const health = await (await call("GET", "health", { accept: 503 })).json();
    const notes = [...health.problems, ...health.warnings];
    showHealth(notes, notes.length ? "Needs attention" : "Healthy");
  } catch (error) {
    showHealth([error.status ? error.message : "The device does not answer."], "No answer");
  }
}

function showHealth(problems, word) {
  const text = problems.join("\n");
  if (banner.textContent !== text) banner.textContent = text; // a change is read aloud
  banner.hidden = !text;
  fill(light, h("span.light", { class: text ? "bad" : "good" }, word));
  signOutButton.hidden = !hasToken();
}

function signOut() {
  dropToken();
  location.reload();
}
