"""Which EPICS records a controller has, and their present values. docs/epics.md lists them."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from ._changes import applies, live_keys
from ._controller import Controller
from ._documents import Status, System
from ._errors import InputError, RestartError, StateError

NO_ALARM, MINOR, MAJOR, INVALID = range(4)
LOOP_ACTIONS = {"open": Controller.open_loop, "closed": Controller.close_loop, "hold": Controller.hold_loop}
LOOP_SEVERITIES = {"open": NO_ALARM, "closed": NO_ALARM, "hold": MINOR, "parked": MAJOR}
FLAG_STATES = ("false", "true")

Key = Mapping[str, Any]
"""A row of _live_keys.json."""


@dataclasses.dataclass(frozen=True)
class Record:
    """Two are equal if one EPICS record can serve both. A `value` of None is undefined."""

    name: str
    meaning: str
    value: Any = dataclasses.field(compare=False)
    kind: Literal["number", "whole", "choice", "text", "long text", "vector"] = "number"
    unit: str = ""
    least: float | None = None
    most: float | None = None
    length: int = 1
    states: tuple[str, ...] = ()
    severity: int = dataclasses.field(default=NO_ALARM, compare=False)
    write: Callable[[Any], object] | None = dataclasses.field(default=None, compare=False)
    """Only a set-point has it."""


# The IOC's own two.
CONNECTED = Record("connected", "Whether the controller answers", 1, "choice", states=FLAG_STATES)
REFUSAL = Record("refusal", "Why the last write that failed did so", "", "long text")


def state_of(states: tuple[str, ...], number: int) -> str:
    if number >= len(states):
        raise InputError(f"found {number}, but needs 0 to {len(states) - 1}, for {', '.join(states)}")
    return states[number]


def loop_records(rtc: Controller, status: Status) -> Iterator[Record]:
    loop, actions, states = status["loop"], tuple(LOOP_ACTIONS), tuple(LOOP_SEVERITIES)
    yield Record(
        "loop",
        "Opens, closes or holds the loop",
        actions.index("open" if loop == "parked" else loop),
        "choice",
        states=actions,
        write=lambda number: LOOP_ACTIONS[state_of(actions, number)](rtc),
    )
    yield Record(
        "loop_RBV", "The loop's state", states.index(loop), "choice", states=states, severity=LOOP_SEVERITIES[loop]
    )
    yield Record("reason", "Why the loop is in its state", status["reason"], "long text")


def status_records(status: Status) -> Iterator[Record]:
    alarms = [alarm["text"] for alarm in status["alarms"]]
    severity = MAJOR if alarms else NO_ALARM
    yield Record("alarms", "How many alarms are active", len(alarms), "whole", severity=severity)
    yield Record("alarm_text", "The active alarms, one on each line", "\n".join(alarms), "long text", severity=severity)
    yield Record("label", "The configuration's label", status["label"], "text")
    yield Record("run", "Tells this run from others", status["run"], "text")
    yield Record("version", "The parameter set's version", status["version"], "whole")
    yield Record("frame", "The newest frame number", status["frame"], "whole")
    for outcome, count in status["frames"].items():
        yield Record(f"frames:{outcome}", f"The count of frames: {outcome}", count, "whole")
    yield Record("residual", "The rms slope of the last frame sent", status["residual"])
    yield Record("age", "The time since the last frame was sent", status["age_s"], unit="s")
    for origin, latency in status["latency_us"].items():
        yield Record(f"latency:{origin}", f"From the {origin.replace('_', ' ')} to the command", latency, unit="us")
    yield Record("dark_windows", "How many subapertures are dark", status["dark_windows"], "whole")
    for index, sensor in enumerate(status["sensors"]):
        yield Record(f"sensors:{index}:flux", "The mean flux of its subapertures", sensor["flux"], unit="counts")
        yield Record(f"sensors:{index}:state", "Whether the loop uses it", sensor["state"], "text")
    for index, mirror in enumerate(status["mirrors"]):
        count = mirror["saturated"]
        name, severity = f"mirrors:{index}:saturated", MINOR if count else NO_ALARM
        yield Record(name, "How many actuators are saturated", count, "whole", severity=severity)


def vector_length(key: Key, system: System, entry: Mapping[str, Any]) -> int:
    """0 for a number, an image or a matrix, and for a key that this system lacks."""
    length: int
    match key["type"], key.get("shape"):
        case "per_mode", _:
            length = system["modes"]
        case "coefficients", _:
            length = key["most"]
        case "range", _:
            length = 2 * entry["actuators"]
        case ("actuator_mask", _) | (_, "actuators"):
            length = entry["actuators"]
        case _, "its mirror's actuators":
            length = system["mirrors"][entry["mirror"]]["actuators"]
        case _, "this sensor's slopes":
            length = entry["slopes"]
        case _, "this sensor's subapertures":
            length = len(entry["sites"])
        case _:
            length = 0
    return length


def keys_of(system: System) -> Iterator[tuple[str, Key, int]]:
    """Each key of the table for each entry of its list, and those of the plug-ins: its name, row and vector length."""
    lists: Mapping[str, Any] = system
    for key in live_keys():
        entries: list[Any] = lists[key["list"]] if key["list"] else [system]
        for index, entry in enumerate(entries):
            name = f"{key['list']}[{index}].{key['name']}" if key["list"] else key["name"]
            if applies(key, entry):
                yield name, key, vector_length(key, system, entry)
    for index, plugin in enumerate(system["plugins"]):
        for own in plugin["parameters"]:
            shape = own["shape"]
            key = own | {"type": "array" if shape else "number", "meaning": f"A parameter of {plugin['name']}."}
            yield f"plugins[{index}].parameters.{own['name']}", key, shape[0] if len(shape) == 1 else 0


def setting_of(key: Key, value: Any) -> Any:
    """What `Controller.set` takes for the value of a set-point."""
    if "nullable" in key and np.array_equal(np.ravel(value), [math.inf]):
        return None
    if isinstance(value, np.ndarray):
        if len(value) == 1 and key["type"] in ("per_mode", "array_or_number"):
            return value[0]
        return value.reshape(2, -1) if key["type"] == "range" and len(value) > 2 and len(value) % 2 == 0 else value
    if key["type"] == "flag":
        return state_of(FLAG_STATES, value) == "true"
    return int(value) if key["type"] == "whole" and value.is_integer() else value


def write_key(rtc: Controller, name: str, key: Key, value: Any) -> None:
    rtc.set({name: setting_of(key, value)})


def key_records(rtc: Controller, name: str, key: Key, length: int, value: Any) -> Iterator[Record]:
    fields: dict[str, Any] = {"unit": key.get("unit", "")}
    if key["type"] != "coefficients":  # Their range is that of their count.
        fields |= {"least": key.get("least"), "most": key.get("most")}
    if length:
        fields |= {"kind": "vector", "length": length}
    elif key["type"] == "flag":
        fields = {"kind": "choice", "states": FLAG_STATES}
    else:
        fields["kind"] = key["type"]
    if value is None and "nullable" in key:
        value = math.inf
    record = name.replace("[", ":").replace("]", "").replace(".", ":")
    yield Record(record, key["meaning"], value, write=functools.partial(write_key, rtc, name, key), **fields)
    yield Record(record + "_RBV", key["meaning"], value, **fields)


def vector_of(rtc: Controller, name: str) -> Any:
    try:
        return rtc.get(name).reshape(-1)
    except InputError:  # It is not set.
        return np.empty(0, np.float32)


def parameter_records(rtc: Controller, status: Status) -> Iterator[Record]:
    for kind in ("sensors", "mirrors", "blocks", "offsets"):
        for index, entry in enumerate(status[kind]):
            yield Record(f"{kind}:{index}:name", "Its name in the configuration", entry["name"], "text")
    for name, key, length in keys_of(rtc.system()):
        if length:
            yield from key_records(rtc, name, key, length, vector_of(rtc, name))
        elif name in status["parameters"]:
            yield from key_records(rtc, name, key, 0, status["parameters"][name])


class RecordReader:
    """It reads the parameters again only when their version or the run has changed."""

    def __init__(self, rtc: Controller) -> None:
        self._rtc = rtc
        self._version: tuple[str, int] | None = None
        self._parameters: list[Record] = []

    def read(self) -> list[Record]:
        status = self._rtc.status()
        if status["ended"]:
            raise StateError("the run has ended")
        if self._version != (version := (status["run"], status["version"])):
            parameters = list(parameter_records(self._rtc, status))
            if self._rtc.status()["run"] != status["run"]:
                raise RestartError("another run has started")
            self._version, self._parameters = version, parameters
        return [*loop_records(self._rtc, status), *status_records(status), *self._parameters]
