// The device's health, above every page.

import { call, dropToken, hasToken } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { poll } from "../lib/polling.js";

const PAUSE_MS = 3000;

const banner = document.getElementById("problems");
const light = h("span");
const signOutButton = h("button.plain", { onclick: signOut, hidden: true }, "Sign out");

export function watchHealth() {
  fill(document.getElementById("session"), light, signOutButton);
  poll(() => document.body.classList.contains("locked") || checkHealth(), PAUSE_MS);
}

export async function checkHealth() {
  try {
    const health = await (await call("GET", "health", { accept: 503 })).json();
    const notes = [...health.problems, ...health.warnings];
    show(notes, notes.length ? "Needs attention" : "Healthy");
  } catch (error) {
    show([error.status ? error.message : "The device does not answer."], "No answer");
  }
}

function show(problems, word) {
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
