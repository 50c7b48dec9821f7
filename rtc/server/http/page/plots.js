// The residual, the flux, the saturation and the latency over time.

import { prepare, roundUp, theme } from "./canvas.js";
import { Statistics } from "./history.js";
import { brief, byId, figure, setText, slopeUnit, whole } from "./text.js";

export const margin = { left: 56, right: 6, top: 7, bottom: 25 };
const fluxGapMs = 3000; // A hidden tab gets a status about once a second.
const timeStepsMs = [5, 10, 15, 60, 120, 300, 900, 1800, 3600].map((seconds) => 1000 * seconds);
const leastTimeStepPx = 80;
const marks = { unseen: "quiet", held: "held", dropped: "bad", refused: "mark" }; // A bin's counts, and their colours.

// An axis has its `ticks`, and gives the `share` of the plot's height at which a value lies.

function linearAxis(most) {
  const step = roundUp(most / 3 || 0.5);
  const steps = Math.ceil(most / step) || 2;
  const ticks = Array.from({ length: steps + 1 }, (_, index) => index * step);
  return { ticks, share: (value) => Math.max(0, value) / steps / step };
}

function logarithmicAxis(least, most) {
  const low = 1 / roundUp(1 / Math.max(least, 0.1));
  const high = roundUp(Math.max(most, 2 * low));
  const ticks = [];
  for (let tick = low; tick < 1.01 * high; tick = roundUp(1.5 * tick)) ticks.push(tick);
  const isDecade = (tick) => tick.toExponential(0).startsWith("1");
  return {
    ticks: ticks.length > 4 ? ticks.filter(isDecade) : ticks,
    share: (value) => Math.log(Math.max(value, low) / low) / Math.log(high / low),
  };
}

/** One drawing of a plot, in CSS pixels. `time` has the `endMs` of its right edge, its `spanMs` and its `binMs`. */
export class Plot {
  constructor(canvas, axis, time) {
    this.context = prepare(canvas);
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.font = `10px ${theme("mono")}`;
    this.context.textBaseline = "middle";
    this.axis = axis;
    this.time = time;
    this.right = canvas.clientWidth - margin.right;
    this.bottom = canvas.clientHeight - margin.bottom;
    this.width = this.right - margin.left;
    this.height = this.bottom - margin.top;
  }

  get binWidth() {
    return Math.max(1, this.width * this.time.binMs / this.time.spanMs);
  }

  x(utcMs) {
    return this.right - this.width * (this.time.endMs - utcMs) / this.time.spanMs;
  }

  y(value) {
    return this.bottom - this.height * this.axis.share(value);
  }

  box(colour, x, y, width, height) {
    this.context.fillStyle = colour;
    this.context.fillRect(Math.floor(x), Math.floor(y), Math.ceil(width), Math.ceil(height));
  }

  label(colour, text, x, y, textAlign) {
    Object.assign(this.context, { fillStyle: colour, textAlign });
    this.context.fillText(text, x, y);
  }

  drawAxes() {
    this.box(theme("well"), margin.left, margin.top, this.width, this.height);
    for (const tick of this.axis.ticks) {
      this.box(theme("rule"), margin.left, this.y(tick), this.width, 1);
      this.label(theme("quiet"), brief(tick), margin.left - 6, this.y(tick), "right");
    }
    if (!this.time?.endMs) return;
    const { endMs, spanMs } = this.time;
    const stepMs = timeStepsMs.find((step) => this.width * step / spanMs >= leastTimeStepPx) ?? spanMs;
    for (let utcMs = Math.floor(endMs / stepMs) * stepMs; this.x(utcMs) >= margin.left; utcMs -= stepMs) {
      this.box(theme("rule"), this.x(utcMs), margin.top, 1, this.height);
      const time = new Date(utcMs).toISOString().slice(11, stepMs < 60_000 ? 19 : 16);
      const hasRoom = this.x(utcMs) < this.right - 20;
      if (hasRoom) this.label(theme("quiet"), time, this.x(utcMs), this.bottom + 17, "center");
    }
    this.label(theme("quiet"), "UTC", 0, this.bottom + 17, "left");
  }

