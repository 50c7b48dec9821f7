"""Reads a configuration file as JSON. Checking it is the controller's job."""

import json
import re
from pathlib import Path
from typing import Any

from ._errors import InputError

TEXT_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def read_config(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        config = json.loads(TEXT_OR_COMMENT.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot read the configuration: {error}") from None
    for key in ("sensors", "mirrors"):
        entries = config.get(key) if isinstance(config, dict) else None
        if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
            raise InputError(f'{path}: a configuration needs a list of "{key}"', "tau0 init writes a working one")
    return dict(config)
