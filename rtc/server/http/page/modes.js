// The plots of a modal loop: a bar for each mode's residual and command, and the power spectrum of some modes.

import { blockColour, theme } from "./canvas.js";
import { differs } from "./panel.js";
import { leastRunFrames } from "./periodogram.js";
import { Plot, margin } from "./plots.js";
import { Spectrum } from "./spectrum.js";
import { brief, byId, figure, modeRange, setText, whole } from "./text.js";

const leastBarPx = 3;
const leastTickPx = 42;
const traces = { command: "change", residual: "trace" }; // With their colours; the last lies on top.

/** Whole decades, and no more than `mostDecades`: an open block fades through all of them. */
function decadeAxis(values, mostDecades) {
  const shown = values.filter((value) => value > 0 && Number.isFinite(value));
  const extreme = (pick) => (shown.length > 0 ? Math.log10(shown.reduce((one, other) => pick(one, other))) : 0);
  const top = Math.ceil(extreme(Math.max));
  const decades = Math.min(mostDecades, Math.max(2, top - Math.floor(extreme(Math.min) - 0.1)));
  const ticks = Array.from({ length: decades + 1 }, (_, index) => Number(`1e${top - index}`));
  return { ticks, share: (value) => Math.min(1, Math.max(0, 1 + (Math.log10(value) - top) / decades || 0)) };
}

/** 1, 2, 5, 10 and so on, from `least` to `most`. */
function roundNumbers(least, most) {
  const numbers = [];
  for (let power = Math.floor(Math.log10(least)); 10 ** power <= most; ++power) {
    numbers.push(...[1, 2, 5].map((step) => Number(`${step}e${power}`)));
  }
  return numbers.filter((number) => number >= least && number <= most);
}

/** A plot whose other axis is not time. `share` gives the place of a value along it. */
class PlotAlong extends Plot {
  constructor(canvas, axis, share) {
    super(canvas, axis, null);
    this.share = share;
    this.drawAxes();
  }

  x(value) {
    return margin.left + this.width * this.share(value);
  }

  /** Leaves out those that have no room. */
  drawTicks(name, ticks, offset = 0) {
    let lastX = -Infinity;
    for (const tick of ticks) {
      const x = this.x(tick + offset);
      if (x - lastX < leastTickPx || x > this.right - 12) continue;
      this.box(theme("quiet"), x, this.bottom, 1, 4);
      this.label(theme("quiet"), brief(tick), x, this.bottom + 14, "center");
      lastX = x;
    }
    this.label(theme("quiet"), name, 0, this.bottom + 14, "left");
  }
}

function rmsOver(entries, field, modes) {
  const squares = new Float64Array(modes);
  for (const { [field]: values } of entries) {
    for (let mode = 0; mode < modes; ++mode) squares[mode] += values[mode] ** 2;
  }
  return squares.map((sum) => Math.sqrt(sum / entries.length));
}

/** For one run. */
export class ModeView {
  #system;
  #feed;
  #spectrum;
  #colours;
  #choice;
  #barsPlot = null;
  #shown = {};

