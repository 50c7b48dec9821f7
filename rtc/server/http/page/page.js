// The live page. It polls the status, begins anew with each run that it finds, and says how the link stands.

import { raiseOnce, showAlarms, takeAlarms } from "./alarms.js";
import { connectCalibration, resetCalibration } from "./calibration.js";
import { Refusal, NoAnswer, getDocument, hasToken, setToken, takeTokenFromAddress } from "./client.js";
import { connectControls, resetControls } from "./controls.js";
import { Feed, sleep } from "./feed.js";
import { Maps } from "./maps.js";
import { ModeView } from "./modes.js";
import { drawPlots } from "./plots.js";
import { connectRecording, resetRecording } from "./recording.js";
import { setSubject } from "./signals.js";
import { StatusView } from "./status.js";
import { byId, setText } from "./text.js";

const statusEveryMs = 400;
const retryEveryMs = 1000;
const drawEveryMs = 100;
const linkAlarmAfterMs = 2000; // One lost request, or a change of geometry, is no alarm.
const linkFaults = {
  ended: "the run has ended",
  unreachable: "the controller has stopped answering",
  locked: "the controller refuses this page",
  refused: "the controller refuses this page",
};
const endedText = "The run has ended. This page takes up the next one at this address.";

let run = null;
let liveMs = Infinity;
let isDrawingDue = false;
let pollNow = () => {};

const isLive = () => document.body.dataset.link === "live";

/** The link is `live`, `ended`, `unreachable`, `locked` or `refused`. */
function showLink(link, trouble = "") {
  const wasLocked = !byId("token-form").hidden;
  document.body.dataset.link = link;
  setText(byId("link"), link);
  setText(byId("trouble"), trouble);
  byId("trouble").hidden = isLive();
  byId("controls").disabled = byId("parts").disabled = byId("actions").disabled = !isLive();
  byId("token-form").hidden = link !== "locked";
  if (link === "locked" && !wasLocked) byId("token").focus();
  if (isLive()) liveMs = performance.now();
  setSubject(isLive() ? run.status.loop : link, run?.system.label);
  showAlarms(performance.now() - liveMs > linkAlarmAfterMs ? linkFaults[link] : null);
}

function showFailure(error) {
  if (error instanceof Refusal && error.status === 401) {
    showLink("locked", hasToken() ? "The token is wrong." : "This controller needs a token.");
  } else if (error instanceof Refusal) {
    showLink("refused", `The controller refuses this page: ${error.message}`);
  } else if (run?.hasEnded) {
    showLink("ended", endedText);
  } else {
    const since = run ? ` The page shows it as it was at ${run.receivedAt.toISOString().slice(11, 19)} UTC.` : "";
    showLink("unreachable", `The controller does not answer. It may have ended, or the loop may still run.${since}`);
  }
  if (!(error instanceof Refusal || error instanceof NoAnswer)) reportError(error);
}

function requestDrawing() {
  if (isDrawingDue || !run) return;
  isDrawingDue = true;
  setTimeout(() => requestAnimationFrame(() => {
    isDrawingDue = false;
    const history = run.feed.histories[byId("span").selectedIndex];
    if (isLive()) run.plotEndMs = history.nowMs(); // Else the last seconds would scroll away.
    run.maps.draw(run.feed, run.status);
    run.modes?.draw();
    drawPlots(run.system, history, run.plotEndMs);
  }), drawEveryMs);
}

function begin(system) {
  run?.feed.stop();
  if (["closed", "hold"].includes(run?.status.loop)) raiseOnce("a new run has replaced one whose loop was not open");
  const feed = new Feed(system);
  const maps = new Maps(system, requestDrawing);
  run = { system, feed, maps, view: new StatusView(system), plotEndMs: null, hasEnded: false };
  run.modes = system.modes > 0 ? new ModeView(system, feed, requestDrawing) : null;
  byId("modal").hidden = !run.modes;
  feed.wantsPixels = byId("wants-pixels").checked = true;
  resetControls();
  resetCalibration();
  resetRecording();
  byId("loop-panel").hidden = document.querySelector("main").hidden = false;
  feed.follow(() => {
    if (feed.hasEnded) {
      run.hasEnded = true;
      showLink("ended", endedText);
      pollNow(); // For the last events, while it still answers.
    }
    requestDrawing();
  });
}

async function poll() {
  const status = await getDocument("status");
  if (status.run !== run?.system.run) {
    const system = await getDocument("system");
    if (system.run !== status.run) return;
    begin(system);
  }
  Object.assign(run, { status, receivedAt: new Date(), hasEnded: run.hasEnded || status.ended });
  for (const history of run.feed.histories) history.addFluxes(status);
  takeAlarms(status);
  run.view.show(status);
  if (run.hasEnded) showLink("ended", endedText);
  else showLink("live");
  requestDrawing();
}

byId("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  event.target.reset();
  pollNow();
});
byId("wants-pixels").addEventListener("change", (event) => {
  Object.assign(run.feed, { wantsPixels: event.target.checked, picture: null });
});
addEventListener("change", requestDrawing);
addEventListener("resize", requestDrawing);
addEventListener("hashchange", takeTokenFromAddress);
document.addEventListener("visibilitychange", () => pollNow());
for (const connect of [connectControls, connectCalibration, connectRecording]) connect(() => pollNow());
takeTokenFromAddress();

for (;;) {
  const asked = new Promise((resolve) => (pollNow = resolve));
  await poll().catch(showFailure);
  await Promise.race([asked, sleep(isLive() ? statusEveryMs : retryEveryMs)]);
}
