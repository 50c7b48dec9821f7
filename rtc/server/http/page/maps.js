// The three maps: a sensor's image, its slopes, and a mirror's shape.

import { AutoScale, colouring, markColour, palettes } from "./canvas.js";
import { ImageView } from "./image.js";
import { mirrorLayout, sensorLayout } from "./layout.js";
import { MapPanel } from "./panel.js";
import { brief, byId, figure, slopeUnit, whole } from "./text.js";
import { lacksGeometry } from "./windows.js";

const leastArrowPitchPx = 10;

const hasTwoAxes = (sensor) => ["shack-hartmann", "pyramid"].includes(sensor.type);
const peakOf = (values) => values.reduce((peak, value) => Math.max(peak, Math.abs(value)), 0);
const rmsOf = (values) => Math.sqrt(values.reduce((sum, value) => sum + value * value, 0) / values.length);
const signedScale = (top, middle = 0) => ({ colours: palettes.signed, low: middle - top, high: middle + top });
const slopesOf = (sensor, entry) => entry.slopes.subarray(sensor.first_slope, sensor.first_slope + sensor.slopes);

/** The telemetry gives a dark window the slopes −0, and a lit one never. */
function darkWindows(sensor, entry) {
  if (sensor.type !== "shack-hartmann") return [];
  const slopes = slopesOf(sensor, entry);
  return [...sensor.sites.keys()].filter((index) => Object.is(slopes[index], -0));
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
  const slopes = slopesOf(sensor, entry);
  const count = layout.x.length;
  const hasArrows = hasTwoAxes(sensor) && component === "both";
  let values = hasTwoAxes(sensor) && component === "y" ? slopes.subarray(count) : slopes.subarray(0, count);
  if (hasArrows) values = values.map((x, index) => Math.hypot(x, slopes[count + index]));
  const top = autoScale.fit(peakOf(values));
  const scale = hasArrows ? { colours: palettes.size, low: 0, high: top } : signedScale(top);
  const colourOf = colouring(scale);
  const dark = new Set(darkWindows(sensor, entry));
  const isDark = (index) => dark.has(index);
  const place = panel.paintCells(layout, (index) => (isDark(index) ? markColour : colourOf(values[index])));
  if (hasArrows) drawArrows(place, layout, slopes, top, isDark);
  const facts = [`${whole(sensor.slopes)} slopes`, `rms ${figure(rmsOf(slopes))}`, `frame ${entry.frame}`];
  panel.describe(scale, slopeUnit(sensor), facts, dark.size > 0 && `${whole(dark.size)} dark`);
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
  #image;
  #slopes = new MapPanel(byId("slopes-panel"));
  #shape = new MapPanel(byId("shape-panel"));
  #sensors;
  #mirrors;

  constructor(system, onChange) {
    this.#image = new ImageView(onChange);
    const view = (layout) => ({ layout, autoScale: new AutoScale() });
    this.#sensors = system.sensors.map((sensor) => ({ sensor, ...view(sensorLayout(sensor)) }));
    this.#mirrors = system.mirrors.map((mirror) => ({ mirror, ...view(mirrorLayout(mirror)) }));
    fillSelect(byId("sensor"), system.sensors);
    fillSelect(byId("mirror"), system.mirrors);
  }

  draw(feed, status) {
    const sensorIndex = byId("sensor").selectedIndex;
    const mirrorIndex = byId("mirror").selectedIndex;
    const { sensor } = this.#sensors[sensorIndex];
    const { entry, unsentAs } = feed;
    this.#image.draw(feed, sensorIndex, entry && !unsentAs ? darkWindows(sensor, entry) : []);

    const waiting = entry ? "" : "Waiting for a frame that is sent";
    const unsent = unsentAs && `No frame is sent: the newest is ${unsentAs}.${entry ? " These slopes are older." : ""}`;
    const noGeometry = lacksGeometry(sensor) && "No windows yet: run tau0 calibrate geometry --apply";
    const component = byId("component").value;
    byId("component").hidden = !hasTwoAxes(sensor);
    this.#slopes.update(noGeometry || unsent || waiting, noGeometry ? null : entry, [sensor, component], (panel) =>
      drawSlopes(panel, this.#sensors[sensorIndex], entry, component));

    byId("no-grid").hidden = Boolean(this.#mirrors[mirrorIndex].mirror.sites);
    const state = status.mirrors[mirrorIndex];
    const inputs = [mirrorIndex, ...state.range, state.saturated_mask];
    const parked = "The supervisor has the mirror. This was the engine's last command.";
    this.#shape.update(waiting || (status.loop === "parked" ? parked : ""), entry, inputs, (panel) =>
      drawShape(panel, this.#mirrors[mirrorIndex], entry, state));
  }
}
