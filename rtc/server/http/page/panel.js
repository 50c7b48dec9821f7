// A panel with a map: its canvas, its colour scale, its caption, and a notice that may lie over the map.

import { prepare } from "./canvas.js";
import { brief, make, setText } from "./text.js";

export class MapPanel {
  #shown = [];

  constructor(section) {
    [this.canvas, this.notice] = section.querySelector(".view").children;
    [this.low, this.bar, this.high] = section.querySelector(".scale").children;
    this.caption = section.querySelector(".caption");
  }

  /** Calls `draw` unless the map was last drawn from these same inputs, at this size. Without `data`, it is blank. */
  update(notice, data, options, draw) {
    setText(this.notice, notice);
    const before = this.#shown;
    this.#shown = [this.canvas.clientWidth, this.canvas.clientHeight, devicePixelRatio, data, ...options];
    if (this.#shown.every((input, index) => input === before[index])) return;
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

  /** The largest centred place for something of this shape. */
  #fit(width, height) {
    const zoom = Math.min(this.canvas.width / width, this.canvas.height / height);
    const left = Math.max(0, Math.floor((this.canvas.width - zoom * width) / 2));
    return { zoom, left, top: Math.max(0, Math.floor((this.canvas.height - zoom * height) / 2)) };
  }

  /** From a packed colour for each pixel. */
  paintImage(colours, width, height) {
    const context = prepare(this.canvas);
    const source = new OffscreenCanvas(width, height);
    source.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(colours.buffer), width), 0, 0);
    const { zoom, left, top } = this.#fit(width, height);
    context.imageSmoothingEnabled = zoom < 2; // Uneven pixels would beat against a grid of spots.
    context.drawImage(source, left, top, Math.max(1, zoom * width), Math.max(1, zoom * height));
  }

  /** Straight into pixels, since a call to the canvas for each of 50,000 cells would be slow. Returns the place. */
  paintCells(layout, colourOf) {
    const context = prepare(this.canvas);
    const image = context.createImageData(this.canvas.width, this.canvas.height);
    const pixels = new Uint32Array(image.data.buffer);
    const { zoom, left, top } = this.#fit(layout.width, layout.height);
    const gap = zoom * layout.size >= 12 * devicePixelRatio ? 1 : 0;
    const start = (at) => Math.floor(zoom * at);
    const end = (at) => Math.max(start(at) + 1, start(at + layout.size) - gap);
    for (let index = 0; index < layout.x.length; ++index) {
      const [x, y, colour] = [layout.x[index], layout.y[index], colourOf(index)];
      for (let row = top + start(y); row < top + end(y); ++row) {
        pixels.fill(colour, row * image.width + left + start(x), row * image.width + left + end(x));
      }
    }
    context.putImageData(image, 0, 0);
    return { context, zoom, left, top };
  }
}
