"""A recording's parameter sets, under the configuration's keys."""

import json
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import FormatError


@cache
def live_keys() -> list[dict[str, Any]]:
    """The live rows of tau0's parameter table, from which _live_keys.json is generated."""
    return list(json.loads(resources.files("tau0").joinpath("_live_keys.json").read_bytes()))


def applies(key: Mapping[str, Any], entry: Mapping[str, Any]) -> bool:
    """Whether this kind of sensor has the key."""
    kind = {**entry, "slow": entry.get("rate_divisor", 1) > 1}
    return all(kind.get(name) in kinds for name, kinds in key.get("only", {}).items())


def number_of(key: Mapping[str, Any], stored: Any) -> Any:
    """As the status has it. A recording has a flag as 0 or 1, and the largest f32 for no limit."""
    if isinstance(key["default"], bool):
        return bool(stored)
    return None if key["default"] is None and stored == float(np.finfo(np.float32).max) else stored


def load_array(folder: Path, name: str) -> NDArray[np.float32]:
    """Mapped and read-only, in the file's byte order."""
    from astropy.io import fits  # Here, since it is slow to import and only recordings need it.

    if Path(name).parent != Path("arrays"):
        raise FormatError(f'{folder}: found "{name}", but needs the name of a file in arrays/')
    try:
        with (folder / name).open("rb") as file:
            values = np.asarray(fits.getdata(file, memmap=True))
    except (OSError, TypeError, ValueError, IndexError) as error:
        raise FormatError(f"cannot read {folder / name}: {error}") from None
    values.flags.writeable = False
    return values


class Change(Mapping[str, Any]):
    """A whole parameter set, as in `change["controller.gain"]`. An array is mapped when it is asked for."""

    def __init__(self, folder: Path, description: Mapping[str, Any], row: Mapping[str, Any]) -> None:
        self.version: int = row["version"]
        self.first_frame: int | None = row["first_frame"] if row["first_frame"] >= 0 else None
        """None if no frame had come."""
        self.utc_ns: int = row["utc_ns"]
        self.reason: str = row["reason"]
        self.mode: str = row["mode"]
        self._folder = folder
        self._description = description
        self._row = row

    @property
    def resumed_command(self) -> NDArray[np.float32] | None:
        """Where the mirrors were, if the supervisor handed them back with this set."""
        return self._array("resumed_command")

    def __getitem__(self, name: str) -> Any:
        key, index = self._keys[name]
        suffix = f"_{index}" if key["list"] and "per_actuator" not in key else ""
        column = key["column"].lower() + suffix
        if "null_without" in key and not self._row.get(key["null_without"].lower() + suffix):
            return None
        if "standard" in key:
            values = self._array(column)
            return list(key["standard"]) if values is None else [float(value) for value in values]
        if not isinstance(self._row.get(column), str):  # A number; or the recording is older than the key.
            return number_of(key, self._row.get(column, key["default"]))
        values = self._array(column)
        if values is None or "per_actuator" not in key:
            return values
        counts = [mirror["actuators"] for mirror in self._description["mirrors"]]
        values = values[sum(counts[:index]) : sum(counts[: index + 1])]
        return (float(values[0]) or None) if key["is_number"] else values

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<Change: version {self.version} from frame {self.first_frame}, loop {self.mode}: {self.reason}>"

    def _array(self, column: str) -> NDArray[np.float32] | None:
        return load_array(self._folder, self._row[column]) if self._row.get(column) else None

    @cached_property
    def _keys(self) -> dict[str, tuple[Mapping[str, Any], int]]:
        """Each key that this system has, with its row of the parameter table and the index of its entry in a list."""
        keys: dict[str, tuple[Mapping[str, Any], int]] = {}
        for key in live_keys():
            if (key["type"] == "per_mode" or key["name"] == "reconstructor.modes") and not self._description.get(
                "modes"
            ):
                continue
            entries: list[Mapping[str, Any]] = self._description.get(key["list"], []) if key["list"] else [{}]
            for index, entry in enumerate(entries):
                lacks_offload = key["name"].startswith("offload.") and entry.get("offload_from") is None
                if not lacks_offload and "unrecorded" not in key and applies(key, entry):
                    keys[f"{key['list']}[{index}].{key['name']}" if key["list"] else key["name"]] = (key, index)
        for index, plugin in enumerate(self._description.get("plugins", [])):
            for parameter in plugin["parameters"]:
                key = {"list": "plugins", "column": "plugin_" + parameter["name"], "default": parameter["default"]}
                keys[f"plugins[{index}].parameters.{parameter['name']}"] = (key, index)
        return keys
