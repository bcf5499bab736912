// Calls the server. The token lasts as long as the tab, and is never a cookie.

import { sleep } from "./poll.js";

const TOKEN = "fedprompt token";
const TIMEOUT_MS = 60_000;
const TRIES_WHEN_BUSY = 3;
const NO_ANSWER = "The server does not answer.";
// The API's own words for these are meant for programmers.
const OWN_WORDS = {
  413: "That file is too large. Choose a smaller one.",
  422: "This address holds something that cannot be used. Choose a page from the menu.",
};

/** For what is asked again and again, so that lost requests do not use up the connections. */
export const POLLED = { timeoutMs: 5000 };

let askToSignIn;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 without an answer
  }
}

/** Whether the same request may well succeed in a moment. */
export const isPassing = ({ status }) => status === 0 || (status >= 502 && status <= 504);

export const hasToken = () => TOKEN in sessionStorage;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const dropToken = () => sessionStorage.removeItem(TOKEN);

/** The listener is given the ways in which the server lets users in. */
export function onSignInNeeded(listener) {
  askToSignIn = listener;
}

/** Without the values that are empty. */
export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export function get(path, query, options) {
  return call("GET", path, { query, ...options });
}

export function getFile(path, query) {
  return call("GET", path, { query, isFile: true });
}

/** The body is a file, or anything else as JSON. */
export function send(method, path, body, query) {
  return call(method, path, { body, query });
}

/** `accept` is a status that is no failure here. `keepalive` lets it outlive the page. */
export async function call(method, path, { query = {}, accept, ...options } = {}) {
  for (let tries = 1; ; tries++) {
    const { response, content } = await request(method, `v1/${path}${queryOf(query)}`, options);
    if (response.ok || (response.status === accept && content)) return content;
    if (response.status === 401) askToSignIn(content?.sign_in ?? ["token"]);
    const waitS = Number(response.headers.get("Retry-After")); // such a request was not run
    if (waitS !== 1 || tries === TRIES_WHEN_BUSY) {
      throw new ApiError(reasonOf(response.status, content), response.status);
    }
    await sleep(1000 * waitS);
  }
}

async function request(method, url, { body, isFile, keepalive, timeoutMs = TIMEOUT_MS }) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  if (body !== undefined && !(body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  try {
    const signal = AbortSignal.timeout(timeoutMs);
    const response = await fetch(url, { method, headers, body, keepalive, signal });
    if (response.ok && isFile) return { response, content: await fileOf(response) };
    const isJson = response.headers.get("Content-Type")?.includes("json"); // a proxy's is not
    const hasContent = isJson && response.status !== 204;
    return { response, content: hasContent ? await response.json() : null };
  } catch {
    const advice = method === "GET" ? "Check that it runs." : "It may have done this all the same.";
    throw new ApiError(`${NO_ANSWER} ${advice}`, 0);
  }
}

async function fileOf(response) {
  const blob = await response.blob();
  const name = response.headers.get("Content-Disposition")?.match(/filename="(.*)"/)?.[1];
  return new File([blob], name ?? "file", { type: blob.type });
}

function reasonOf(status, content) {
  const detail = content?.detail?.replace?.("The request's body", "This file");
  return OWN_WORDS[status] ?? detail ?? (isPassing({ status }) ? NO_ANSWER : `Error ${status}.`);
}
