"""Operate a tau0 controller, be its telescope, and read its telemetry and recordings. Only these names are public."""

from ._changes import Change
from ._controller import Controller, connect
from ._documents import Receipt, Recorded, Status, System
from ._errors import AccessError, Error, FormatError, GapError, InputError, LinkError, RestartError, StateError
from ._frames import Frame, Frames
from ._launch import launch
from ._law import LawInput, run_law
from ._lock_step import LockStep
from ._recording import Recording
from ._stream import Stream
from ._table import Column, Table

__all__ = [
    "AccessError",
    "Change",
    "Column",
    "Controller",
    "Error",
    "FormatError",
    "Frame",
    "Frames",
    "GapError",
    "InputError",
    "LawInput",
    "LinkError",
    "LockStep",
    "Receipt",
    "Recorded",
    "Recording",
    "RestartError",
    "StateError",
    "Status",
    "Stream",
    "System",
    "Table",
    "connect",
    "launch",
    "run_law",
]
