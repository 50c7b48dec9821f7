"""Drives a headless Chromium through the DevTools protocol, with real mouse and key events."""

import base64
import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import websocket
from harness import HANG_LIMIT_S, eventually

CHROMIUM = shutil.which("chromium")
OPTIONS = [
    "--headless",
    "--no-sandbox",  # A container seldom has the namespaces for it, and only the tests' own pages are opened.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--disable-breakpad",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
]
KEYS = {"Enter": (13, "\r"), " ": (32, " "), "Tab": (9, ""), "Escape": (27, ""), "ArrowLeft": (37, "")}


class Browser:
    """Keeps all of its files in the folder."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._socket = None
        self._calls = 0
        self.events = []

    def __enter__(self):
        self._process = subprocess.Popen(
            [CHROMIUM, *OPTIONS, f"--user-data-dir={self._folder}", "about:blank"],
            env={**os.environ, "XDG_CONFIG_HOME": str(self._folder), "XDG_CACHE_HOME": str(self._folder)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            port, path = eventually(self._address)
            self._socket = websocket.create_connection(
                f"ws://127.0.0.1:{port}{path}",
                HANG_LIMIT_S,
                suppress_origin=True,
                skip_utf8_validation=True,
                http_no_proxy=["127.0.0.1"],
            )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._socket:
            self._socket.shutdown()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _address(self):
        assert self._process.poll() is None, "chromium has ended"
        file = self._folder / "DevToolsActivePort"
        lines = file.read_text().split() if file.exists() else []
        return len(lines) == 2 and lines

    def call(self, method, session=None, **parameters):
        """Return the result, and keep the events that came before it."""
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": parameters}
        self._socket.send(json.dumps(message | ({"sessionId": session} if session else {})))
        while (answer := json.loads(self._socket.recv())).get("id") != self._calls:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]


class Tab:
    """Has storage of its own. Elements are named by CSS selectors."""

    def __init__(self, browser):
        self._browser = browser
        self._target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = browser.call("Target.attachToTarget", targetId=self._target, flatten=True)["sessionId"]
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.resize(1280, 800)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._browser.call("Target.closeTarget", targetId=self._target)

    def call(self, method, **parameters):
        return self._browser.call(method, self._session, **parameters)

    def events(self, method):
        self._browser.call("Browser.getVersion")  # Any call brings in the events before it.
        ours = (event for event in self._browser.events if event.get("sessionId") == self._session)
        return [event["params"] for event in ours if event.get("method") == method]

    def requests(self):
        return [event["request"]["url"] for event in self.events("Network.requestWillBeSent")]

    def errors(self):
        """Return all that the console would show as a warning or worse, each with its source."""
        entries = [event["entry"] for event in self.events("Log.entryAdded")]
        return (
            [(entry["source"], entry["text"]) for entry in entries if entry["level"] in ("warning", "error")]
            + [("exception", event["exceptionDetails"]) for event in self.events("Runtime.exceptionThrown")]
            + [("console", event["args"]) for event in self.events("Runtime.consoleAPICalled")]
        )

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def _load(self, method, **parameters):
        loads = len(self.events("Page.loadEventFired"))
        self.call(method, **parameters)
        eventually(lambda: len(self.events("Page.loadEventFired")) > loads)

    def visit(self, url):
        self._load("Page.navigate", url=url)

    def reload(self):
        self._load("Page.reload")

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def apply(self, selector, function):
        return self.evaluate(f"({function})(document.querySelector({json.dumps(selector)}))")

    def text(self, selector):
        """Return its text if it can be seen, and else an empty one."""
        return self.apply(selector, "e => e?.checkVisibility() ? e.textContent : ''")

    def wait_for(self, selector, text):
        eventually(lambda: text in self.text(selector))

    def is_disabled(self, selector):
        return self.apply(selector, "e => e.matches(':disabled')")

    def click(self, selector, across=0.5, down=0.5):
        """At these shares of its width and height."""
        eventually(lambda: self.apply(selector, "e => e.checkVisibility() && !e.matches(':disabled')"))
        box = self.apply(selector, "e => (e.scrollIntoView({block: 'center'}), e.getBoundingClientRect().toJSON())")
        x, y = box["x"] + box["width"] * across, box["y"] + box["height"] * down
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def type(self, selector, text):
        """Type over what the field has."""
        self.click(selector)
        self.apply(selector, "e => e.select()")
        self.call("Input.insertText", text=text)

    def press(self, key):
        """The key goes to whatever has the focus."""
        code, text = KEYS[key]
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key, text=text, windowsVirtualKeyCode=code)
        self.call("Input.dispatchKeyEvent", type="keyUp", key=key, windowsVirtualKeyCode=code)

    def choose(self, selector, index):
        self.apply(
            selector, f"e => {{ e.selectedIndex = {index}; e.dispatchEvent(new Event('change', {{bubbles: true}})) }}"
        )

    def screenshot(self):
        """Return a PNG file's bytes."""
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
