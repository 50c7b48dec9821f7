// The last seconds of frames, in bins of time. A bin keeps its extremes, so that no peak is averaged away.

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
  static spanMs = 30_000;
  static binMs = 50;

  /** In order of time, and only those that have a frame. `version` is that of a change within the bin, or null. */
  bins = [];

  #version = null;
  #newestUtcMs = 0;
  #receivedMs = 0;

  /** `missed` entries came before these, but had left the controller's ring. */
  add(entries, missed) {
    for (const entry of entries) {
      const bin = this.#binAt(entry.utcMs);
      if (entry === entries[0]) bin.unseen += missed;
      if (this.#version !== null && entry.version !== this.#version) bin.version = entry.version;
      this.#version = entry.version;
      if (entry.isRefused) bin.refused += 1;
      if (entry.outcome === "sent") {
        bin.residual.add(entry.residual);
        bin.latency.add(entry.latencyUs);
      } else {
        bin[entry.outcome] += entry.count;
      }
    }
    if (entries.length === 0) return;
    this.#newestUtcMs = entries.at(-1).utcMs;
    this.#receivedMs = performance.now();
    this.bins = this.binsBefore(this.#newestUtcMs);
  }

  /** By the controller's clock, which the browser's need not agree with. Null before the first frame. */
  nowMs() {
    return this.bins.length > 0 ? this.#newestUtcMs + performance.now() - this.#receivedMs : null;
  }

  binsBefore(endMs) {
    return this.bins.filter((bin) => bin.startMs >= endMs - History.spanMs);
  }

  #binAt(utcMs) {
    const startMs = Math.floor(utcMs / History.binMs) * History.binMs;
    if (this.bins.at(-1)?.startMs - startMs > 1000) this.bins = []; // The controller's clock was set back.
    if (this.bins.length === 0 || startMs > this.bins.at(-1).startMs) {
      const counts = { held: 0, dropped: 0, refused: 0, unseen: 0 };
      this.bins.push({ startMs, residual: new Statistics(), latency: new Statistics(), version: null, ...counts });
    }
    return this.bins.at(-1);
  }
}
