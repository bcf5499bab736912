// Calls the device. The token lasts as long as the tab, and is never a cookie.

const TOKEN = "fedprompt token";
const PATIENCE_MS = 30_000;
const TRIES_WHEN_BUSY = 3;

let askForToken;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => TOKEN in sessionStorage;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);
export const dropToken = () => sessionStorage.removeItem(TOKEN);

export function onTokenNeeded(listener) {
  askForToken = listener;
}

/** Without the values that are empty. */
export function queryOf(values) {
  const given = Object.entries(values).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function get(path, query) {
  return (await call("GET", path, { query })).json();
}

export async function getFile(path, query) {
  return (await call("GET", path, { query })).blob();
}

/** The body is a file, or anything else as JSON. */
export async function send(method, path, body) {
  const response = await call(method, path, { body });
  return response.status === 204 ? null : response.json();
}

/** `accept` is a status that is no failure here. */
export async function call(method, path, { query = {}, body, accept } = {}) {
  for (let tries = 1; ; tries++) {
    const response = await request(method, `v1/${path}${queryOf(query)}`, body);
    if (response.ok || response.status === accept) return response;
    if (response.status === 401) askForToken();
    const wait = response.headers.get("Retry-After"); // such a request was not run
    if (!wait || tries === TRIES_WHEN_BUSY) {
      throw new ApiError(await reasonOf(response), response.status);
    }
    await new Promise((resolve) => setTimeout(resolve, 1000 * wait));
  }
}

async function request(method, url, body) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  if (body !== undefined && !(body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  try {
    return await fetch(url, { method, headers, body, signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch {
    throw new ApiError("The device does not answer. Check that it runs, and the network.", 0);
  }
}

async function reasonOf(response) {
  const { detail } = await response.json().catch(() => ({})); // a proxy's answer is not JSON
  if (Array.isArray(detail)) return detail.map((problem) => problem.msg).join(" ");
  return detail ?? `The device answered with status ${response.status}.`;
}

/** Repeats work, which handles its own errors, while the tab is in view. Rounds never pile up. */
export async function poll(work, pauseMs, signal) {
  while (!signal?.aborted) {
    if (!document.hidden) await work();
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}
