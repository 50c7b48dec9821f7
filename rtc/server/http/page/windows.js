// Draws over a sensor's image which pixels it uses: a Shack-Hartmann's windows, or the outline of the valid pixels.

import { drawCrosses, prepare, theme } from "./canvas.js";

/** A Shack-Hartmann that waits for its geometry has one window of one pixel. */
export const lacksGeometry = ({ type, window, sites }) =>
  type === "shack-hartmann" && window === 1 && sites.length === 1;

/** The sides of valid pixels that have no valid neighbour, each as x, y, width and height. */
function outline({ type, sites, pupils }) {
  const valid = new Set(sites.map(String));
  const sides = sites.flatMap(([x, y]) => [
    !valid.has(`${x - 1},${y}`) && [x, y, 0, 1],
    !valid.has(`${x + 1},${y}`) && [x + 1, y, 0, 1],
    !valid.has(`${x},${y - 1}`) && [x, y, 1, 0],
    !valid.has(`${x},${y + 1}`) && [x, y + 1, 1, 0],
  ].filter(Boolean));
  const origins = type === "pyramid" ? pupils : [[0, 0]];
  return origins.flatMap(([left, top]) => sides.map(([x, y, ...size]) => [left + x, top + y, ...size]));
}

/** `place` is the image's on the canvas, and `dark` has the numbers of the dark windows. */
export function drawWindows(canvas, sensor, { zoom, left, top }, dark) {
  const context = prepare(canvas);
  const onCanvas = ([x, y, width, height]) => {
    const [column, row] = [Math.round(left + zoom * x), Math.round(top + zoom * y)];
    return [column, row, Math.round(left + zoom * (x + width)) - column, Math.round(top + zoom * (y + height)) - row];
  };
  const hasWindows = sensor.type === "shack-hartmann";
  const boxes = (hasWindows ? sensor.sites.map((site) => [...site, sensor.window, sensor.window]) : outline(sensor))
    .map(onCanvas);
  const frame = (colour, some) => {
    context.fillStyle = colour;
    for (const [x, y, width, height] of some) {
      for (const column of [x, x + width]) context.fillRect(column, y, 1, height + 1);
      for (const row of [y, y + height]) context.fillRect(x, row, width + 1, 1);
    }
  };
  frame(theme("window"), boxes);
  const darkBoxes = dark.map((index) => boxes[index]);
  frame(theme("mark"), darkBoxes);
  drawCrosses(context, theme("mark"), darkBoxes);
  // The lines of small windows would hide the spots.
  canvas.style.opacity = hasWindows ? Math.min(0.9, 0.25 + zoom * sensor.window / devicePixelRatio / 40) : 0.9;
}
