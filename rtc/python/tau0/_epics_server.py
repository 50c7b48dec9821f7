"""Serves records over Channel Access, with pythonSoftIOC. EPICS allows one server in a process, with fixed records."""

import ctypes
import logging
import math
import os
import textwrap
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from epicscorelibs.ioc import dbCore
from softioc import alarm, asyncio_dispatcher, builder, softioc

from ._epics_records import CONNECTED, INVALID, MAJOR, NO_ALARM, REFUSAL, Record
from ._errors import Error, InputError, LinkError

NAME_BYTES, TEXT_BYTES, LONG_TEXT_BYTES = 60, 39, 2047
DIGITS = 4

log = logging.getLogger("tau0.epics")


def clipped(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def epics_value(record: Record) -> Any:
    if record.kind in ("text", "long text"):
        return clipped(record.value, TEXT_BYTES if record.kind == "text" else LONG_TEXT_BYTES)
    return record.value


def build(name: str, record: Record, **fields: Any) -> Any:
    """A set-point gets no drive limits, since EPICS would clamp a wrong value to them, and write that."""
    if len(name) > NAME_BYTES:
        raise InputError(f"{name} has {len(name)} characters, but EPICS allows {NAME_BYTES}", "shorten the prefix")
    is_output = record.write is not None
    meaning = record.meaning.partition(". ")[0].rstrip(".").replace("±", "+/-").encode("ascii", "replace").decode()
    fields["DESC"] = textwrap.shorten(meaning, TEXT_BYTES, placeholder="...")
    display = {"EGU": record.unit, "LOPR": record.least, "HOPR": record.most}
    match record.kind:
        case "number" | "whole":  # Channel Access has no integer of over 31 bits, and would cut off a fraction.
            digits = DIGITS if record.kind == "number" else 0
            return (builder.aOut if is_output else builder.aIn)(name, PREC=digits, **display, **fields)
        case "choice":
            return (builder.mbbOut if is_output else builder.mbbIn)(name, *record.states, **fields)
        case "vector":
            make = builder.WaveformOut if is_output else builder.WaveformIn
            return make(name, length=record.length, datatype=np.float32, PREC=DIGITS, **display, **fields)
        case "text":
            return builder.stringIn(name, **fields)
        case "long text":
            return builder.longStringIn(name, length=LONG_TEXT_BYTES + 1, **fields)


class Readback:
    def __init__(self, name: str, record: Record, **fields: Any) -> None:
        self._epics = build(name, record, **fields)
        self._shown: tuple[Any, int, int] = (self._epics.get(), -1, -1)
        self.show(record, math.inf)

    def show(self, record: Record, read_at: float) -> None:
        """`read_at` is the monotonic time at which the controller was asked."""
        if record.value is None:
            self._update(self._shown[0], INVALID, alarm.UDF_ALARM)
        else:
            self._update(epics_value(record), record.severity, alarm.STATE_ALARM if record.severity else NO_ALARM)

    def invalidate(self) -> None:
        self._update(self._shown[0], INVALID, alarm.COMM_ALARM)

    def _update(self, value: Any, severity: int, status: int) -> None:
        if (severity, status) != self._shown[1:] or not np.array_equal(value, self._shown[0]):
            self._shown = (value, severity, status)
            self._epics.set(value, severity=severity, alarm=status)


class SetPoint(Readback):
    """It follows the controller, like a readback. A client's write ends when the controller has taken or refused it."""

    def __init__(self, name: str, record: Record, refusal: Readback, written: threading.Event) -> None:
        assert record.write is not None
        self._name, self._write, self._refusal, self._written = name, record.write, refusal, written
        self._follower = threading.current_thread()
        self._written_at = -math.inf
        super().__init__(name, record, validate=self._process, always_update=True)

    def show(self, record: Record, read_at: float) -> None:
        if read_at > self._written_at:  # Else it may be the value from before that write.
            super().show(record, read_at)

    def _process(self, epics: Any, value: Any) -> bool:
        """EPICS calls it with the record locked, in the thread that wrote. With False, the old value stays."""
        if threading.current_thread() is self._follower:
            self._shown = (value, *self._shown[1:])  # A client may have written while it waited for the lock.
            epics.set(value, process=False, severity=self._shown[1], alarm=self._shown[2])
            return True
        self._written_at = math.inf
        try:
            if self._shown[2] == alarm.COMM_ALARM:
                raise LinkError("the controller is not connected")
            self._write(value)
        except Error as error:
            log.warning("%s: %s", self._name, error)
            self._refusal.show(replace(REFUSAL, value=f"{self._name}: {error}"), math.inf)
            epics.set(epics.get(), process=False, severity=max(MAJOR, self._shown[1]), alarm=alarm.WRITE_ALARM)
            return False
        else:
            self._shown = (value, NO_ALARM, NO_ALARM)
            epics.set(value, process=False)
            return True
        finally:
            self._written_at = time.monotonic()
            self._written.set()


class Server:
    """Call its methods from the thread that made it. What that thread shows is never written to the controller."""

    def __init__(self, prefix: str, records: Sequence[Record], access_file: Path | None) -> None:
        self.written = threading.Event()
        """Set after each write of a client."""
        self._connected = Readback(prefix + CONNECTED.name, CONNECTED)
        refusal = Readback(prefix + REFUSAL.name, REFUSAL)
        self._served = [
            Readback(prefix + record.name, record)
            if record.write is None
            else SetPoint(prefix + record.name, record, refusal, self.written)
            for record in records
        ]
        builder.LoadDatabase()
        if access_file is not None:
            dbCore.asSetFilename(os.fsencode(access_file.absolute()))
        softioc.iocInit(asyncio_dispatcher.AsyncioDispatcher(), enable_pva=False)
        if not ctypes.c_int.in_dll(dbCore, "interruptAccept").value:  # pythonSoftIOC drops the status of iocInit.
            raise Error("EPICS did not start, for the reason above")

    def show(self, records: Sequence[Record], read_at: float) -> None:
        for served, record in zip(self._served, records, strict=True):
            served.show(record, read_at)
        self._connected.show(CONNECTED, read_at)

    def invalidate(self) -> None:
        # The set-points come last, since a write that waits for the controller keeps its record locked.
        self._connected.show(replace(CONNECTED, value=0, severity=MAJOR), math.inf)
        for served in sorted(self._served, key=lambda served: isinstance(served, SetPoint)):
            served.invalidate()
