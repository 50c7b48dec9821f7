// The buttons that start and stop a recording, or save the last seconds. The controller checks the fields.

import { send, showAnswer } from "./answer.js";
import { byId, setText, whole } from "./text.js";

const timeoutMs = 600_000;
const rowsIn = ({ rows, folder }) => `${whole(rows)} rows in ${folder}`;
const requests = {
  start: { action: "Starting the recording", fields: ["name", "pixels"], done: () => "" }, // The status shows it.
  stop: { action: "Stopping the recording", fields: [], done: (result) => `Recorded ${rowsIn(result)}` },
  last: { action: "Saving the last seconds", fields: ["name", "seconds"], done: (result) => `Saved ${rowsIn(result)}` },
};

const answer = byId("recording-answer");
const pending = new Set(); // So that a double click makes one request.

async function record(verb) {
  if (pending.has(verb)) return;
  const { action, fields, done } = requests[verb];
  const query = Object.fromEntries(fields.map((name) => [name, byId(`record-${name}`).value.trim()])
    .filter(([, value]) => value !== ""));
  pending.add(verb);
  const result = await send(answer, action, `record/${verb}?${new URLSearchParams(query)}`, undefined, timeoutMs);
  pending.delete(verb);
  if (!result) return;
  showAnswer(answer, [done(result), result.loss].filter(Boolean).join(": "), Boolean(result.loss));
  if (byId("record-name").value.trim() === query.name) byId("record-name").value = ""; // A name serves once.
}

/** Calls `onDone` after each request, whatever its answer. */
export function connectRecording(onDone) {
  byId("record-stop").addEventListener("click", () => record("stop").then(onDone));
  for (const verb of ["start", "last"]) {
    byId(`record-${verb}`).form.addEventListener("submit", (event) => {
      event.preventDefault();
      record(verb).then(onDone);
    });
  }
}

export function showRecording({ record_root: root }, { recording }) {
  setText(byId("recording"), recording ? rowsIn(recording) : "off");
  setText(byId("recorder-note"), root ? "" : "needs a controller with --record-root");
  byId("recorder").disabled = !root;
  byId("record-start").disabled = recording !== null;
  byId("record-stop").disabled = recording === null;
}

export function resetRecording() {
  showAnswer(answer, "");
}
