// Numbers as text, and text into the page. Nothing that comes from the controller is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

/** Leaves an unchanged text alone, so that it can be selected and copied. */
export function setText(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

export function make(tag, text) {
  const element = document.createElement(tag);
  element.textContent = text;
  return element;
}

export const makeTime = (utc) => Object.assign(make("time", utc.slice(11, 19)), { dateTime: utc, title: utc });

export const whole = (count) => Math.round(count).toLocaleString("en-US");

/** Three significant digits, or the whole part if that has more. */
export function figure(value) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  if (size === 0) return "0";
  const plain = size >= 999.5 ? whole(value) : value.toPrecision(3);
  return (size < 1e-4 || size >= 1e7 ? value.toExponential(2) : plain).replace(/^-/, "−");
}

/** As `figure`, without the zeros that end a round number. */
export const brief = (value) => figure(value).replace(/(\.\d*?)0+(e|$)/, "$1$2").replace(/\.(e|$)/, "$1");

export const modeRange = ({ first, count }) => (count > 1 ? `modes ${first}–${first + count - 1}` : `mode ${first}`);

const slopeUnits = { "shack-hartmann": "px", pyramid: "× mean flux", pixels: "× mean flux", slopes: "(own units)" };

export const slopeUnit = (sensor) => slopeUnits[sensor.type] ?? "";
