// Where people stood, as colours over a camera's picture.

import { h } from "../lib/dom.js";

// From little time to much. It grows brighter all the way, so it reads without colour vision too.
const RAMP = [
  [70, 20, 160],
  [190, 40, 130],
  [250, 110, 40],
  [255, 245, 130],
];
const SMOOTHING = 8; // pixels to a cell

/** `seconds` has a row of cells for each band of the picture. */
export function heatLayer(seconds) {
  const [rows, columns] = [seconds.length, seconds[0].length];
  const field = enlarged(seconds);
  const most = field.reduce((a, b) => Math.max(a, b));
  const image = new ImageData(columns * SMOOTHING, rows * SMOOTHING);
  // By the square root, or one queue would leave all the ways to it dark.
  field.forEach((value, n) => image.data.set(colourOf(Math.sqrt(value / (most || 1))), 4 * n));
  const canvas = h("canvas.heat", { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export function heatScale(least, most) {
  const stops = RAMP.map((colour) => `rgb(${colour})`);
  const ramp = h("span.ramp", { style: { background: `linear-gradient(to right, ${stops})` } });
  return h("p.scale.quiet", least, ramp, most);
}

/** Spreads each cell's value as a soft spot. */
function enlarged(seconds) {
  const [width, height] = [seconds[0].length * SMOOTHING, seconds.length * SMOOTHING];
  const field = new Float32Array(width * height);
  const reach = 2 * SMOOTHING;
  const weightOf = (squared) => Math.exp(-squared / SMOOTHING ** 2);
  for (const [row, cells] of seconds.entries()) {
    for (const [column, value] of cells.entries()) {
      if (!value) continue;
      const [x, y] = [(column + 0.5) * SMOOTHING, (row + 0.5) * SMOOTHING];
      for (let v = Math.max(y - reach, 0); v < Math.min(y + reach, height); v++) {
        for (let u = Math.max(x - reach, 0); u < Math.min(x + reach, width); u++) {
          field[v * width + u] += value * weightOf((u - x) ** 2 + (v - y) ** 2);
        }
      }
    }
  }
  return field;
}

function colourOf(share) {
  const along = share * (RAMP.length - 1);
  const from = Math.min(Math.floor(along), RAMP.length - 2);
  const mixed = RAMP[from].map((low, n) => low + (along - from) * (RAMP[from + 1][n] - low));
  return [...mixed, Math.min(900 * share, 215)];
}
