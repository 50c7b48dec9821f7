"""Builds the example plug-ins and those of tests/plugins, and puts them into a bench's configuration."""

import functools
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CENTROID, INTEGRATOR = (ROOT / f"docs/examples/{name}_plugin.c" for name in ("centroid", "integrator"))
ANY_SENSOR, FAULTY, REMEMBERING = (ROOT / f"tests/plugins/{name}.c" for name in ("any_sensor", "faulty", "remembering"))
FAULTS = ["none", "nan", "unwritten", "refusal", "huge", "overflow", "slowness", "hang"]


@functools.cache
def compiled(source, *options):
    """Return the library of a file, or of a text."""
    text = source.read_text() if isinstance(source, Path) else source
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-shared", "-fPIC", f"-I{ROOT}/rtc/model", *options, "-xc", "-", "-o", f"{folder}/made.so"]
        subprocess.run(command, input=text, text=True, check=True)
        return Path(folder, "made.so").read_bytes()


def add_plugin(bench, source, name="own", *, options=(), **keys):
    (bench.folder / f"{name}.so").write_bytes(compiled(source, *options))
    bench.config.setdefault("plugins", []).append({"name": name, "library": f"{name}.so", **keys})


def add_faulty(bench, stage, **keys):
    add_plugin(bench, FAULTY, options=("-DMEASURES",) if stage == "measure" else (), **keys)


def fault(name):
    return {"plugins.own.parameters.fault": FAULTS.index(name)}
