// Pictures from the device. They are fetched by script, as an <img> cannot send the token.

import { getFile, isPassing } from "../lib/api.js";
import { h, within } from "../lib/dom.js";

const LABEL_HEIGHT = 0.1; // of a small picture
const RETRY_MS = 3000;

/** Resolves once the file is decoded, so that showing it does not flicker. */
export async function imageOf(file, alt) {
  const image = h("img", { alt, draggable: "false", src: URL.createObjectURL(file) });
  try {
    await image.decode();
  } finally {
    URL.revokeObjectURL(image.src);
  }
  return image;
}

/** Its label goes above it, clear of the face, unless the picture ends there. */
export function placeBox(box, corners) {
  Object.assign(box.style, within(corners));
  box.classList.toggle("high", corners[1] < LABEL_HEIGHT);
  return box;
}

/** One of a sighting's crops. Without a key, or once it has expired, a silhouette stands in. */
export function crop(key, position = 0) {
  const frame = h("span.crop");
  if (key === null) return frame;
  const nearby = new IntersectionObserver(load, { rootMargin: "300px" });
  async function load(changes) {
    if (!changes.some((change) => change.isIntersecting)) return;
    nearby.disconnect();
    try {
      frame.append(await imageOf(await getFile(`sightings/${key}/crops/${position}`), ""));
    } catch (error) {
      if (isPassing(error)) setTimeout(() => nearby.observe(frame), RETRY_MS);
    }
  }
  nearby.observe(frame);
  return frame;
}
