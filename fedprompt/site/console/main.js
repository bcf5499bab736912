// Shows the view that the address names, as #/PAGE/ARGUMENT?QUERY.
//
// A view is an async function of { argument, query, signal } that gives its elements.
// The signal is aborted when the user leaves it.

import { onReload, parseAddress } from "./lib/address.js";
import { onSignInNeeded } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { isLocked, markPage, showFrame } from "./parts/frame.js";
import { empty, failure, loading } from "./parts/states.js";
import { auditView } from "./views/audit.js";
import { cameraView, zonesView } from "./views/camera.js";
import { healthView } from "./views/health.js";
import { peopleView } from "./views/people.js";
import { personView } from "./views/person.js";
import { reportsView } from "./views/reports.js";
import { reviewView } from "./views/review.js";
import { searchView } from "./views/search.js";
import { signInView } from "./views/sign-in.js";
import { wallView } from "./views/wall.js";

const VIEWS = new Map([
  ["cameras", (place) => (place.argument ? cameraView(place) : wallView(place))],
  ["zones", zonesView],
  ["review", reviewView],
  ["people", (place) => (place.argument ? personView(place) : peopleView(place))],
  ["search", searchView],
  ["reports", reportsView],
  ["audit", auditView],
  ["health", healthView],
]);

const main = document.querySelector("main");
let leaving = new AbortController();

async function show(view, place = {}) {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const focused = document.activeElement.id;
  document.querySelector("dialog:not([aria-busy=true], .told)")?.close();
  main.ariaBusy = "true";
  const elements = await Promise.resolve(view({ ...place, signal })).catch(failure);
  if (signal.aborted) return;
  fill(main, elements);
  main.ariaBusy = "false";
  const heading = main.querySelector("h1");
  document.title = `${heading?.dataset.title ?? "Console"} · fedprompt`;
  const first = main.querySelector("[autofocus]") ?? heading;
  (document.getElementById(focused) ?? first)?.focus({ preventScroll: true });
}

function showAddress() {
  const place = parseAddress();
  const page = place.page || "cameras";
  document.body.classList.remove("locked");
  markPage(page === "zones" ? "cameras" : page);
  return show(VIEWS.get(page) ?? (() => empty("There is no such page")), place);
}

onReload(showAddress);
onSignInNeeded((ways) => {
  if (isLocked()) return;
  document.body.classList.add("locked");
  show(signInView, { ways });
});
addEventListener("hashchange", () => {
  fill(main, loading());
  showAddress();
});
showFrame();
showAddress();
