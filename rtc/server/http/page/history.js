// The frames of a span of time, in bins. A bin keeps its extremes, so that no peak is averaged away.

export const spansMs = [30_000, 600_000, 7_200_000];
const binsInSpan = 600;

export class Statistics {
  least = Infinity;
  most = -Infinity;
  sum = 0;
  count = 0;

  add(value) {
    if (Number.isFinite(value)) this.merge({ least: value, most: value, sum: value, count: 1 });
  }

  merge(other) {
    this.least = Math.min(this.least, other.least);
    this.most = Math.max(this.most, other.most);
    this.sum += other.sum;
    this.count += other.count;
    return this;
  }

  get mean() {
    return this.sum / this.count;
  }
}

export class History {
  /** In order of time, and only those that have a frame. `version` is that of a change within the bin, or null. */
  bins = [];

  #version = null;
  #newestUtcMs = 0;
  #receivedMs = 0;
  #measuredBin = null;
  #sensors;

  constructor(spanMs, sensors) {
    this.spanMs = spanMs;
    this.binMs = spanMs / binsInSpan;
    this.#sensors = sensors;
  }

  /** `missed` entries came before these, but had left the controller's ring. */
  add(entries, missed) {
    for (const entry of entries) {
      const bin = this.#binAt(entry.utcMs);
      if (entry === entries[0]) bin.unseen += missed;
      if (this.#version !== null && entry.version !== this.#version) bin.version = entry.version;
      this.#version = entry.version;
      if (entry.cause === "sent" || entry.cause === "held as dark") this.#measuredBin = bin;
      if (entry.isRefused) bin.refused += 1;
      if (entry.outcome === "sent") {
        bin.residual.add(entry.residual);
        bin.latency.add(entry.latencyUs);
        bin.saturation.add(entry.saturated);
      } else {
        bin[entry.outcome] += entry.count;
      }
    }
    if (entries.length === 0) return;
    this.#newestUtcMs = entries.at(-1).utcMs;
    this.#receivedMs = performance.now();
    this.bins = this.binsBefore(this.#newestUtcMs);
  }

  /** A status has the fluxes of the newest measured frame, however old. So they go where that frame is. */
  addFluxes({ sensors }) {
    sensors.forEach(({ flux }, index) => this.#measuredBin?.fluxes[index].add(flux));
  }

  /** By the controller's clock, which the browser's need not agree with. Null before the first frame. */
  nowMs() {
    return this.bins.length > 0 ? this.#newestUtcMs + performance.now() - this.#receivedMs : null;
  }

  binsBefore(endMs) {
    return this.bins.filter((bin) => bin.startMs >= endMs - this.spanMs);
  }

  #binAt(utcMs) {
    const startMs = Math.floor(utcMs / this.binMs) * this.binMs;
    if (this.bins.at(-1)?.startMs - startMs > 1000) this.bins = []; // The controller's clock was set back.
    if (this.bins.length === 0 || startMs > this.bins.at(-1).startMs) {
      const counts = { held: 0, dropped: 0, refused: 0, unseen: 0 };
      const spreads = { residual: new Statistics(), latency: new Statistics(), saturation: new Statistics() };
      const fluxes = Array.from({ length: this.#sensors }, () => new Statistics());
      this.bins.push({ startMs, version: null, fluxes, ...spreads, ...counts });
    }
    return this.bins.at(-1);
  }
}
