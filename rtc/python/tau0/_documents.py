"""The types of the controller's answers, which are plain dictionaries. docs/control.md explains the keys."""

from typing import Any, TypedDict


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


class Alarm(TypedDict):
    utc: str
    text: str


class Event(Alarm):
    kind: str


class SensorStatus(TypedDict):
    name: str
    ever_dark: int
    most_dark: list[list[int]]


class MirrorStatus(TypedDict):
    name: str
    range: list[float]
    saturated: int
    saturated_mask: str
    ever_saturated: int
    most_saturated: list[list[int]]


class Compression(TypedDict):
    """The form that a compressed matrix has, and the relative error of its product."""

    form: str
    bytes: int
    error: float


class Status(Receipt):
    """The loop at one moment."""

    run: str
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
    parameters: dict[str, Any]
    compression: Compression | None
    recording: Progress | None
    max_body_bytes: int
    alarms: list[Alarm]
    events: list[Event]


class Sensor(TypedDict):
    name: str
    type: str
    width: int
    height: int
    pixel_type: str
    window: int
    pupils: list[list[int]]
    first_slope: int
    slopes: int
    sites: list[list[int]]


class Mirror(TypedDict):
    name: str
    first_actuator: int
    actuators: int


class System(TypedDict):
    """What stays fixed during a run."""

    format: int
    run: str
    label: str
    engine: str
    engine_detail: str
    rate_hz: float
    lock_step: bool
    precision: str
    slopes: int
    actuators: int
    max_disturbance_rows: int
    budget: dict[str, Any]
    sensors: list[Sensor]
    mirrors: list[Mirror]
