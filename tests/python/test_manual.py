"""The manual's links lead somewhere, and its shell examples use only commands and options that the program has."""

import functools
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import PROGRAM

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs" / "README.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
INVOCATION = re.compile(r"(?<![\w/.-])(?:build/)?tau0 +([^\n|&;>#]*)")
LAUNCHERS = re.compile(r"(?:^|[|&;!$]|mpirun .*|sudo)\s*$")


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def links(page):
    """Its relative links, each as a path and an anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield ((page.parent / path).resolve() if path else page), anchor


def anchors(page):
    """Those that GitHub gives its headings."""
    headings = re.findall(r"^#+ +(.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def invocations(page):
    """The arguments of each call of the program in its shell blocks."""
    for language, block in CODE_BLOCK.findall(page.read_text()):
        if language in ("sh", "console"):
            for line in block.replace("\\\n", " ").splitlines():
                unquoted = re.sub(r"'[^']*'", "TEXT", line)
                for call in INVOCATION.finditer(unquoted):
                    if LAUNCHERS.search(unquoted[: call.start()]):
                        yield shlex.split(call[1])


@functools.cache
def help_of(*command):
    return subprocess.run([PROGRAM, *command, "--help"], capture_output=True, text=True, check=True).stdout


def unknown_words(arguments):
    """The commands, actions and options among these arguments that the program's help does not list."""
    command = []
    while listing := help_of(*command).partition("Subcommands:")[2]:
        if arguments[len(command)] not in re.findall(r"^  (\w[\w-]*)", listing, re.MULTILINE):
            return [arguments[len(command)]]
        command.append(arguments[len(command)])
    text = help_of(*command)
    known = re.findall(r"--[\w-]+", " ".join(re.findall(r"^ {1,6}-\S+", text, re.MULTILINE)))
    unknown = [word for word in arguments if word.startswith("--") and word.partition("=")[0] not in known]
    if command == ["ctl"] and not set(arguments) & set(re.search(r"\{(.*?)\}", text)[1].split(",")):
        unknown.append(arguments[1])
    return unknown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_index_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) - {path for path, _ in links(INDEX)} == {INDEX}


def test_shell_examples_use_what_the_program_has():
    calls = [(page.name, arguments) for page in PAGES for arguments in invocations(page)]
    assert len(calls) > 50  # The pattern still finds them.
    assert not [(name, arguments, words) for name, arguments in calls if (words := unknown_words(arguments))]


@pytest.mark.parametrize(
    ("call", "word"),
    [("calibrat dark", "calibrat"), ("calibrate bias", "bias"), ("run x --close", "--close"), ("ctl shut", "shut")],
)
def test_a_wrong_word_is_noticed(call, word):
    assert unknown_words(call.split()) == [word]
