// Tells of alarms outside their list: by the window's border, the tab's title and icon, a sound and a notification.

import { load, store } from "./storage.js";
import { byId } from "./text.js";

const soundEveryMs = 4000;
const iconOf = (paths) => "data:image/svg+xml," +
  encodeURIComponent(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">${paths}</svg>`);
const alarmIcon = iconOf('<path d="M8 0l8 15H0z" fill="#e0241b"/><path d="M7 5h2v5H7zm0 6h2v2H7z" fill="#fff"/>');
const quietIcon = iconOf('<path d="M2 4h12M8 4v7q0 3 4 2" fill="none" stroke="#4a9ad0" stroke-width="2"/>');

let subject = [];
let audio = null;
let soundDueMs = 0;
let notification = null;

/** The tab's title after the word of an alarm. */
export const setSubject = (...parts) => (subject = parts);

function sound() {
  if (!audio || !byId("sound").checked) return;
  const tone = new OscillatorNode(audio, { type: "triangle", frequency: 880 });
  tone.frequency.setValueAtTime(660, audio.currentTime + 0.2);
  tone.connect(new GainNode(audio, { gain: 0.3 })).connect(audio.destination);
  tone.start();
  tone.stop(audio.currentTime + 0.4);
  soundDueMs = performance.now() + soundEveryMs;
}

/** One at a time, and only to someone who is elsewhere. */
function notify([alarm]) {
  const isElsewhere = document.hidden || !document.hasFocus();
  if (!alarm) {
    notification?.close();
    notification = null;
  } else if (!notification && isElsewhere && window.Notification?.permission === "granted") {
    notification = new Notification(document.title, { body: alarm.text, requireInteraction: true });
    notification.onclick = () => focus();
  }
}

/** Called with each poll, which also times the sound: a hidden tab's interval timers may run only once a minute. */
export function signal(hasAlarms, unacknowledged) {
  const isNew = unacknowledged.length > 0;
  document.body.classList.toggle("unacknowledged", isNew);
  const word = isNew ? `ALARM (${unacknowledged.length} new)` : hasAlarms && "ALARM";
  document.title = [word, ...subject, "tau0"].filter(Boolean).join(" · ");
  const icon = hasAlarms ? alarmIcon : quietIcon;
  if (byId("icon").href !== icon) byId("icon").href = icon;
  if (isNew && performance.now() >= soundDueMs) sound();
  notify(unacknowledged);
}

function showPermissions() {
  byId("sound-blocked").hidden = audio !== null || !byId("sound").checked;
  byId("allow-notifications").hidden = !isSecureContext || window.Notification?.permission !== "default";
}

// A browser plays no sound until the page has had a click or a key.
for (const type of ["click", "keyup"]) {
  addEventListener(type, () => {
    if (navigator.userActivation?.hasBeenActive !== false) audio ??= new AudioContext();
    showPermissions();
  }, { capture: true });
}
byId("sound").checked = load("localStorage", "sound") !== "false";
byId("sound").addEventListener("change", ({ target }) => {
  store("localStorage", "sound", target.checked);
  sound(); // So that the speakers can be tried.
});
byId("allow-notifications").addEventListener("click", () => Notification.requestPermission().then(showPermissions));
showPermissions();
