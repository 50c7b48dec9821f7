// The buttons and fields that change the loop. A field is for a new value alone: the one in force stands beside it,
// so nothing ever writes over what is being typed.

import { send, showAnswer } from "./answer.js";
import { byId } from "./text.js";

const decimal = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const panel = byId("loop-panel");
const answer = byId("answer");

async function submit(form) {
  const field = form.querySelector("input");
  const typed = field.value;
  const { key, name, none } = form.dataset;
  const value = typed.trim() === none ? null : Number(typed);
  if (value !== null && !(decimal.test(typed.trim()) && Number.isFinite(value))) {
    const needed = `a number such as 0.25${none ? `, or "${none}"` : ""}`;
    showAnswer(answer, `The ${name} needs ${needed}, but is "${typed}"`, true);
  } else if (await send(answer, `Setting the ${name} to ${value ?? none}`, "parameters", { [key]: value })) {
    if (field.value === typed) form.reset();
  }
}

/** Calls `onDone` after each request, whatever its answer. */
export function connectControls(onDone) {
  for (const button of byId("modes").children) {
    button.addEventListener("click", () => send(answer, button.textContent, button.id).then(onDone));
  }
  // Each run has its own rows, so these listen further up.
  byId("parts").addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    const key = `${target.closest(".part").dataset.key}.closed`;
    send(answer, target.ariaLabel, "parameters", { [key]: target.matches(".close") }).then(onDone);
  });
  panel.addEventListener("submit", (event) => {
    if (!event.target.dataset.key) return;
    event.preventDefault();
    submit(event.target).then(onDone);
  });
  panel.addEventListener("keydown", (event) => {
    if (event.key === "Escape") event.target.form?.reset();
  });
}

/** What was meant for one run must not reach the next. */
export function resetControls() {
  for (const form of panel.querySelectorAll("form")) form.reset();
  showAnswer(answer, "");
}
