// The panel with a sensor's raw pixels, its windows over them, and a zoom.

import { colouring, palettes, prepare } from "./canvas.js";
import { squareSide } from "./layout.js";
import { MapPanel, differs } from "./panel.js";
import { byId, slopeUnit, whole } from "./text.js";
import { drawWindows, lacksGeometry } from "./windows.js";

const arrowKeys = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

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

/** A `slopes` sensor's values fill a square. */
function sizeOf({ type, width, height }) {
  const side = squareSide(width * height);
  return type === "slopes" ? [side, Math.ceil(width * height / side)] : [width, height];
}

function drawImage(panel, sensor, pixels, frame, place) {
  const isList = sensor.type === "slopes";
  const block = Math.max(1, Math.floor(1 / place.zoom));
  const { values, width, height, low, high, bad } = shrink(pixels, sizeOf(sensor)[0], block);
  const scale = { colours: palettes.light, low, high };
  const colourOf = colouring(scale);
  const colours = new Uint32Array(values.length);
  for (let at = 0; at < values.length; ++at) colours[at] = values[at] === -Infinity ? 0 : colourOf(values[at]);
  panel.paintImage(colours, width, height, { ...place, zoom: block * place.zoom });
  const size = isList ? whole(pixels.length) : `${sensor.width} × ${sensor.height}`;
  const facts = [sensor.type, `${size} ${sensor.pixel_type}`, `frame ${frame}`];
  panel.describe(scale, isList ? slopeUnit(sensor) : "ADU", facts, bad > 0 && `${whole(bad)} not finite`);
}

/** For one run. */
export class ImageView {
  #panel = new MapPanel(byId("image-panel"));
  /** What a zoom has in its middle, as shares of the image's width and height. */
  #centre = [0.5, 0.5];
  /** Where the image was last drawn, and its width and height there. */
  #place = null;
  #shownWindows = [];

  constructor(onChange) {
    const { canvas } = this.#panel;
    const moveTo = (x, y) => {
      if (!this.#place) return;
      const { left, top, size } = this.#place;
      this.#centre = [(x - left) / size[0], (y - top) / size[1]];
      onChange();
    };
    canvas.onclick = ({ offsetX, offsetY }) => {
      byId("zoom").selectedIndex ||= 1;
      moveTo(offsetX * devicePixelRatio, offsetY * devicePixelRatio);
    };
    canvas.onkeydown = (event) => {
      if (!arrowKeys[event.key] || byId("zoom").selectedIndex === 0) return;
      event.preventDefault();
      const [across, down] = arrowKeys[event.key];
      moveTo(canvas.width * (2 + across) / 4, canvas.height * (2 + down) / 4);
    };
  }

  /** `dark` has the numbers of the sensor's dark windows. */
  draw(feed, sensorIndex, dark) {
    const sensor = feed.system.sensors[sensorIndex];
    const picture = feed.wantsPixels && !feed.pixelRefusal ? feed.picture : null;
    const pixelState = feed.wantsPixels ? "Waiting for pixels" : "Pixels are off.";
    const whyNoPicture = feed.pixelRefusal ? `No pixels: ${feed.pixelRefusal}` : pixelState;
    const size = sizeOf(sensor);
    const place = this.#panel.fit(...size, Number(byId("zoom").value), this.#centre);
    this.#place = { ...place, size: size.map((side) => side * place.zoom) };
    const view = [sensor, place.zoom, place.left, place.top];
    this.#panel.update(picture ? "" : whyNoPicture, picture, view, (panel) =>
      drawImage(panel, sensor, picture.pixels[sensorIndex], picture.frame, place));

    const hasWindows = sensor.type !== "slopes" && !lacksGeometry(sensor);
    byId("wants-windows").parentElement.hidden = !hasWindows;
    const isShown = hasWindows && picture !== null && byId("wants-windows").checked;
    const inputs = [...view, this.#panel.canvas.width, this.#panel.canvas.height, isShown, dark.join()];
    if (!differs(inputs, this.#shownWindows)) return;
    this.#shownWindows = inputs;
    if (isShown) drawWindows(byId("windows"), sensor, place, dark);
    else prepare(byId("windows"));
  }
}
