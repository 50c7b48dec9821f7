// A panel with a map: its canvas, its colour scale, its caption, and a notice that may lie over the map.

import { drawCrosses, markColour, prepare, theme } from "./canvas.js";
import { brief, make, setText } from "./text.js";

export const differs = (inputs, before) => inputs.some((input, index) => input !== before[index]);

export class MapPanel {
  #shown = [];

  constructor(section) {
    this.canvas = section.querySelector(".view canvas");
    this.notice = section.querySelector(".view p");
    [this.low, this.bar, this.high] = section.querySelector(".scale").children;
    this.caption = section.querySelector(".caption");
  }

  /** Calls `draw` unless the map was last drawn from these same inputs, at this size. Without `data`, it is blank. */
  update(notice, data, options, draw) {
    setText(this.notice, notice);
    const before = this.#shown;
    this.#shown = [this.canvas.clientWidth, this.canvas.clientHeight, devicePixelRatio, data, ...options];
    if (!differs(this.#shown, before)) return;
    if (data) return draw(this);
    prepare(this.canvas);
    prepare(this.bar);
    for (const element of [this.low, this.high, this.caption]) element.replaceChildren();
  }

  /** `marked` tells of what has the mark's colour. */
  describe({ colours, low, high }, unit, facts, marked) {
    Object.assign(this.bar, { width: colours.length, height: 1 });
    this.bar.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(colours.buffer), colours.length), 0, 0);
    setText(this.low, brief(low));
    setText(this.high, `${brief(high)} ${unit}`);
    this.caption.replaceChildren(facts.filter(Boolean).join(" · "), marked ? make("b", ` ■ ${marked}`) : "");
  }

  /** The largest centred place for something of this shape; or one so many times larger, about `centre`. */
  fit(width, height, magnification = 1, centre = [0.5, 0.5]) {
    const [across, down] = [this.canvas.clientWidth, this.canvas.clientHeight]
      .map((side) => Math.max(2, Math.round(side * devicePixelRatio)));
    const zoom = magnification * Math.min((across - 1) / width, (down - 1) / height); // Room for the last outline.
    const start = (room, size, share) =>
      Math.floor(size <= room ? (room - size) / 2 : Math.min(0, Math.max(room - size, room / 2 - share * size)) + 1e-6);
    return { zoom, left: start(across, zoom * width, centre[0]), top: start(down, zoom * height, centre[1]) };
  }

  /** From a packed colour for each pixel. */
  paintImage(colours, width, height, { zoom, left, top }) {
    const context = prepare(this.canvas);
    const source = new OffscreenCanvas(width, height);
    source.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(colours.buffer), width), 0, 0);
    context.imageSmoothingEnabled = zoom < 2; // Uneven pixels would beat against a grid of spots.
    context.drawImage(source, left, top, Math.max(1, zoom * width), Math.max(1, zoom * height));
  }

  /** Straight into pixels, since a call to the canvas for each of 50,000 cells would be slow. Returns the place. */
  paintCells(layout, colourOf) {
    const context = prepare(this.canvas);
    const image = context.createImageData(this.canvas.width, this.canvas.height);
    const pixels = new Uint32Array(image.data.buffer);
    const { zoom, left, top } = this.fit(layout.width, layout.height);
    const gap = zoom * layout.size >= 12 * devicePixelRatio ? 1 : 0;
    const start = (at) => Math.floor(zoom * at);
    const end = (at) => Math.max(start(at) + 1, start(at + layout.size) - gap);
    const marked = [];
    for (let index = 0; index < layout.x.length; ++index) {
      const [x, y, colour] = [layout.x[index], layout.y[index], colourOf(index)];
      if (colour === markColour) marked.push([left + start(x), top + start(y), end(x) - start(x), end(y) - start(y)]);
      for (let row = top + start(y); row < top + end(y); ++row) {
        pixels.fill(colour, row * image.width + left + start(x), row * image.width + left + end(x));
      }
    }
    context.putImageData(image, 0, 0);
    drawCrosses(context, theme("ground"), marked);
    return { context, zoom, left, top };
  }
}
