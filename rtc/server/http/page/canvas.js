// What the plots and maps share: canvases at the screen's resolution, colours, and round numbers for scales.

const style = getComputedStyle(document.documentElement);

/** A custom property of page.css. */
export const theme = (name) => style.getPropertyValue(`--${name}`).trim();

/** Clears the canvas, and gives it one pixel for each of the screen's. */
export function prepare(canvas) {
  const width = Math.max(1, Math.round(canvas.clientWidth * devicePixelRatio));
  const height = Math.max(1, Math.round(canvas.clientHeight * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  return context;
}

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

/** As a pixel of an ImageData. */
const packed = (rgb) => new Uint32Array(Uint8ClampedArray.of(...rgb, 255).buffer)[0];

function palette(...stops) {
  return Uint32Array.from({ length: 256 }, (_, level) => {
    const place = level / 255 * (stops.length - 1);
    const index = Math.min(Math.floor(place), stops.length - 2);
    const [from, to] = [channels(stops[index]), channels(stops[index + 1])];
    return packed(from.map((value, channel) => value + (to[channel] - value) * (place - index)));
  });
}

export const palettes = {
  light: palette("#05070a", "#34465c", "#7d93a6", "#c3c6bd", "#f5ecd2"),
  size: palette("#161d2b", "#1d3f5c", "#226a78", "#4a9a7c", "#b3c26a"),
  signed: palette("#9bd3f0", "#3577b0", "#1b2029", "#b0622f", "#f3c98b"),
};

/** In no palette: for what is saturated, dark or not finite. */
export const markColour = packed(channels(theme("mark")));

/** So that a mark does not rest on its colour alone. A box is x, y, width and height; a small one has no room. */
export function drawCrosses(context, colour, boxes) {
  context.beginPath();
  for (const [x, y, width, height] of boxes.filter((box) => box[2] >= 4 * devicePixelRatio)) {
    context.moveTo(x, y);
    context.lineTo(x + width, y + height);
    context.moveTo(x + width, y);
    context.lineTo(x, y + height);
  }
  Object.assign(context, { strokeStyle: colour, lineWidth: devicePixelRatio });
  context.stroke();
}

const blockColours = ["#6db3d9", "#d9a36d", "#7cc4b4", "#c992c0", "#bfc46e", "#8f9de6"];

export const blockColour = (index) => blockColours[index % blockColours.length];

/** Returns the function from a value to its colour. */
export function colouring({ colours, low, high }) {
  const gain = high > low ? 255 / (high - low) : 0;
  return (value) =>
    Number.isFinite(value) ? colours[Math.max(0, Math.min(255, Math.round((value - low) * gain)))] : markColour;
}

/** The least of 1, 2, 5, 10 and so on that is not below the value. */
export function roundUp(value, steps = [1, 2, 5, 10]) {
  if (!(value > 0 && Number.isFinite(value))) return 1;
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * steps.find((step) => decade * step >= value * (1 - 1e-9));
}

/** The top of a colour scale. It rises at once but falls with hysteresis, so that a map does not flicker. */
export class AutoScale {
  #top = 0;

  fit(peak) {
    if (peak > this.#top || peak < 0.4 * this.#top) this.#top = peak > 0 ? roundUp(peak, [1, 1.5, 2, 3, 5, 7, 10]) : 0;
    return this.#top || 1;
  }
}
