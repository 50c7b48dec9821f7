// Follows the power spectrum of the chosen modes. It fetches only their coefficients, and only now and then.

import { Refusal, NoAnswer, getBatch } from "./client.js";
import { sleep } from "./feed.js";
import { periodogram, unbrokenRuns } from "./periodogram.js";
import { entryBytes, readBatch } from "./telemetry.js";

const mostModes = 64;
const leastEveryMs = 1000;
const averagedMs = 8000;
const mostCopiedBytesPerSecond = 32e6; // The controller copies a whole entry to pick a mode from it.

export class Spectrum {
  /** The modes that stand for the choice: all of it, or some that are evenly spread. */
  modes = [];
  /** Null, or the density of the `residual` and of the `command`, and the frames of the longest `run` in them. */
  average = null;

  #feed;
  #parts = [];
  #readUpTo = null;
  #dueMs = 0;
  #everyMs;

  constructor(system, feed) {
    this.system = system;
    this.#feed = feed;
    this.size = Math.min(2048, Math.max(256, 2 ** Math.ceil(Math.log2(system.rate_hz))));
    this.#everyMs = Math.max(leastEveryMs, 1000 * this.size * entryBytes(system) / mostCopiedBytesPerSecond);
  }

  choose({ first, count }) {
    const length = Math.min(count, mostModes);
    this.modes = Array.from({ length }, (_, index) => first + Math.floor(index * count / length));
    this.average = this.#readUpTo = null;
    this.#parts = [];
    this.#dueMs = 0;
  }

  /** Calls `onAverage` after each new one, for as long as the feed goes on. */
  async follow(onAverage) {
    for (; this.#feed.isFollowing; await sleep(200)) {
      if (document.hidden || performance.now() < this.#dueMs || this.#feed.next === this.#readUpTo) continue;
      this.#dueMs = performance.now() + this.#everyMs;
      try {
        await this.#read();
        onAverage();
      } catch (error) {
        if (!(error instanceof Refusal || error instanceof NoAnswer)) throw error; // The status poll shows those.
      }
    }
  }

  async #read() {
    const { modes, size, system } = this;
    const bytes = await getBatch({ last: size, max: size, modes: modes.join(), wait_ms: 0 });
    const batch = readBatch(bytes, system, modes.length);
    if (!batch || modes !== this.modes) return;
    this.#readUpTo = batch.next;
    const atMs = performance.now();
    this.#parts = this.#parts.filter((part) => part.atMs > atMs - averagedMs);
    for (const run of unbrokenRuns(batch.entries)) {
      const density = (field) => periodogram(run, field, size, system.rate_hz);
      this.#parts.push({ atMs, run: run.length, residual: density("modalResidual"), command: density("modalCommand") });
    }
    this.#average();
  }

  #average() {
    const frames = this.#parts.reduce((sum, part) => sum + part.run, 0);
    const mean = (name) => Float64Array.from({ length: this.size / 2 + 1 }, (_, k) =>
      this.#parts.reduce((sum, part) => sum + part.run * part[name][k], 0) / frames);
    const run = Math.max(...this.#parts.map((part) => part.run));
    this.average = frames > 0 ? { run, residual: mean("residual"), command: mean("command") } : null;
  }
}
