// The list of alarms: those that stand, and those that have ended but are not acknowledged.

import { signal } from "./signals.js";
import { load, store } from "./storage.js";
import { byId, make, makeTime } from "./text.js";

/** An alarm that comes again differs only in its numbers. Those in a name or an address do tell alarms apart. */
const kindOf = ({ text }) => text.replace(/("[^"]*")| \(?\d[\d.,]*( times)?/g, "$1");
const idOf = (alarm) => `${alarm.utc} ${kindOf(alarm)}`;
const now = (text) => ({ utc: new Date().toISOString(), text });

const saved = JSON.parse(load("sessionStorage", "alarms")) ?? {};
/** By kind, the newest `utc` and `text`, and the `count` since the last acknowledgement. */
const unacknowledged = new Map(saved.unacknowledged);
/** The alarms and alarm events of the last status, so that none is raised twice. */
let known = saved.known ?? { alarms: [], events: [] };
let standing = [];
let linkAlarm = null;
let shown = "";

function raise(alarm, added = 1) {
  const kind = kindOf(alarm);
  const count = Math.max(1, (unacknowledged.get(kind)?.count ?? 0) + added);
  unacknowledged.set(kind, { utc: alarm.utc, text: alarm.text, count });
}

function makeRow({ utc, text, count, state }) {
  const row = make("li", "");
  row.dataset.state = state;
  row.append(make("strong", state === "ended" ? "Alarm, ended" : "Alarm"), makeTime(utc), make("span", text));
  if (count > 1) row.append(make("small", `raised ${count} times`));
  if (state === "acknowledged") row.append(make("small", "acknowledged"));
  return row;
}

function show() {
  const active = linkAlarm ? [linkAlarm, ...standing] : standing;
  const activeKinds = new Set(active.map(kindOf));
  const ended = [...unacknowledged].filter(([kind]) => !activeKinds.has(kind)).map(([, alarm]) => alarm);
  const rows = active.map((alarm) => {
    const count = unacknowledged.get(kindOf(alarm))?.count;
    return { ...alarm, count, state: count ? "new" : "acknowledged" };
  });
  rows.push(...ended.sort((a, b) => b.utc.localeCompare(a.utc)).map((alarm) => ({ ...alarm, state: "ended" })));
  document.body.classList.toggle("alarmed", active.length > 0);
  byId("acknowledge").hidden = unacknowledged.size === 0;
  signal(rows.length > 0, rows.filter(({ count }) => count));
  const text = JSON.stringify({ rows, known, unacknowledged: [...unacknowledged] });
  if (text === shown) return; // Else a screen reader would announce each alarm again.
  store("sessionStorage", "alarms", shown = text);
  byId("alarms").replaceChildren(...rows.map(makeRow));
}

/** An alarm that came and went between two statuses is in the history. */
export function takeAlarms({ alarms, alarm_history: alarmEvents }) {
  for (const event of alarmEvents) if (!known.events.includes(idOf(event))) raise(event);
  for (const alarm of alarms) if (!known.alarms.includes(idOf(alarm))) raise(alarm, 0); // Its event has counted it.
  known = { alarms: alarms.map(idOf), events: alarmEvents.map(idOf) };
  standing = alarms;
}

/** An alarm of the page's own, which has ended already. */
export const raiseOnce = (text) => raise(now(text));

/** Shows all alarms. `linkFault` is a text that stands as one more, or null. */
export function showAlarms(linkFault) {
  if (!linkFault) linkAlarm = null;
  else if (linkFault !== linkAlarm?.text) raise(linkAlarm = now(linkFault));
  show();
}

byId("acknowledge").addEventListener("click", () => {
  unacknowledged.clear();
  show();
});
