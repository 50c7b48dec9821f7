// The buttons that take a dark or reference slopes. Each replaces a calibration, so it asks about the light first.

import { send, showAnswer } from "./answer.js";
import { byId, setText } from "./text.js";

const timeoutMs = 600_000;
const steps = {
  dark: {
    name: "dark",
    effect: "This replaces the dark and the flux limit of every sensor that has pixels.",
    light: "No light reaches the sensors: the source is off, or the shutter is closed",
  },
  reference: {
    name: "reference slopes",
    effect: "This replaces the reference slopes of every sensor. The loop will then keep the present wavefront.",
    light: "The calibration source is on, with no turbulence in the beam",
  },
};

const form = byId("confirm");
const answer = byId("calibration-answer");
let asked = null;
let isRunning = false;
let wasOpen = false;

function dismiss() {
  if (form.contains(document.activeElement)) byId(`take-${asked}`).focus();
  form.hidden = true;
  form.reset();
}

function ask(step) {
  asked = step;
  form.reset();
  setText(byId("confirm-effect"), steps[step].effect);
  setText(byId("confirm-light"), steps[step].light);
  setText(byId("confirm-go"), `Replace the ${steps[step].name}`);
  form.hidden = false;
  byId("confirm-check").focus();
}

async function calibrate() {
  const action = `Taking the ${steps[asked].name}`;
  dismiss();
  isRunning = true;
  const result = await send(answer, action, `calibrate/${asked}`, undefined, timeoutMs);
  isRunning = false;
  if (result) showAnswer(answer, [`${action} is done.`, ...result.lines].join("\n"));
}

/** Calls `onChange` as a calibration begins, and again as it ends. */
export function connectCalibration(onChange) {
  for (const step of Object.keys(steps)) byId(`take-${step}`).addEventListener("click", () => isRunning || ask(step));
  byId("confirm-cancel").addEventListener("click", dismiss);
  form.addEventListener("keydown", ({ key }) => key === "Escape" && dismiss());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    calibrate().then(onChange);
    onChange();
  });
}

export function showCalibration({ loop }) {
  const whyNot = isRunning ? "measuring" : loop === "open" ? "" : "needs an open loop";
  setText(byId("calibration-note"), whyNot);
  for (const step of Object.keys(steps)) byId(`take-${step}`).disabled = whyNot !== "";
  if (whyNot) dismiss();
  if (wasOpen && loop === "closed" && !isRunning && !answer.matches(".bad")) showAnswer(answer, "");
  wasOpen = loop === "open";
}

/** What was confirmed for one run must not reach the next. */
export function resetCalibration() {
  dismiss();
  showAnswer(answer, "");
}
