// What is around every page: the links to the pages, the server's health, and who is signed in.

import { address } from "../lib/address.js";
import { dropToken, get, hasToken, isPassing, POLLED, send } from "../lib/api.js";
import { fill, h, svg } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { sendVerdictsLeftBy } from "../lib/verdicts.js";
import { showProblems, unanswered } from "./banner.js";

const MOST_COUNTED = 9;
const PAGES = [
  ["cameras", "Cameras", "M3 7h12v10H3zM15 11l6-3v8l-6-3"],
  ["review", "Review", "M12 3a9 9 0 1 0 .01 0M8 12l3 3 5-6"],
  ["people", "People", "M12 4a4 4 0 1 0 .01 0M4 21a8 6 0 0 1 16 0"],
  ["search", "Search", "M10 4a6 6 0 1 0 .01 0M15 15l6 6"],
  ["reports", "Reports", "M5 20v-8M12 20V4M19 20V9"],
  ["audit", "Audit log", "M5 3h14v18H5zM9 8h6M9 12h6M9 16h3"],
];
const HEALTH_PAUSE_MS = 1000;
const DOUBTS_PAUSE_MS = 30_000;

const nav = document.querySelector("nav");
const badge = h("span.badge", { hidden: true });
const light = h("a.light", { href: address("health") }, "Connecting");
const user = h("bdi.quiet.clipped");
const signOutButton = h("button.plain", { onclick: signOut, hidden: true }, "Sign out");
let answeredAt = null; // in seconds since 1970
let knowsUser = false;
let finishWork = null;

export const isLocked = () => document.body.classList.contains("locked");
export const mayChange = () => !document.body.classList.contains("viewer");

export function showFrame() {
  const links = PAGES.map(([page, title, outline]) => {
    const icon = svg("svg", { viewBox: "0 0 24 24" }, svg("path", { d: outline }));
    return h("a", { href: address(page) }, icon, title, page === "review" && badge);
  });
  fill(nav, links);
  fill(document.getElementById("session"), light, user, signOutButton);
  poll(() => isLocked() || checkHealth(), {
    pause: HEALTH_PAUSE_MS,
    onOverdue: showNoAnswer,
    onError: (error) =>
      isPassing(error) ? showNoAnswer() : showHealth([error.message], "Needs attention"),
  });
  poll(() => isLocked() || countDoubts(), { pause: DOUBTS_PAUSE_MS });
}

export function markPage(page) {
  for (const link of nav.children) link.ariaCurrent = link.hash === address(page) ? "page" : null;
}

export function showDoubts(number) {
  badge.textContent = number > MOST_COUNTED ? `${MOST_COUNTED}+` : number;
  badge.hidden = !number;
}

/** Shows who is signed in, and hides from a viewer what only an admin may do. */
export async function checkUser() {
  const { name, role } = await get("session", {}, POLLED);
  user.textContent = name ?? "";
  document.body.classList.toggle("viewer", role === "viewer");
  signOutButton.hidden = !hasToken();
  knowsUser = true;
  sendVerdictsLeftBy(name);
}

/** The listener is awaited while the user is still signed in. */
export function beforeSignOut(listener) {
  finishWork = listener;
}

async function countDoubts() {
  showDoubts((await get("doubts", { limit: MOST_COUNTED + 1 })).length);
}

async function checkHealth() {
  const health = await get("health", {}, { ...POLLED, accept: 503 });
  answeredAt = Date.now() / 1000;
  const notes = [...(health.problems ?? [health.detail]), ...(health.warnings ?? [])];
  showHealth(notes, notes.length ? "Needs attention" : "Healthy");
  if (!knowsUser) await checkUser();
}

function showNoAnswer() {
  showHealth([unanswered("server", answeredAt)], "No answer");
}

function showHealth(problems, word) {
  showProblems(problems);
  light.textContent = word;
  light.className = `light ${problems.length ? "bad" : "good"}`;
}

async function signOut() {
  await finishWork?.();
  await send("DELETE", "session").catch(() => {}); // the token goes from here in any case
  dropToken();
  location.reload();
}
