"""Serve a tau0 controller's state and live parameters as EPICS records, over Channel Access."""

import argparse
import importlib.util
import ipaddress
import logging
import os
import re
import signal
import socket
import sys
import time
from pathlib import Path
from typing import NoReturn

from ._controller import Controller, link_to
from ._epics_records import CONNECTED, REFUSAL, Record, RecordReader
from ._errors import Error, InputError, LinkError, RestartError, StateError

READ_ONLY_RULES = Path(__file__).with_name("_read_only.acf")

log = logging.getLogger("tau0.epics")


def prefix(text: str) -> str:
    if not re.fullmatch(r"\w[\w:+<>;\[\]-]*", text, re.ASCII):
        raise argparse.ArgumentTypeError(f'found "{text}", but needs the start of a record name, such as AO:')
    return text


def seconds(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise argparse.ArgumentTypeError(f"found {text}, but needs a time above 0, of at most 3600 s")
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tau0-epics", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("prefix", type=prefix, help="what each record's name starts with, such as AO:")
    add("--at", metavar="ADDRESS:PORT", help="the controller (default: TAU0_AT, or 127.0.0.1:7070)")
    add(
        "--listen",
        metavar="ADDRESS",
        type=ipaddress.IPv4Address,
        default="127.0.0.1",
        help="the IPv4 address to serve on, or 0.0.0.0 for all (default: %(default)s)",
    )
    access = parser.add_mutually_exclusive_group().add_argument
    access("--writable", action="store_true", help="let every client write; by default, none may")
    access("--access-file", metavar="FILE", type=Path, help="let these EPICS access security rules say who may")
    add("--period", metavar="SECONDS", type=seconds, default=0.2, help="between two updates (default: %(default)s)")
    add("--timeout", metavar="SECONDS", type=seconds, default=3, help="of each request (default: %(default)s)")
    add("--list", action="store_true", help="print each record's name and meaning, and serve nothing")
    return parser.parse_args()


def configure_epics(address: ipaddress.IPv4Address) -> None:
    """A site's environment may name its networks for every IOC, but only --listen opens this one to them."""
    try:  # EPICS would wait for ever.
        with socket.socket() as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}", "give an address of this machine") from None
    os.environ["EPICS_CAS_INTF_ADDR_LIST"] = str(address)
    if address.is_loopback:
        os.environ |= {"EPICS_CAS_BEACON_ADDR_LIST": str(address), "EPICS_CAS_AUTO_BEACON_ADDR_LIST": "NO"}
    os.environ["EPICS_ALLOW_POSIX_THREAD_PRIORITY_SCHEDULING"] = "NO"  # No thread of it may preempt the loop.


def first_records(reader: RecordReader, period_s: float) -> list[Record]:
    said = ""
    while True:
        try:
            return reader.read()
        except (LinkError, StateError, RestartError) as error:
            if said != error.message:
                log.warning("waiting: %s", said := error.message)
        time.sleep(period_s)


def serve(reader: RecordReader, options: argparse.Namespace) -> NoReturn:
    if importlib.util.find_spec("softioc") is None:
        raise Error("the IOC needs the package softioc", "install tau0 with its extra, as tau0[epics]")
    if options.access_file is not None and not options.access_file.is_file():
        raise InputError(f"--access-file: there is no file {options.access_file}")
    configure_epics(options.listen)
    from ._epics_server import Server  # EPICS reads some of its environment as it loads.

    served = first_records(reader, options.period)
    server = Server(options.prefix, served, None if options.writable else options.access_file or READ_ONLY_RULES)
    access = "writable" if options.writable else f"by {options.access_file}" if options.access_file else "read-only"
    log.info("ready: %s* on %s, %s", options.prefix, options.listen, access)
    lost = ""
    while True:
        server.written.wait(options.period)
        server.written.clear()
        read_at = time.monotonic()
        try:
            records = reader.read()
        except Error as error:
            server.invalidate()
            if lost != error.message:
                log.warning("disconnected: %s", lost := error.message)
            continue
        if records != served:
            log.info("restarting: the controller now has other sizes or keys")
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        server.show(records, read_at)
        if lost:
            log.info("connected again")
        lost = ""


def main() -> None:
    options = parse_options()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to save.
    try:
        reader = RecordReader(Controller(link_to(options.at, None, options.timeout)))
        if not options.list:
            serve(reader, options)
        for record in [CONNECTED, REFUSAL, *reader.read()]:
            print(f"{options.prefix + record.name:60} {record.meaning}")
    except Error as error:
        log.error("error: %s", error)
        sys.exit(2 if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main()
