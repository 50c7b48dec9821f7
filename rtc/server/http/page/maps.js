// The three maps: a sensor's image, its slopes, and a mirror's shape.

import { AutoScale, colouring, markColour, palettes } from "./canvas.js";
import { mirrorLayout, sensorLayout, squareSide } from "./layout.js";
import { MapPanel } from "./panel.js";
import { brief, byId, figure, slopeUnit, whole } from "./text.js";

const leastArrowPitchPx = 13;

const hasTwoAxes = (sensor) => ["shack-hartmann", "pyramid"].includes(sensor.type);
const peakOf = (values) => values.reduce((peak, value) => Math.max(peak, Math.abs(value)), 0);
const rmsOf = (values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0) / values.length);
const signedScale = (top, middle = 0) => ({ colours: palettes.signed, low: middle - top, high: middle + top });
const isMarkedDark = (slope) => Object.is(slope, -0);

/** Keeps the brightest pixel of each block, or a bad one, so that neither vanishes from a small map. */
function shrink(pixels, fullWidth, block) {
  const width = Math.ceil(fullWidth / block);
  const height = Math.ceil(pixels.length / fullWidth / block);
  const values = new Float32Array(width * height).fill(-Infinity);
  let [low, high, bad] = [Infinity, -Infinity, 0];
  for (let first = 0; first < pixels.length; first += fullWidth) {
    const row = Math.floor(first / fullWidth / block) * width;
    for (let x = 0; x < fullWidth && first + x < pixels.length; ++x) {
      const value = pixels[first + x];
      const at = row + Math.floor(x / block);
      if (Number.isFinite(value)) {
        if (value < low) low = value;
        if (value > high) high = value;
        if (value > values[at]) values[at] = value;
      } else {
        values[at] = NaN;
        ++bad;
      }
    }
  }
  return { values, width, height, low, high, bad };
}

function drawImage(panel, sensor, pixels, frame) {
  const isList = sensor.type === "slopes";
  const fullWidth = isList ? squareSide(pixels.length) : sensor.width;
  const [across, down] = [panel.canvas.clientWidth, panel.canvas.clientHeight].map((px) => px * devicePixelRatio || 1);
  const block = Math.max(1, Math.floor(Math.max(fullWidth / across, pixels.length / fullWidth / down)));
  const { values, width, height, low, high, bad } = shrink(pixels, fullWidth, block);
  const scale = { colours: palettes.light, low, high };
  const colourOf = colouring(scale);
  const colours = new Uint32Array(values.length);
  for (let at = 0; at < values.length; ++at) colours[at] = values[at] === -Infinity ? 0 : colourOf(values[at]);
  panel.paintImage(colours, width, height);
  const size = isList ? whole(pixels.length) : `${sensor.width} × ${sensor.height}`;
  const facts = [sensor.type, `${size} ${sensor.pixel_type}`, `frame ${frame}`];
  panel.describe(scale, isList ? slopeUnit(sensor) : "ADU", facts, bad > 0 && `${whole(bad)} not finite`);
}

/** Where subapertures are too close for an arrow each, an arrow is the mean of a block of them. */
function drawArrows({ context, zoom, left, top }, layout, slopes, longest, isDark) {
  const count = layout.x.length;
  const pitch = layout.size * Math.ceil(leastArrowPitchPx * devicePixelRatio / (zoom * layout.size));
  const blocks = new Map();
  for (let index = 0; index < count; ++index) {
    if (isDark(index)) continue;
    const key = Math.floor(layout.y[index] / pitch) * layout.width + Math.floor(layout.x[index] / pitch);
    if (!blocks.has(key)) blocks.set(key, { x: 0, y: 0, dx: 0, dy: 0, count: 0 });
    const block = blocks.get(key);
    block.x += layout.x[index] + layout.size / 2;
    block.y += layout.y[index] + layout.size / 2;
    block.dx += slopes[index];
    block.dy += slopes[count + index];
    block.count += 1;
  }
  context.beginPath();
  for (const block of blocks.values()) {
    const reach = 0.75 * zoom * pitch / longest / block.count;
    const [dx, dy] = [block.dx * reach, block.dy * reach];
    const [x, y] = [left + zoom * block.x / block.count + dx, top + zoom * block.y / block.count + dy];
    context.moveTo(x - 2 * dx, y - 2 * dy);
    context.lineTo(x, y);
    context.moveTo(x - 0.6 * dx - 0.35 * dy, y - 0.6 * dy + 0.35 * dx);
    context.lineTo(x, y);
    context.lineTo(x - 0.6 * dx + 0.35 * dy, y - 0.6 * dy - 0.35 * dx);
  }
  Object.assign(context, { strokeStyle: "#e4ebf2c0", lineWidth: devicePixelRatio });
  context.stroke();
}