  constructor(system, feed, onChange) {
    this.#system = system;
    this.#feed = feed;
    this.#spectrum = new Spectrum(system, feed);
    this.#colours = new Array(system.modes).fill(theme("quiet"));
    system.blocks.forEach(({ first, count }, index) => this.#colours.fill(blockColour(index), first, first + count));
    byId("spectrum-of").replaceChildren(...system.blocks.map(({ name }) => new Option(name)), new Option("one mode:"));
    Object.assign(byId("spectrum-mode"), { value: 0, max: system.modes - 1 });
    byId("spectrum-of").onchange = byId("spectrum-mode").onchange = () => this.#choose();
    byId("residual-bars").onclick = byId("command-bars").onclick = (event) => {
      this.#chooseBarAt(event.offsetX);
      onChange();
    };
    this.#choose();
    this.#spectrum.follow(onChange);
  }

  draw() {
    if (this.#hasChanged("residual-bars", this.#feed.entry, this.#choice)) {
      this.#drawBars("residual-bars", "modalResidual");
      this.#drawBars("command-bars", "modalCommand");
      setText(byId("bars-unit"), `rms coefficient, over ${this.#feed.recentEntries.length} sampled frames`);
    }
    if (this.#hasChanged("spectrum", this.#spectrum.average, this.#choice)) this.#drawSpectrum();
  }

  #hasChanged(id, ...data) {
    const before = this.#shown[id] ?? [];
    this.#shown[id] = [byId(id).clientWidth, byId(id).clientHeight, devicePixelRatio, ...data];
    return differs(this.#shown[id], before);
  }

  #choose() {
    const block = this.#system.blocks[byId("spectrum-of").selectedIndex];
    const field = byId("spectrum-mode");
    field.hidden = block !== undefined;
    field.value = Math.min(this.#system.modes - 1, Math.max(0, Math.round(Number(field.value))));
    this.#choice = block ?? { first: Number(field.value), count: 1 };
    this.#spectrum.choose(this.#choice);
  }

  #chooseBarAt(x) {
    const mode = this.#colours.findIndex((_, index) => this.#barsPlot?.x(index + 1) > x);
    if (mode < 0 || x < margin.left) return;
    byId("spectrum-of").selectedIndex = this.#system.blocks.length;
    byId("spectrum-mode").value = mode;
    this.#choose();
  }

  /** With too many modes for a bar each, the axis is logarithmic, so that the first ones still have theirs. */
  #drawBars(id, field) {
    const { modes } = this.#system;
    const rms = rmsOver(this.#feed.recentEntries, field, modes);
    const isLinear = modes * leastBarPx <= byId(id).clientWidth - margin.left - margin.right;
    const share = isLinear ? (mode) => mode / modes : (mode) => Math.log1p(mode / 4) / Math.log1p(modes / 4);
    const plot = this.#barsPlot = new PlotAlong(byId(id), decadeAxis(rms, 4), share);
    const edge = (mode) => Math.round(plot.x(mode));
    for (let first = 0, end = 1; first < modes; first = end++) {
      while (end < modes && edge(end) === edge(first)) ++end; // These share a column of pixels.
      const own = rms.subarray(first, end);
      const width = edge(end) - edge(first);
      const bar = (colour, value) => {
        const top = Math.round(plot.y(value));
        plot.box(colour, edge(first), top, width >= leastBarPx ? width - 1 : width || 1, plot.bottom - top);
      };
      if (own.length > 1) bar(`${this.#colours[first]}66`, Math.max(...own));
      bar(this.#colours[first], Math.hypot(...own) / Math.sqrt(own.length));
    }
    const step = roundNumbers(1, 10 * modes).find((number) => number * plot.width / modes >= leastTickPx) ?? modes;
    const evenly = Array.from({ length: Math.ceil(modes / step) }, (_, index) => index * step);
    plot.drawTicks("mode", isLinear ? evenly : [0, ...roundNumbers(1, modes)], 0.5);
    const { first, count } = this.#choice;
    plot.box(theme("text"), edge(first), plot.bottom + 1, Math.max(1, edge(first + count) - edge(first)), 2);
    const total = Math.sqrt(rms.reduce((sum, value) => sum + value * value, 0));
    setText(byId(`${id}-figures`), `all modes ${figure(total)}`);
  }

  #drawSpectrum() {
    const { average, modes, size } = this.#spectrum;
    const stepHz = this.#system.rate_hz / size;
    const values = average ? [...average.residual.subarray(1), ...average.command.subarray(1)] : [];
    const share = (hertz) => Math.log(hertz / stepHz) / Math.log(size / 2);
    const plot = new PlotAlong(byId("spectrum"), decadeAxis(values, 8), share);
    plot.drawTicks("Hz", roundNumbers(stepHz, stepHz * size / 2));
    setText(byId("spectrum-notice"), average ? "" : `Waiting for ${leastRunFrames} frames in a row that were sent`);
    if (!average) return setText(byId("spectrum-caption"), "");

    const lowest = Math.round(size / average.run); // A run says nothing of longer periods than its own.
    for (const [name, colour] of Object.entries(traces)) {
      const line = new Path2D();
      for (let k = lowest; k < size / 2; ++k) line.lineTo(plot.x(k * stepHz), plot.y(average[name][k]));
      Object.assign(plot.context, { strokeStyle: theme(colour), lineWidth: 1.2, lineJoin: "round" });
      plot.context.stroke(line);
    }
    const { residual } = average;
    const peak = residual.indexOf(Math.max(...residual.subarray(1)), 1);
    const rms = Math.sqrt(stepHz * residual.reduce((sum, value) => sum + value));
    const some = modes.length < this.#choice.count ? `${modes.length} of ` : "";
    setText(byId("spectrum-caption"), [
      `${modes.length > 1 ? "mean of " : ""}${some}${modeRange(this.#choice)}`,
      rms > 0 ? `residual: peak at ${figure(peak * stepHz)} Hz, ${figure(rms)} rms` : "the residual is constant",
      `runs of up to ${whole(average.run)} frames`,
    ].join(" · "));
  }
}
