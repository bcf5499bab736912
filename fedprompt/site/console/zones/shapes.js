// A camera's shapes as one list of { kind, name, points }, to and from the API's layout.

export const KINDS = {
  zones: { word: "zone", least: 3, most: 64 },
  lines: { word: "line", least: 2, most: 2 },
  ignore: { word: "ignored region", least: 3, most: 64 },
};

export function shapesOf(layout) {
  return Object.keys(KINDS).flatMap((kind) =>
    Object.entries(layout[kind]).map(([name, points]) => ({ kind, name, points })),
  );
}

export function layoutOf(shapes) {
  const tables = Object.entries(KINDS).map(([kind, { word }]) => {
    const table = new Map();
    for (const { name, points } of shapes.filter((shape) => shape.kind === kind)) {
      if (table.has(name)) throw new Error(`Two ${word}s are named “${name}”. Rename one.`);
      table.set(name, points);
    }
    return [kind, Object.fromEntries(table)];
  });
  return Object.fromEntries(tables);
}

export function freeName(shapes, kind) {
  for (let number = 1; ; number++) {
    const name = `${KINDS[kind].word} ${number}`;
    if (!shapes.some((shape) => shape.name === name)) return name;
  }
}

/** Within the picture, and no finer than a pixel. */
export function tidyPoint(point) {
  return point.map((value) => Math.round(1e4 * Math.min(Math.max(value, 0), 1)) / 1e4);
}
