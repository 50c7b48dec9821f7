"""What `tau0 calibrate reconstructor` costs at elt-scao-sh size, beside a bare sgesdd of the same matrix.

Both get the system's OpenBLAS, with the same kernel and number of threads. tau0's time is that of the whole command,
with its files. The exit status is 1 if it takes more than 1.5 times the call, or more memory than 5 matrices.

Usage: python tests/benchmark/inversion_benchmark.py build/tau0 [--scale 0.33] [--threads N] [--cpu-time]
"""

import argparse
import ctypes
import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from astropy.io import fits

SLOPES, ACTUATORS = 9232, 5318


def round_grid(count):
    """Return x and y of so many places of a square grid that fill a disc of radius 1."""
    side = int(1.2 * count**0.5) + 2
    places = (np.indices((side, side)).reshape(2, -1) - (side - 1) / 2).astype(np.float32)
    return places[:, np.sort(np.argsort(np.hypot(*places))[:count])] / np.float32((count / np.pi) ** 0.5)


def write_matrix(path, slopes, actuators):
    """A Shack-Hartmann's response to Gaussian actuators, with noise, and none of them dead."""
    pitch = (np.pi / actuators) ** 0.5
    x, y = (round_grid(slopes // 2)[:, :, None] - round_grid(actuators)[:, None]) / pitch
    heights = 0.3 ** np.minimum(x**2 + y**2, 40)
    matrix = np.vstack([x * heights, y * heights])
    np.save(path, matrix + 1e-4 * np.random.default_rng(1).standard_normal(matrix.shape, np.float32))


def bare_svd(path, clock):
    """Return the seconds of the call alone, the singular values, and the library's name."""
    library = ctypes.CDLL("libopenblas.so.0")
    matrix = np.asfortranarray(fits.getdata(path, memmap=False), np.float32)
    rows, columns = matrix.shape
    values, left, right = (np.empty(size, np.float32) for size in (columns, rows * columns, columns * columns))
    whole_work, status = np.empty(8 * columns, np.int32), np.zeros(1, np.int32)

    def call(work, size):
        arguments = (rows, columns, matrix, rows, values, left, rows, right, columns, work, size, whole_work, status)
        arrays = [np.array([value], np.int32) if isinstance(value, int) else value for value in arguments]
        library.sgesdd_(b"S", *(array.ctypes for array in arrays), ctypes.c_size_t(1))
        assert status[0] == 0

    call(wanted := np.empty(1, np.float32), -1)
    work = np.empty(int(wanted[0] * 1.001), np.float32)
    start = clock()
    call(work, len(work))
    seconds = clock() - start
    library.openblas_get_config.restype = ctypes.c_char_p
    return seconds, values, library.openblas_get_config().decode()


def widest_kernel():
    """The choice of rtc/algebra."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return "SkylakeX" if {"avx512vl", "avx512bw"} <= flags else "Zen" if {"avx2", "fma"} <= flags else None


def apart(function, *arguments):
    """A child starts with its parent's peak of memory, so this process must stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program")
    parser.add_argument("--scale", type=float, default=1, help="of each side of the matrix")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; implies one thread")
    options = parser.parse_args()
    threads = 1 if options.cpu_time else options.threads
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    if kernel := widest_kernel():
        os.environ.setdefault("OPENBLAS_CORETYPE", kernel)
    slopes, actuators = 2 * round(SLOPES / 2 * options.scale), round(ACTUATORS * options.scale)

    with tempfile.TemporaryDirectory() as folder:
        matrix, out, denoised = (f"{folder}/{name}" for name in ("interaction.npy", "matrix.fits", "denoised.fits"))
        apart(write_matrix, matrix, slopes, actuators)
        command = [options.program, "calibrate", "reconstructor", matrix, "--out", out, "--save-denoised", denoised]
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(options.program, command, os.environ), 0)
        ours_s = usage.ru_utime + usage.ru_stime if options.cpu_time else time.perf_counter() - start
        assert status == 0
        bare_s, values, library = apart(
            bare_svd, denoised, time.process_time if options.cpu_time else time.perf_counter
        )
        report = json.loads(Path(out + ".json").read_text())
    np.testing.assert_allclose(report["singular_values"], values, atol=1e-4 * values[0])

    matrices = 1024 * usage.ru_maxrss / (4 * slopes * actuators)
    print(f"{slopes} slopes, {actuators} actuators, {threads} thread(s), {library}")
    print(f"time: {ours_s:.1f} s, which is {ours_s / bare_s:.2f} times sgesdd's {bare_s:.1f} s")
    print(f"peak memory: {1024 * usage.ru_maxrss / 1e6:.0f} MB, which is {matrices:.2f} times the matrix")
    return int(ours_s > 1.5 * bare_s or matrices > 5)


if __name__ == "__main__":
    sys.exit(main())
