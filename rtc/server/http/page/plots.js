// The residual and the latency over the last seconds.

import { prepare, roundUp, theme } from "./canvas.js";
import { History, Statistics } from "./history.js";
import { brief, byId, figure, setText, slopeUnit, whole } from "./text.js";

export const margin = { left: 56, right: 6, top: 7, bottom: 25 };
const marks = { unseen: "quiet", held: "held", dropped: "bad", refused: "mark" }; // A bin's counts, and their colours.

// An axis has its `ticks`, and gives the `share` of the plot's height at which a value lies.

function linearAxis(most) {
  const step = roundUp(most / 4 || 0.25);
  const steps = Math.ceil(most / step) || 4;
  const ticks = Array.from({ length: steps + 1 }, (_, index) => index * step);
  return { ticks, share: (value) => value / steps / step };
}

function logarithmicAxis(least, most) {
  const low = 1 / roundUp(1 / Math.max(least, 0.1));
  const high = roundUp(Math.max(most, 2 * low));
  const ticks = [];
  for (let tick = low; tick < 1.01 * high; tick = roundUp(1.5 * tick)) ticks.push(tick);
  const isDecade = (tick) => tick.toExponential(0).startsWith("1");
  return {
    ticks: ticks.length > 6 ? ticks.filter(isDecade) : ticks,
    share: (value) => Math.log(Math.max(value, low) / low) / Math.log(high / low),
  };
}

/** One drawing of a plot, in CSS pixels. */
export class Plot {
  constructor(canvas, axis, endMs) {
    this.context = prepare(canvas);
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.font = `10px ${theme("mono")}`;
    this.context.textBaseline = "middle";
    this.axis = axis;
    this.endMs = endMs;
    this.right = canvas.clientWidth - margin.right;
    this.bottom = canvas.clientHeight - margin.bottom;
    this.width = this.right - margin.left;
    this.height = this.bottom - margin.top;
    this.binWidth = Math.max(1, this.width * History.binMs / History.spanMs);
  }

  x(utcMs) {
    return this.right - this.width * (this.endMs - utcMs) / History.spanMs;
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
    if (this.endMs === null) return;
    const stepMs = this.width > 480 ? 5000 : 10_000;
    for (let utcMs = Math.floor(this.endMs / stepMs) * stepMs; this.x(utcMs) >= margin.left; utcMs -= stepMs) {
      this.box(theme("rule"), this.x(utcMs), margin.top, 1, this.height);
      const time = new Date(utcMs).toISOString().slice(11, 19);
      const hasRoom = this.x(utcMs) < this.right - 20;
      if (hasRoom) this.label(theme("quiet"), time, this.x(utcMs), this.bottom + 17, "center");
    }
    this.label(theme("quiet"), "UTC", 0, this.bottom + 17, "left");
  }

  /** The line of the means breaks where no frame was sent for longer than `gapMs`. */
  drawTrace(bins, quantity, gapMs) {
    const line = new Path2D();
    const extremes = `${theme("trace")}55`;
    let lastMs = -Infinity;
    for (const { startMs, [quantity]: spread } of bins) {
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
      this.box(theme("change"), x, margin.top, 1, this.height);
      if (labelledX - x < 36 || x < margin.left + 30) continue;
      this.label(theme("change"), `v${bin.version}`, x - 3, margin.top + 8, "right");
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
  const bins = history.binsBefore(endMs);
  const overall = (quantity, some = bins) => some.reduce((all, bin) => all.merge(bin[quantity]), new Statistics());
  const [residual, latency] = [overall("residual"), overall("latency")];
  const budgetUs = system.budget.latency_us;
  const axes = {
    residual: linearAxis(Math.max(residual.most, 0)),
    latency: logarithmicAxis(Math.min(latency.least, budgetUs / 2), Math.max(latency.most, 1.2 * budgetUs)),
  };
  const lastSecond = bins.filter((bin) => bin.startMs > endMs - 1000 - 1000 / system.rate_hz);
  for (const [quantity, axis] of Object.entries(axes)) {
    const plot = new Plot(byId(quantity), axis, endMs);
    plot.drawAxes();
    plot.drawTrace(bins, quantity, Math.max(4 * History.binMs, 3000 / system.rate_hz));
    plot.drawMarks(bins);
    if (quantity === "latency") plot.drawBudget(system.budget);
    const [now, peak] = [overall(quantity, lastSecond).mean, overall(quantity).most];
    setText(byId(`${quantity}-figures`), `now ${figure(now)} · peak ${figure(peak)}`);
  }
  const units = new Set(system.sensors.map(slopeUnit));
  setText(byId("residual-unit"), `rms slope · ${units.size === 1 ? [...units][0] : "mixed units"}`);
  setText(byId("latency-unit"), `µs from the ${system.budget.from.replace("_", " ")}`);
  for (const count of Object.keys(marks)) {
    setText(byId(`plot-${count}`), whole(bins.reduce((sum, bin) => sum + bin[count], 0)));
  }
}
