// Sends a change to the controller, and shows in an element of the page why it is slow or has failed.

import { Refusal, post } from "./client.js";
import { setText } from "./text.js";

export function showAnswer(element, text, isBad = false) {
  setText(element, text);
  element.classList.toggle("bad", isBad);
}

/** Returns the controller's answer and empties the element, or returns null and says why. */
export async function send(element, action, path, settings, timeoutMs) {
  const slow = setTimeout(() => showAnswer(element, `${action}: waiting for the controller`), 500);
  try {
    const result = await post(path, settings, timeoutMs);
    showAnswer(element, "");
    return result;
  } catch (error) {
    const result = error instanceof Refusal ? `was refused: ${error.message}` : "got no answer, but may have been done";
    showAnswer(element, `${action} ${result}`, true);
    return null;
  } finally {
    clearTimeout(slow);
  }
}
