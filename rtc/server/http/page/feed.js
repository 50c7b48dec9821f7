// Follows one run's telemetry: every frame's head, and a few times a second one frame's arrays and pixels.

import { Refusal, NoAnswer, getBatch } from "./client.js";
import { History, spansMs } from "./history.js";
import { pictureBytes, readBatch } from "./telemetry.js";

const pauseMs = 80; // Short enough to hear of the end: a controller that has ended answers for 150 ms more.
const arraysEveryMs = 200;
const unsentForMs = 500;
const recentCount = 25;
const pixelRetryMs = 10_000;
const mostPicturesPerSecond = 4;
const mostPictureBytesPerSecond = 4e6;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Feed {
  /** The newest that has come of each, or null. */
  entry = null;
  picture = null;
  /** The last few that `entry` has been. */
  recentEntries = [];
  /** Why the controller gives no pixels, if it does not. */
  pixelRefusal = "";
  /** What became of the newest frame, if none has been sent for a while. */
  unsentAs = "";
  wantsPixels = false;
  hasEnded = false;

  #next = null;
  #newestSent = null;
  #arraysSerial;
  #arraysDueMs = 0;
  #pixelsDueMs = 0;
  #isStopped = false;

  constructor(system) {
    this.system = system;
    this.histories = spansMs.map((spanMs) => new History(spanMs, system.sensors.length));
    const perSecond = Math.min(mostPicturesPerSecond, mostPictureBytesPerSecond / pictureBytes(system));
    this.pixelsEvery = Math.ceil(system.rate_hz / perSecond);
  }

  stop() {
    this.#isStopped = true;
  }

  get isFollowing() {
    return !this.#isStopped && !this.hasEnded;
  }

  /** The serial of the first entry that has not come, or null. */
  get next() {
    return this.#next;
  }

  /** Calls `onBatch` after each batch, until the run ends or `stop` is called. */
  async follow(onBatch) {
    while (this.isFollowing) {
      try {
        const count = await this.#readHeads();
        if (!this.hasEnded) await this.#readArrays();
        if (!this.#isStopped) onBatch();
        if (count > 0) await sleep(pauseMs);
      } catch (error) {
        if (!(error instanceof Refusal || error instanceof NoAnswer)) throw error;
        await sleep(1000); // The status poll gets the same error, and shows it.
      }
    }
  }

  async #read(query) {
    const batch = readBatch(await getBatch(query), this.system);
    if (!batch) throw new NoAnswer("another run has the address");
    return batch;
  }

  #needsArrays() {
    return !document.hidden && this.#newestSent?.serial !== this.#arraysSerial;
  }

  async #readHeads() {
    const query = { arrays: 0, wait_ms: this.#needsArrays() ? arraysEveryMs : 10_000 };
    if (this.#next === null) query.last = Math.ceil(this.system.rate_hz * spansMs[0] / 1000);
    else query.from = this.#next;
    if (this.wantsPixels && !document.hidden && performance.now() >= this.#pixelsDueMs) query.pixels = this.pixelsEvery;

    let batch;
    try {
      batch = await this.#read(query);
    } catch (error) {
      if (!query.pixels || ![400, 503].includes(error.status)) throw error;
      this.pixelRefusal = error.message;
      this.#pixelsDueMs = error.status === 400 ? Infinity : performance.now() + pixelRetryMs;
      return 0;
    }
    if (query.pixels) this.pixelRefusal = "";
    for (const history of this.histories) history.add(batch.entries, this.#next === null ? 0 : batch.missed);
    this.#next = batch.next;
    this.#newestSent = batch.entries.findLast((entry) => entry.outcome === "sent") ?? this.#newestSent;
    const newest = batch.entries.at(-1);
    if (newest) this.unsentAs = newest.utcMs - (this.#newestSent?.utcMs ?? 0) > unsentForMs ? newest.cause : "";
    this.picture = batch.picture ?? this.picture;
    this.hasEnded = batch.hasEnded;
    return batch.entries.length;
  }

  // Of a frame that was sent, since any other has zero slopes, which would look like a perfect loop.
  async #readArrays() {
    if (!this.#needsArrays() || performance.now() < this.#arraysDueMs) return;
    const { serial } = this.#newestSent;
    const [entry] = (await this.#read({ from: serial, max: 1, wait_ms: 0 })).entries;
    if (entry?.outcome === "sent") {
      this.entry = entry;
      this.recentEntries = [...this.recentEntries, entry].slice(-recentCount);
    }
    this.#arraysSerial = serial;
    this.#arraysDueMs = performance.now() + arraysEveryMs;
  }
}