function drawSlopes(panel, { sensor, layout, autoScale }, entry, component) {
  const slopes = entry.slopes.subarray(sensor.first_slope, sensor.first_slope + sensor.slopes);
  const count = layout.x.length;
  const hasArrows = hasTwoAxes(sensor) && component === "both";
  let values = hasTwoAxes(sensor) && component === "y" ? slopes.subarray(count) : slopes.subarray(0, count);
  if (hasArrows) values = values.map((x, index) => Math.hypot(x, slopes[count + index]));
  const top = autoScale.fit(peakOf(values));
  const scale = hasArrows ? { colours: palettes.size, low: 0, high: top } : signedScale(top);
  const colourOf = colouring(scale);
  const isDark = (index) => sensor.type === "shack-hartmann" && isMarkedDark(slopes[index]);
  const place = panel.paintCells(layout, (index) => (isDark(index) ? markColour : colourOf(values[index])));
  if (hasArrows) drawArrows(place, layout, slopes, top, isDark);
  const facts = [`${whole(sensor.slopes)} slopes`, `rms ${figure(rmsOf(slopes))}`, `frame ${entry.frame}`];
  const dark = layout.x.filter((_, index) => isDark(index)).length;
  panel.describe(scale, slopeUnit(sensor), facts, dark > 0 && `${whole(dark)} dark`);
}

/** The marks come from the status, since a command alone does not show which steps and coupled limits it reached. */
function drawShape(panel, { mirror, layout, autoScale }, entry, { range: [low, high], saturated, saturated_mask: mask }) {
  const command = entry.command.subarray(mirror.first_actuator, mirror.first_actuator + mirror.actuators);
  const isSaturated = (actuator) => (parseInt(mask[actuator >> 2], 16) & (8 >> (actuator & 3))) !== 0;
  const middle = (low + high) / 2;
  const scale = signedScale(Math.min(high - middle, autoScale.fit(peakOf(command.map((at) => at - middle)))), middle);
  const colourOf = colouring(scale);
  panel.paintCells(layout, (actuator) => (isSaturated(actuator) ? markColour : colourOf(command[actuator])));
  const bounds = middle === 0 ? `limit ±${brief(high)}` : `range ${brief(low)} to ${brief(high)}`;
  const facts = [`${whole(mirror.actuators)} actuators`, `rms ${figure(rmsOf(command))}`, bounds];
  panel.describe(scale, "command units", facts, saturated > 0 && `${whole(saturated)} saturated`);
}

/** Keeps the choice if the new run has a device of that name. */
function fillSelect(select, devices) {
  const chosen = select.selectedOptions[0]?.value;
  select.replaceChildren(...devices.map(({ name }) => new Option(name, name, false, name === chosen)));
  select.disabled = devices.length === 1;
}

/** For one run. */
export class Maps {
  #image = new MapPanel(byId("image-panel"));
  #slopes = new MapPanel(byId("slopes-panel"));
  #shape = new MapPanel(byId("shape-panel"));
  #sensors;
  #mirrors;

  constructor(system) {
    const view = (layout) => ({ layout, autoScale: new AutoScale() });
    this.#sensors = system.sensors.map((sensor) => ({ sensor, ...view(sensorLayout(sensor)) }));
    this.#mirrors = system.mirrors.map((mirror) => ({ mirror, ...view(mirrorLayout(mirror.actuators)) }));
    fillSelect(byId("sensor"), system.sensors);
    fillSelect(byId("mirror"), system.mirrors);
  }

  draw(feed, status) {
    const sensorIndex = byId("sensor").selectedIndex;
    const mirrorIndex = byId("mirror").selectedIndex;
    const { sensor } = this.#sensors[sensorIndex];
    const { entry } = feed;

    const picture = feed.wantsPixels && !feed.pixelRefusal ? feed.picture : null;
    const pixelState = feed.wantsPixels ? "Waiting for pixels" : "Pixels are off.";
    const whyNoPicture = feed.pixelRefusal ? `No pixels: ${feed.pixelRefusal}` : pixelState;
    this.#image.update(picture ? "" : whyNoPicture, picture, [sensor], (panel) =>
      drawImage(panel, sensor, picture.pixels[sensorIndex], picture.frame));

    const waiting = entry ? "" : "Waiting for a frame that is sent";
    const component = byId("component").value;
    byId("component").hidden = !hasTwoAxes(sensor);
    this.#slopes.update(waiting, entry, [sensor, component], (panel) =>
      drawSlopes(panel, this.#sensors[sensorIndex], entry, component));

    const state = status.mirrors[mirrorIndex];
    const inputs = [mirrorIndex, ...state.range, state.saturated_mask];
    const parked = "The supervisor has the mirror. This was the engine's last command.";
    this.#shape.update(waiting || (status.loop === "parked" ? parked : ""), entry, inputs, (panel) =>
      drawShape(panel, this.#mirrors[mirrorIndex], entry, state));
  }
}
