// A row for each block of modes and each mirror: whether it is closed, its numbers, and the controls for them.
// A plug-in's row has only its numbers.

import { blockColour } from "./canvas.js";
import { byId, make, modeRange, setText } from "./text.js";

const numberNames = { block: ["gain", "leak", "limit"], mirror: ["gain"] };

function numberForm(key, title, name, takesNone = false) {
  const form = byId("number-form").content.firstElementChild.cloneNode(true);
  Object.assign(form.dataset, { key: `${key}.${name}`, name: `${name} of ${title}` });
  form.querySelector("label").prepend(name);
  form.querySelector("input").ariaLabel = `new ${form.dataset.name}`;
  if (!takesNone) return form;
  form.dataset.none = "none";
  form.title = 'A number, or "none"';
  form.querySelector("input").inputMode = "text";
  return form;
}

function row(kind, entry, index) {
  const element = byId("part").content.firstElementChild.cloneNode(true);
  const key = element.dataset.key = `${kind}s[${index}]`;
  const title = `${kind} "${entry.name}"`;
  const heading = element.querySelector(".name");
  heading.append(make("span", entry.name), make("small", kind === "block" ? modeRange(entry) : "mirror"));
  heading.title = title;
  if (kind === "block") heading.style.borderColor = blockColour(index);
  for (const button of element.querySelectorAll("button")) button.ariaLabel = `${button.textContent} ${title}`;
  element.append(...numberNames[kind].map((name) => numberForm(key, title, name, name === "limit")));
  return element;
}

function pluginRow({ name, parameters }, index) {
  const element = Object.assign(make("div", ""), { className: "part" });
  const key = element.dataset.key = `plugins[${index}]`;
  const title = `plug-in "${name}"`;
  const heading = Object.assign(make("span", ""), { className: "name", title });
  heading.append(make("span", name), make("small", "plug-in"));
  const numbers = parameters.filter(({ shape }) => shape.length === 0);
  element.append(heading, ...numbers.map((number) => numberForm(`${key}.parameters`, title, number.name)));
  return element;
}

function showState(element, loop, isClosed) {
  const closed = loop === "closed" ? "closed" : "will close";
  element.dataset.state = isClosed ? closed : "open";
  setText(element.querySelector(".state"), element.dataset.state);
}

/** For each run. */
export function makeParts({ blocks, mirrors, plugins }) {
  byId("parts").replaceChildren(...blocks.map((block, index) => row("block", block, index)),
    ...mirrors.map((mirror, index) => row("mirror", mirror, index)), ...plugins.map(pluginRow));
}

export function showParts({ loop, parameters }) {
  for (const element of byId("parts").children) {
    const isClosed = parameters[`${element.dataset.key}.closed`];
    if (isClosed !== undefined) showState(element, loop, isClosed);
    for (const form of element.querySelectorAll("form")) {
      const value = parameters[form.dataset.key];
      setText(form.querySelector(".now"), value === null ? "none" : Number(value.toPrecision(4)));
    }
  }
}
