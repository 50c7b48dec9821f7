// Where the values of a map go. A layout has `x` and `y`, the corner of each value's square cell; the cells' `size`;
// and the `width` and `height` that hold them all.

function layoutOf(points, size) {
  let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const [x, y] of points) {
    [left, top] = [Math.min(left, x), Math.min(top, y)];
    [right, bottom] = [Math.max(right, x + size), Math.max(bottom, y + size)];
  }
  const x = Int32Array.from(points, (point) => point[0] - left);
  const y = Int32Array.from(points, (point) => point[1] - top);
  return { x, y, size, width: right - left, height: bottom - top };
}

const inRows = (indices, side) => layoutOf(indices.map((index) => [index % side, Math.floor(index / side)]), 1);

export const squareSide = (count) => Math.ceil(Math.sqrt(count));

/** A `slopes` sensor has no geometry, so its values go row by row. */
export function sensorLayout(sensor) {
  if (sensor.type !== "slopes") return layoutOf(sensor.sites, sensor.window);
  return inRows([...Array(sensor.slopes).keys()], squareSide(sensor.slopes));
}

/** The `count` cells of a square grid that are nearest to its centre. The sort is stable, as the presets' is. */
function disc(count, side) {
  const centre = (side - 1) / 2;
  const squared = (index) => (index % side - centre) ** 2 + (Math.floor(index / side) - centre) ** 2;
  const cells = [...Array(side * side).keys()].sort((a, b) => squared(a) - squared(b));
  const edge = squared(cells[count - 1]);
  return {
    isRound: Math.sqrt(edge) <= side / 2 + 1,
    isSymmetric: count === cells.length || squared(cells[count]) > edge,
    layout: inRows(cells.slice(0, count).sort((a, b) => a - b), side),
  };
}

/**
 * A guess from the count alone: a square, with or without its corners, if that fits exactly. Else a disc on the
 * smallest grid that it overhangs by at most a pitch, or on the next if only that makes it symmetric.
 */
export function assumedLayout(count) {
  let side = squareSide(count);
  let smallest = disc(count, side);
  if ([0, 4].includes(side * side - count)) return smallest.layout;
  while (!smallest.isRound) smallest = disc(count, ++side);
  const next = disc(count, side + 1);
  return (next.isSymmetric && !smallest.isSymmetric ? next : smallest).layout;
}

export const mirrorLayout = ({ sites, actuators }) => (sites ? layoutOf(sites, 1) : assumedLayout(actuators));
