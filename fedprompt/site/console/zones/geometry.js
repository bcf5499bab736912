// Which shape a pointer means, and how far one can move. A point is [x, y].

/** The shape with the nearest edge within reach, or else the smallest that holds the point. */
export function shapeAt(shapes, point, [width, height], reachPx) {
  const inPixels = ([x, y]) => [x * width, y * height];
  const distanceTo = ({ points }) =>
    Math.min(...edgesOf(points.map(inPixels)).map((edge) => distance(edge, inPixels(point))));
  const near = shapes.filter((shape) => distanceTo(shape) <= reachPx);
  if (near.length) return least(near, distanceTo);
  const around = shapes.filter(({ points }) => contains(points, point));
  return around.length ? least(around, ({ points }) => areaOf(points)) : null;
}

export function contains(polygon, [x, y]) {
  const isToTheRight = ([[x1, y1], [x2, y2]]) =>
    y1 > y !== y2 > y && x < x1 + ((y - y1) * (x2 - x1)) / (y2 - y1);
  return polygon.length > 2 && edgesOf(polygon).filter(isToTheRight).length % 2 === 1;
}

/** Moves points together, as far as keeps them all within the picture. */
export function shifted(points, by) {
  const [across, down] = by.map((step, axis) => {
    const values = points.map((point) => point[axis]);
    return Math.min(Math.max(step, -Math.min(...values)), 1 - Math.max(...values));
  });
  return points.map(([x, y]) => tidyPoint([x + across, y + down]));
}

/** Within the picture, and no finer than a pixel. */
export function tidyPoint(point) {
  return point.map((value) => Math.round(1e4 * Math.min(Math.max(value, 0), 1)) / 1e4);
}

const edgesOf = (points) => points.map((point, n) => [point, points[(n + 1) % points.length]]);
const least = (items, valueOf) => items.reduce((a, b) => (valueOf(b) < valueOf(a) ? b : a));

function areaOf(polygon) {
  const twice = edgesOf(polygon).reduce((sum, [[x1, y1], [x2, y2]]) => sum + x1 * y2 - x2 * y1, 0);
  return Math.abs(twice) / 2;
}

function distance([[x1, y1], [x2, y2]], [x, y]) {
  const [across, down] = [x2 - x1, y2 - y1];
  const along = ((x - x1) * across + (y - y1) * down) / (across ** 2 + down ** 2 || 1);
  const share = Math.min(Math.max(along, 0), 1);
  return Math.hypot(x1 + share * across - x, y1 + share * down - y);
}
