// The console's own addresses, after the #.

import { queryOf } from "./api.js";

let showAgain;

export function address(page, argument = "", query = {}) {
  return `#/${page}${argument === "" ? "" : `/${encodeURIComponent(argument)}`}${queryOf(query)}`;
}

export function parseAddress() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, argument = ""] = path.split("/");
  return {
    page,
    argument: new URLSearchParams(`a=${argument}`).get("a"), // this decoder never throws
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

/** Keeps a view's filters in the address, for a reload and for the way back. */
export function remember(query) {
  const { page, argument } = parseAddress();
  history.replaceState(null, "", address(page, argument, query));
}

export function onReload(listener) {
  showAgain = listener;
}

export function reload() {
  return showAgain();
}

export function go(to) {
  if (location.hash === to) reload();
  else location.hash = to;
}
