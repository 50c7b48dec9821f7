// Shows the status document: the loop's state, the counts and the events.

import { showCalibration } from "./calibration.js";
import { makeParts, showParts } from "./parts.js";
import { showRecording } from "./recording.js";
import { brief, byId, make, makeTime, setText, whole } from "./text.js";

function makeEvent({ utc, kind, text }) {
  const item = make("li", "");
  item.dataset.kind = kind;
  item.append(makeTime(utc), make("span", kind === "alarm" ? `alarm: ${text}` : text));
  return item;
}

/** For one run. */
export class StatusView {
  #system;
  #samples = [];
  #shownEvents = "";
  #windowMs;

  constructor(system) {
    this.#system = system;
    this.#windowMs = Math.max(2000, 4000 / system.rate_hz);
    const modes = system.modes > 0 ? `${whole(system.modes)} modes → ` : "";
    const sizes = `${whole(system.slopes)} slopes → ${modes}${whole(system.actuators)} actuators`;
    setText(byId("label"), system.label);
    setText(byId("summary"), `${sizes} · ${brief(system.rate_hz)} Hz · ${system.engine}, ${system.precision}`);
    byId("summary").title = system.engine_detail;
    makeParts(system);
  }

  show(status) {
    document.body.dataset.loop = status.loop;
    const { frames, parameters } = status;
    const predicts = parameters["controller.predictor.enabled"];
    byId("predictor-tile").hidden = predicts === null;
    const texts = {
      predictor: predicts ? "on" : "off",
      loop: status.loop,
      reason: status.reason,
      version: status.version,
      frame: status.frame ?? "–",
      sent: whole(frames.sent),
      held: whole(frames.held),
      dropped: whole(frames.dropped),
      age: status.age_s === null ? (frames.sent > 0 ? "long ago" : "–") : `${status.age_s.toFixed(1)} s ago`,
      "gain-now": Number(parameters["controller.gain"].toPrecision(6)),
      "leak-now": Number(parameters["controller.leak"].toPrecision(6)),
    };
    for (const [id, text] of Object.entries(texts)) setText(byId(id), text);
    showParts(status);
    showCalibration(status);
    showRecording(this.#system, status);
    this.#showTrends(frames);
    const events = JSON.stringify(status.events);
    if (events !== this.#shownEvents) byId("events").replaceChildren(...status.events.map(makeEvent).reverse());
    this.#shownEvents = events;
  }

  /** A count is coloured only while it grows. */
  #showTrends(frames) {
    const nowMs = performance.now();
    this.#samples.push({ atMs: nowMs, ...frames });
    while (this.#samples[1]?.atMs < nowMs - this.#windowMs) this.#samples.shift();
    const [before] = this.#samples;
    const isKnown = nowMs - before.atMs >= this.#windowMs / 2;
    const rateHz = 1000 * (frames.total - before.total) / (nowMs - before.atMs);
    setText(byId("rate"), !isKnown ? "–" : rateHz > 0 ? `${brief(rateHz)} Hz` : "no frames");
    byId("rate").classList.toggle("bad", isKnown && rateHz === 0);
    byId("held").classList.toggle("warn", frames.held > before.held);
    byId("dropped").classList.toggle("bad", frames.dropped > before.dropped);
  }
}
