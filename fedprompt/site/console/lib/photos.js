// Work on a user's photo that is done in the browser.

import { h } from "./dom.js";

const LONGEST_SIDE = 2000; // the device would reduce it anyway
const CUT_HEIGHT = 256;

/** Made small enough for the device's limits, which a phone's photo may exceed. */
export async function fitted(file) {
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return file; // the device reads it, or says why not
  const scale = LONGEST_SIDE / Math.max(bitmap.width, bitmap.height);
  if (scale >= 1) return file;
  const canvas = scaled(bitmap, [0, 0, bitmap.width, bitmap.height], scale);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
}

/** The box is in shares of the image. */
export function cutOut(image, [left, top, right, bottom]) {
  const { naturalWidth: width, naturalHeight: height } = image;
  const part = [left * width, top * height, (right - left) * width, (bottom - top) * height];
  return scaled(image, part, CUT_HEIGHT / Math.max(part[2], part[3]));
}

function scaled(source, [x, y, width, height], scale) {
  const size = { width: Math.ceil(scale * width), height: Math.ceil(scale * height) };
  const canvas = h("canvas", size);
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(source, x, y, width, height, 0, 0, size.width, size.height);
  return canvas;
}
