// The problems above a page.

import { moment } from "../lib/format.js";

export function showProblems(problems) {
  const banner = document.getElementById("problems");
  const text = problems.join("\n");
  if (banner.textContent !== text) banner.textContent = text; // a change is read aloud
  banner.hidden = !text;
}

export function unanswered(who, answeredAt) {
  const since = answeredAt ? ` What you see is from ${moment(answeredAt)} or earlier.` : "";
  return `The ${who} does not answer.${since} This page goes on trying.`;
}
