"""What each example plug-in adds to the frame and the tail, beside the built-in stage that it repeats.

Usage: scripts/benchmark plugins [OPTION OF tau0 bench...]
"""

import subprocess
import sys
import tempfile

from harness import PROGRAM, Bench
from plugin_libraries import CENTROID, INTEGRATOR, add_plugin


def main(*options):
    for preset in ("bench-sh", "vlt-sh"):
        with tempfile.TemporaryDirectory() as folder, Bench(folder, preset) as bench:
            for name, source in (("centroid", CENTROID), ("integrator", INTEGRATOR)):
                add_plugin(bench, source, name, options=("-O3", "-march=native"))
            bench.save().rename(bench.folder / f"{preset}.json")
            command = [PROGRAM, "bench", f"{preset}.json", "--engine=cpu", "--precision=f32", *options]
            subprocess.run(command, cwd=folder, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
