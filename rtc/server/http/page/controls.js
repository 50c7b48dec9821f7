// The buttons and fields that change the loop. A field is for a new value alone: the one in force stands beside it,
// so nothing ever writes over what is being typed.

import { Refusal, post } from "./client.js";
import { byId, setText } from "./text.js";

const decimal = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const forms = byId("controls").querySelectorAll("form");

function answer(text, isBad = false) {
  setText(byId("answer"), text);
  byId("answer").classList.toggle("bad", isBad);
}

/** True if the controller has taken it. Then the state and the events show it, and the answer goes. */
async function send(action, path, settings) {
  const slow = setTimeout(() => answer(`${action}: waiting for the controller`), 500);
  try {
    await post(path, settings);
    answer("");
    return true;
  } catch (error) {
    const result = error instanceof Refusal ? `was refused: ${error.message}` : "got no answer, but may have been done";
    answer(`${action} ${result}`, true);
    return false;
  } finally {
    clearTimeout(slow);
  }
}

async function submit(form) {
  const field = form.querySelector("input");
  const typed = field.value;
  const value = Number(typed);
  if (!decimal.test(typed.trim()) || !Number.isFinite(value)) {
    answer(`The ${field.id} needs a number such as 0.25, but is "${typed}"`, true);
  } else if (await send(`The ${field.id} of ${value}`, "parameters", { [form.dataset.key]: value })) {
    if (field.value === typed) form.reset();
  }
}

/** Calls `onDone` after each request, whatever its answer. */
export function connectControls(onDone) {
  for (const button of byId("modes").children) {
    button.addEventListener("click", () => send(button.textContent, button.id).then(onDone));
  }
  for (const form of forms) {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      submit(form).then(onDone);
    });
    form.addEventListener("keydown", (event) => {
      if (event.key === "Escape") form.reset();
    });
  }
}

/** What was meant for one run must not reach the next. */
export function resetControls() {
  for (const form of forms) form.reset();
  answer("");
}
