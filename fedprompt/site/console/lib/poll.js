// Keeps a page up to date.

const OVERDUE_MS = 1500;
const COSTLY_PAUSE_MS = 3000;
const COSTLY_SHARE = 1 / 30; // of the server's time, at most

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A pause for work that may be heavy, as a large site's report is. */
export const sparingly = (tookMs) => Math.max(COSTLY_PAUSE_MS, tookMs / COSTLY_SHARE);

/**
 * Repeats work while the tab is in view, until the signal is aborted. Rounds never pile up.
 *
 * `pause` is in milliseconds, or a function of how long the round took. A server that hangs gives
 * no error for a long time, so `onOverdue` is called as soon as a round is slow.
 */
export async function poll(work, { pause, signal, onError, onOverdue }) {
  while (!signal?.aborted) {
    const began = performance.now();
    if (!document.hidden) {
      const overdue = setTimeout(() => onOverdue?.(), OVERDUE_MS);
      try {
        await work();
      } catch (error) {
        if (error.status === undefined) reportError(error); // a fault of the page's own
        onError?.(error);
      }
      clearTimeout(overdue);
    }
    await sleep(typeof pause === "function" ? pause(performance.now() - began) : pause);
  }
}

/** Wraps a function so that it is called only with values that differ from the last. */
export function whenChanged(show) {
  let shown;
  return (...values) => {
    if (JSON.stringify(values) === shown) return;
    shown = JSON.stringify(values);
    show(...values);
  };
}
