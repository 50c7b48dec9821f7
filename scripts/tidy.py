"""Runs clang-tidy for scripts/lint, on each unity group of a configured build and on the files that are in none.

What has passed is not checked again, in any checkout, until one of our files in it or its flags change. Units with
changed files go first, so that a finding ends the run early.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

ROOT = Path.cwd()
BUILD = ROOT / "build"
DATABASE = BUILD / "lint"
# How far the analyzer follows one function's paths. Its default of 225000 nearly doubles the time of a cold run.
NODES = os.environ.get("TAU0_ANALYZER_NODES", "25000")
OPTIONS = [
    *(f"--extra-arg={word}" for word in ("-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={NODES}")),
    # GCC 12's std::stable_sort calls a deprecated function. The compiler warns of those that we call.
    "--extra-arg=-Wno-deprecated-declarations",
]
# clang-tidy cannot parse CUDA's own headers. It sees the kernel through the tests' host layer, and the CUDA runtime's
# wrapper only in a group, which it is in where the toolkit is installed.
NEEDS_CUDA = re.compile("device_(runtime|queue)")


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).replace(str(ROOT), "").encode()).hexdigest()


@functools.cache
def file_digest(path: Path) -> str:
    return digest(str(path), path.read_text())


@functools.cache
def includes(path: Path) -> set[Path]:
    """Return our files that it names, whatever the conditions around them."""
    names = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE)
    candidates = (folder / name for name in names for folder in (path.parent, ROOT))
    return {candidate.resolve() for candidate in candidates if candidate.is_file()}


def reachable_files(path: Path) -> list[Path]:
    found: set[Path] = set()
    pending = {path}
    while pending:
        found |= pending
        pending = {header for file in pending for header in includes(file)} - found
    return sorted(found)


@dataclass
class Unit:
    """A translation unit. The cache has an empty file for each key, and for each file's digest, that has passed."""

    path: Path
    command: str

    def __post_init__(self) -> None:
        self.files = reachable_files(self.path)
        self.key = digest(self.command, *OPTIONS, *map(file_digest, self.files))


def find_units(sources: list[Path]) -> list[Unit]:
    """Also writes the compilation database that clang-tidy reads."""
    # The analyzer follows a group into its files only if the group's name has "UnifiedSource" in it.
    text = (BUILD / "compile_commands.json").read_text().replace("/Unity/unity_", "/Unity/UnifiedSource_")
    DATABASE.mkdir(exist_ok=True)
    (DATABASE / "compile_commands.json").write_text(text)
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in json.loads(text)}
    groups = [path for path in commands if path.name.startswith("UnifiedSource_")]
    for group in groups:
        original = group.with_name(group.name.replace("UnifiedSource_", "unity_")).read_text()
        group.write_text(re.sub(r"(?m)^#include.*", r"\g<0> // NOLINT(bugprone-suspicious-include)", original))
    grouped = {file for group in groups for file in includes(group)}
    alone = [path for path in sources if path not in grouped and not NEEDS_CUDA.search(path.name)]
    return [Unit(path, commands.get(path, "")) for path in groups + alone]


def check(program: str, unit: Unit) -> str | None:
    """Return the findings, or None if it passes."""
    is_test_group = unit.path.is_relative_to(BUILD / "tests")
    configuration = ["--config-file=tests/.clang-tidy"] if is_test_group else []
    command: list[str | Path] = [program, "-p", DATABASE, "--quiet", *OPTIONS, *configuration, unit.path]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    return re.sub(r".*warnings? generated.*\n", "", done.stdout) if done.returncode else None


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/lint", description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--cache", required=True, type=Path, help="a folder for these versions of the tools")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at the first unit with findings")
    parser.add_argument("sources", nargs="+", type=lambda name: Path(name).resolve())
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    passed = set(os.listdir(arguments.cache))

    units = find_units(arguments.sources)
    due = [unit for unit in units if unit.key not in passed]
    due.sort(key=lambda unit: sum(file_digest(path) not in passed for path in unit.files), reverse=True)
    print(f"clang-tidy: {len(due)} of {len(units)} units to check", flush=True)

    failures = 0
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        checks = {pool.submit(check, arguments.program, unit): unit for unit in due}
        for done in as_completed(checks):
            unit, findings = checks[done], done.result()
            if findings is None:
                for name in (unit.key, *map(file_digest, unit.files)):
                    (arguments.cache / name).touch()
                continue
            print(f"{findings}clang-tidy: {unit.path.relative_to(ROOT)} has failed", flush=True)
            failures += 1
            if not arguments.keep_going:
                break
    finally:
        pool.shutdown(cancel_futures=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
