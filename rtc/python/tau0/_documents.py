"""The types of the controller's answers, which are plain dictionaries. docs/control.md explains the keys."""

from collections.abc import Mapping
from typing import Any, TypedDict

from ._errors import InputError


class Disturbance(TypedDict):
    first_frame: int
    rows: int
    repeat: int


class Receipt(TypedDict):
    """The parameter set in force after a change."""

    format: int
    version: int
    first_frame: int | None
    loop: str
    reason: str
    disturbance: Disturbance | None


class Counts(TypedDict):
    total: int
    sent: int
    held: int
    dropped: int


class Latency(TypedDict):
    first_pixel: float | None
    last_pixel: float | None


class Progress(TypedDict):
    folder: str
    rows: int


class Recorded(Progress):
    """A recording on the controller's machine. Its frame numbers and its loss are known once it has ended."""

    format: int
    first_frame: int | None
    last_frame: int | None
    loss: str | None


class Alarm(TypedDict):
    utc: str
    text: str


class Event(Alarm):
    kind: str


class SensorStatus(TypedDict):
    name: str
    state: str
    flux: float | None
    ever_dark: int
    most_dark: list[list[int]]


class MirrorStatus(TypedDict):
    name: str
    range: list[float]
    saturated: int
    saturated_mask: str
    ever_saturated: int
    most_saturated: list[list[int]]


class Spread(TypedDict):
    """Of an array with a value for each mode. None is no limit."""

    least: float | None
    median: float | None
    most: float | None


class Block(TypedDict):
    name: str
    first: int
    count: int


class BlockStatus(Block):
    modal_gain: Spread


class OffsetStatus(TypedDict):
    name: str
    rms: float


class SlowUpdate(TypedDict):
    utc: str
    version: int


class SlowLoopStatus(TypedDict):
    kind: str
    sensor: str
    frames: int
    averaged: int
    updates: int
    last: SlowUpdate | None
    offset_rms: float | None


class Compression(TypedDict):
    """The form that a compressed matrix has, and the relative error of its product."""

    form: str
    bytes: int
    error: float


class Status(Receipt):
    """The loop at one moment."""

    run: str
    matrix_without: str | None
    label: str
    engine: str
    ended: bool
    frame: int | None
    frames: Counts
    latency_us: Latency
    residual: float | None
    age_s: float | None
    dark_windows: int | None
    sensors: list[SensorStatus]
    mirrors: list[MirrorStatus]
    blocks: list[BlockStatus]
    offsets: list[OffsetStatus]
    slow_loops: list[SlowLoopStatus]
    parameters: dict[str, Any]
    per_mode: dict[str, Spread]
    compression: Compression | None
    recording: Progress | None
    max_body_bytes: int
    alarms: list[Alarm]
    alarm_history: list[Alarm]
    events: list[Event]


class Sensor(TypedDict):
    name: str
    type: str
    width: int
    height: int
    pixel_type: str
    window: int
    truth: bool
    pupils: list[list[int]]
    rate_divisor: int
    optional: bool
    first_slope: int
    slopes: int
    sites: list[list[int]]
    background_pixels: list[int]


class Mirror(TypedDict):
    name: str
    first_actuator: int
    actuators: int
    sites: list[list[int]] | None


class Offset(TypedDict):
    name: str
    mirror: int


class Plugin(TypedDict):
    name: str
    sensor: int | None
    parameters: list[dict[str, Any]]


class System(TypedDict):
    """What stays fixed during a run."""

    format: int
    run: str
    label: str
    engine: str
    engine_detail: str
    engine_cpus: list[int]
    rate_hz: float
    lock_step: bool
    precision: str
    slopes: int
    actuators: int
    max_disturbance_rows: int
    budget: dict[str, Any]
    sensors: list[Sensor]
    mirrors: list[Mirror]
    modes: int
    blocks: list[Block]
    offsets: list[Offset]
    plugins: list[Plugin]
    record_root: str | None


def index_of(system: Mapping[str, Any], kind: str, name: str) -> int:
    """Of the "block" or the "mirror" with this name, in a `System` or a recording's description."""
    names: list[str] = [entry["name"] for entry in system.get(kind + "s", [])]
    if name not in names:
        raise InputError(f"there is no {kind} {name!r}", f"the configuration has {', '.join(names) or 'none'}")
    return names.index(name)


def modes_of(system: Mapping[str, Any], name: str) -> slice:
    index = index_of(system, "block", name)
    block = system["blocks"][index]
    return slice(block["first"], block["first"] + block["count"])
