"""What the tests of tau0 calibrate share: a controller on a numpy bench."""

import json

import numpy as np
import tau0
from astropy.io import fits
from harness import HANG_LIMIT_S, eventually
from numpy_optics import Optics


def error_of(measured, truth):
    return np.linalg.norm(measured - truth) / np.linalg.norm(truth)


class Lab:
    """Change `optics` and `bench.config` first, and then call `start`."""

    def __init__(self, bench):
        self.bench = bench
        self.folder = bench.folder
        self.optics = None
        self.loop = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.optics:
            self.optics.close()
        if self.loop:
            self.controller.popen.kill()  # An orderly end would wait a second for its readers.

    def build(self, *arguments, **options):
        self.optics = Optics(self.bench, *arguments, **options)
        return self.optics

    def start(self, *options):
        optics = self.optics or self.build()
        self.controller = self.bench.run(*options, wrapper=("nice",))
        self.loop = tau0.connect(self.bench.address)
        optics.start()
        return optics

    def set_true_dark(self):
        self.loop.set({"sensors[0].dark": self.optics.cameras[0].dark, "sensors[0].threshold": 6})

    def spawn(self, step, *arguments, **options):
        patience = () if "--timeout" in arguments else ("--timeout", HANG_LIMIT_S)
        words = ("calibrate", step, "--at", self.bench.address, *patience, *arguments)
        return self.bench.spawn(*words, cwd=self.folder, **options)

    def calibrate(self, step, *arguments, status=0):
        return self.spawn(step, *arguments).ends_with(status)

    def calibrate_all(self, *arguments, status=0):
        switches = () if "--keep-dark" in arguments else self.optics.switches()
        return self.calibrate("all", "config.json", "--out", "out", *switches, *arguments, status=status)

    def once_it_says(self, process, words, action):
        """Act before the first frame that the bench makes after the process has said so."""

        def watch():
            if words in process.output():
                self.optics.before_frame = lambda: None
                action()

        self.optics.before_frame = watch

    def array(self, name):
        return fits.getdata(self.folder / name).astype(float)

    def json(self, name):
        return json.loads((self.folder / name).read_text())

    def wait_for_frames(self, count):
        goal = self.optics.number + count
        eventually(lambda: self.optics.number >= goal)

    def is_at_rest(self, base=0):
        self.wait_for_frames(12)
        return all(np.allclose(past[-1], base, atol=1e-6) for past in self.optics.commands)

    def residual_after_closing(self):
        """Of a new aberration that the mirrors can make, as a share of it."""
        optics = self.optics
        before = optics.aberration
        added = optics.responses[0] @ np.random.default_rng(9).normal(size=optics.responses[0].shape[1])
        added *= 0.2 / added.std()
        optics.aberration = before + added
        self.loop.close_loop()
        self.wait_for_frames(100)
        return np.linalg.norm(optics.wavefront_slopes() - before) / np.linalg.norm(added)