  /** The line of the means breaks where there is no value for longer than `gapMs`. */
  drawTrace(bins, spreadOf, gapMs) {
    const line = new Path2D();
    const extremes = `${theme("trace")}55`;
    let lastMs = -Infinity;
    for (const bin of bins) {
      const [{ startMs }, spread] = [bin, spreadOf(bin)];
      if (spread.count === 0) continue;
      const [x, top] = [this.x(startMs), this.y(spread.most)];
      const width = Math.max(1, Math.floor(x + this.binWidth) - Math.floor(x));
      this.box(extremes, x, top, width, Math.max(1, this.y(spread.least) - top));
      line[startMs - lastMs > gapMs ? "moveTo" : "lineTo"](x + this.binWidth / 2, this.y(spread.mean));
      lastMs = startMs;
    }
    Object.assign(this.context, { strokeStyle: theme("trace"), lineWidth: 1.2, lineJoin: "round" });
    this.context.stroke(line);
  }

  drawMarks(bins) {
    for (const [count, name] of Object.entries(marks)) {
      const colour = theme(name);
      const y = this.bottom + (count === "dropped" || count === "unseen" ? 6 : 2); // Two rows, so both show.
      for (const bin of bins) if (bin[count] > 0) this.box(colour, this.x(bin.startMs), y, this.binWidth + 0.5, 3);
    }
    let labelledX = Infinity;
    for (const bin of bins.filter(({ version }) => version !== null).reverse()) {
      const x = this.x(bin.startMs);
      this.box(theme("change"), x - 2, margin.top, 1, this.height); // Beside the peak that a change may cause.
      if (labelledX - x < 36 || x < margin.left + 30) continue;
      this.label(theme("change"), `v${bin.version}`, x - 5, margin.top + 8, "right");
      labelledX = x;
    }
  }

  drawBudget({ latency_us: latencyUs, percentile }) {
    const y = this.y(latencyUs);
    const text = `budget ${brief(latencyUs)} µs at ${percentile}%`;
    const width = this.context.measureText(text).width + 10;
    for (let x = margin.left + width; x < this.right - 5; x += 9) this.box(theme("text"), x, y, 5, 1);
    this.box(`${theme("well")}c0`, margin.left, y - 6, width, 13);
    this.label(theme("text"), text, margin.left + 5, y + 1, "left");
  }
}

/** `endMs` is the time at the right edge, or null before the first frame. */
export function drawPlots(system, history, endMs) {
  const { spanMs, binMs } = history;
  const bins = history.binsBefore(endMs);
  const sensorIndex = byId("sensor").selectedIndex;
  const sensor = system.sensors[sensorIndex];
  const budgetUs = system.budget.latency_us;
  const axes = {
    residual: ({ most }) => linearAxis(Math.max(most, 0)),
    flux: ({ most }) => linearAxis(Math.max(most, 0)),
    saturation: ({ most }) => linearAxis(Math.max(most, 2)),
    latency: ({ least, most }) => logarithmicAxis(Math.min(least, budgetUs / 2), Math.max(most, 1.2 * budgetUs)),
  };
  const lastSecond = bins.filter((bin) => bin.startMs + binMs > endMs - 1000 - 1000 / system.rate_hz);
  for (const [quantity, axisOf] of Object.entries(axes)) {
    const isFlux = quantity === "flux";
    const spreadOf = (bin) => (isFlux ? bin.fluxes[sensorIndex] : bin[quantity]);
    const over = (some) => some.reduce((sum, bin) => sum.merge(spreadOf(bin)), new Statistics());
    const [all, now] = [over(bins), over(lastSecond)];
    const plot = new Plot(byId(quantity), axisOf(all), { endMs, spanMs, binMs });
    plot.drawAxes();
    plot.drawTrace(bins, spreadOf, Math.max(4 * binMs, 3000 / system.rate_hz, isFlux ? fluxGapMs : 0));
    plot.drawMarks(bins);
    if (quantity === "latency") plot.drawBudget(system.budget);
    const format = quantity === "saturation" ? brief : figure;
    const extreme = isFlux ? `least ${format(all.least)}` : `peak ${format(all.most)}`;
    setText(byId(`${quantity}-figures`), `now ${format(now.mean)} · ${extreme}`);
  }
  setText(byId("flux-unit"), `${sensor.name} · ${sensor.type === "slopes" ? "has no pixels" : "ADU / subaperture"}`);
  setText(byId("saturation-unit"), `of ${whole(system.actuators)} actuators`);
  const units = new Set(system.sensors.map(slopeUnit));
  setText(byId("residual-unit"), `rms slope · ${units.size === 1 ? [...units][0] : "mixed units"}`);
  setText(byId("latency-unit"), `µs from the ${system.budget.from.replace("_", " ")}`);
  for (const count of Object.keys(marks)) {
    setText(byId(`plot-${count}`), whole(bins.reduce((sum, bin) => sum + bin[count], 0)));
  }
}
