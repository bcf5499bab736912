// Repeats work while the tab is in view. The next round waits for the last, so none pile up.

/** `work` handles its own errors. */
export async function poll(work, pauseMs, signal) {
  while (!signal?.aborted) {
    if (!document.hidden) await work();
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
}
