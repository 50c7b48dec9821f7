"""The configuration's JSON Schema, against the parser itself, the presets and the manual."""

import copy
import functools
import json
import operator
import re
import subprocess
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from harness import PROGRAM
from plugin_libraries import CENTROID, compiled

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((PROGRAM.parent / "config.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)
GONE = object()

DETECTOR = {"width": 8, "height": 8}
WINDOWS = DETECTOR | {"type": "shack-hartmann", "window": 4, "grid": {"count": [2, 2]}}
# Every key of the schema is here.
FULL = {
    "$schema": "config.schema.json",
    "format": 1,
    "label": "all keys",
    "rate_hz": 1000,
    "frame_timeout_us": 1000,
    "lock_step": False,
    "sensors": [
        WINDOWS
        | {"name": "a", "pixel_type": "u16", "source": "udp://127.0.0.1:5000", "topic": 1, "interface": "lo"}
        | {"sender": "any", "assembled_by": "gpu-by-socket"}
        | {"frame_offset": -1, "dark": "frame.npy", "flat": 1, "threshold": 1, "min_flux": 1, "reference": "eight.npy"}
        | {"reference_interleaved": False, "reference_side_by_side": False, "reference_valid_slopes": None}
        | {"grid": {"count": [2, 2], "origin": [0, 0], "pitch": 4, "valid": "square.npy"}},
        DETECTOR
        | {"name": "b", "type": "pyramid", "pupils": [[0, 0], [4, 0], [0, 4], [4, 4]], "valid": "square.npy"}
        | {"source": "gige://127.0.0.1"}
        | {
            "camera": {
                "pixel_format": "Mono12",
                "origin": [0, 0],
                "exposure_us": 9,
                "packet_bytes": 900,
                "features": "A=1",
                "trigger": "Line1",
                "assembled_by": "gpu",
                "big_endian": True,
            }
        },
        DETECTOR
        | {"name": "c", "type": "pixels", "valid": "frame.npy", "source": "rdma://127.0.0.1:1", "gpudirect": "off"}
        | {"static": {"sender": "127.0.0.2", "settings_file": "sender.json", "payload_bytes": 1024, "page_bits": 12}},
        {"name": "d", "type": "slopes", "count": 4, "truth_offset": None}
        | {"truth": {"matrix": None, "gain": 0.1, "frames": 9, "max_slope": 1, "max_share": 0.1}}
        | {"rate_hz": 250, "optional": True, "matrix_without": None}
        | {"gain": 0.5, "numerator": [1], "denominator": [1, -0.5]},
        WINDOWS | {"name": "e", "centroider": "correlation", "spot_fwhm": 2, "max_shift": 1},
        WINDOWS
        | {"name": "f", "centroider": "weighted", "spot": "spot.npy", "peak_share": 0.1, "window_thresholds": None}
        | {
            "bad_pixels": None,
            "readout": {"width": 8, "height": 10, "packing": "Mono12p", "header_rows": 1, "header_pixels": 8},
        },
        DETECTOR
        | {"name": "g", "type": "shack-hartmann", "window": 4, "corners": "square.npy"}
        | {"centroider": "brightest", "brightest": 4}
        | {"width": 64, "readout": {"pixel_map": "order.npy"}, "background": {"pixels": "corner.npy"}},
        WINDOWS
        | {
            "name": "h",
            "centroider": "matched-filter",
            "spot_frames": 9,
            "spot_fwhm": 2,
            "read_noise": 3,
            "counts_per_electron": 2,
        },
    ],
    "reconstructor": {"matrix": "matrix.npy", "precision": "compressed", "tolerance": 1e-3, "valid_slopes": None}
    | {"transpose": False, "negate": False, "interleaved": False, "side_by_side": False, "modes": "basis.npy"},
    "controller": {"gain": 0.4, "leak": 0.01, "numerator": [1], "denominator": [1, -1]}
    | {"pseudo_open_loop": {"interaction": None, "delay_frames": 2}}
    | {"open_leak": 0.1, "modal_gain": [1, 0.5], "modal_leak": 0, "modal_limit": None, "optical_gain": 1, "ncpa": 0}
    | {
        "predictor": dict.fromkeys(["weights", "sources", "newest", "states", "interaction"])
        | {"delay_frames": 2, "enabled": True}
    },
    "plugins": [
        {"name": "own", "library": "own.so", "sensor": "a", "argument": "x", "deadline_us": 9, "parameters": {}}
    ],
    "blocks": [{"name": "tilt", "first": 0, "count": 1, "gain": 1, "leak": 0, "limit": 1, "closed": True}],
    "offsets": [{"name": "probe", "mirror": "dm", "shape": 0}],
    "mirrors": [
        {"name": "dm", "actuators": 4, "grid": "square.npy", "limit": 1, "offset": 0, "user_offset": 0}
        | {"max_step": 0.1, "safe_shape": 0, "sink": "udp://127.0.0.1:5001", "topic": 1, "interface": "lo"}
        | {"numerator": 1, "denominator": [1, -0.5], "remove_piston": True}
        | {"max_difference": 0, "max_stroke": 3, "disabled": [0], "slaved": None, "keep_shape": False}
        | {"gain": 1, "closed": True},
        {"name": "tt", "actuators": 4, "limit": 1, "offload": {"from": "dm", "matrix": "spot.npy", "gain": 0.1}}
        | {"sink": "doorbell://window"}
        | {"doorbell": {"offset": "0x40", "value": "count", "buffer": "b", "buffer_offset": 64, "rung_by": "cpu"}},
        {"name": "one-sided", "actuators": 4, "range": [0, 1], "sink": "rdma://127.0.0.1:2", "posted_by": "auto"},
    ],
    "safety": {"ramp_frames": 1, "saturated_share": 0.5, "saturated_frames": 1, "unsent_frames": 1, "silence_us": 1}
    | {"runaway_frames": 1, "frozen_frames": 1, "min_light": 0.1, "walk_share": 0.1, "max_skew": 1, "guardian": True}
    | {"least_leak": 0},
    "disturbance": {"sequence": "rows.npy", "first_frame": 1, "repeat": 1, "max_rows": 9},
    "telemetry": {"seconds": 1, "max_mb": 1, "pixels_every": 1, "streams": "isio://loop"},
    "budget": {"latency_us": 1, "jitter_us": 1, "percentile": 99, "from": "last_pixel"},
    "simulator": {"readout_us": 1, "interaction": "interaction.npy"},
}
UP_TO_THE_LIBRARY = [("plugins", 0, "parameters"), ("plugins", 0, "sensor")]  # Which a schema cannot read.
FULL["sensors"] = [sensor | {"rank": 0} for sensor in FULL["sensors"]]


def places(value=FULL, schema=SCHEMA, path=()):
    """Each value of a configuration, with its path and its part of the schema."""
    yield path, value, schema
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from places(inner, schema["properties"][key], (*path, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from places(inner, schema["items"], (*path, index))


def distinct_places():
    """One for each part of the schema."""
    return list({id(place[2]): place for place in reversed(list(places())[1:])}.values())


def parts(schema=SCHEMA):
    yield schema
    for inner in [*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])]:
        yield from parts(inner)


def changed(path, value):
    config = copy.deepcopy(FULL)
    parent = functools.reduce(operator.getitem, path[:-1], config)
    if value is GONE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return config


@pytest.fixture(scope="module")
def complaint(tmp_path_factory):
    """What the parser has against a configuration, if anything. It opens no source and no sink."""
    folder = tmp_path_factory.mktemp("schema")
    for name, shape in {"frame": (8, 8), "eight": 8, "rows": (8, 12), "square": (2, 2), "spot": (4, 4)}.items():
        np.save(folder / name, np.ones(shape))
    np.save(folder / "basis", np.eye(12, 2))
    np.save(folder / "order", np.arange(512)[::-1])
    np.save(folder / "corner", np.eye(8, 64, 56))
    (folder / "own.so").write_bytes(compiled(CENTROID))

    def ask(config):
        (folder / "config.json").write_text(json.dumps(config))
        command = [PROGRAM, "process", "config.json", "no-frames.npy", "--out", "out"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 2, result.stderr  # For the frames, if for nothing else.
        return result.stderr if "config.json: " in result.stderr else ""

    return ask


def test_the_full_configuration_is_valid_and_has_every_key(complaint):
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    VALIDATOR.validate(FULL)
    assert not complaint(FULL)
    used = {id(schema) for _, _, schema in places()}
    for part in parts():
        for key, schema in part.get("properties", {}).items():
            assert id(schema) in used, f"FULL lacks {key}"
            assert schema["description"].endswith("."), key


def test_parser_and_schema_know_the_same_keys(complaint):
    known = {}
    for path, value, schema in places():
        if not isinstance(value, dict) or path in UP_TO_THE_LIBRARY:
            continue
        config = changed((*path, "unheard_of"), 1)
        assert not VALIDATOR.is_valid(config)
        parsed = set(re.search(r"The keys here are (.*)", complaint(config))[1].split(", "))
        allowed = set(schema["properties"])
        for rule in schema.get("allOf", []):  # A sensor's keys go by its type.
            if "propertyNames" in rule["then"] and jsonschema.Draft7Validator(rule["if"]).is_valid(value):
                allowed = set(rule["then"]["propertyNames"]["enum"])
        assert parsed == allowed, path
        known.setdefault(id(schema), (schema, set()))[1].update(parsed)
    for schema, parsed in known.values():
        assert parsed == set(schema["properties"])


def test_they_know_the_same_choices_in_any_letter_case(complaint):
    choices = [place for place in distinct_places() if "examples" in place[2] and "://" not in place[1]]
    assert choices
    for path, value, schema in choices:
        config = changed(path, "unheard-of")
        assert not VALIDATOR.is_valid(config)
        names = re.findall(r'"(.+?)"', re.search(r"needs one of (.*)", complaint(config))[1])
        assert names == schema["examples"], path
        assert all(re.search(schema["pattern"], name.upper()) for name in names)
        config = changed(path, value.swapcase())
        assert VALIDATOR.is_valid(config)
        assert not complaint(config)


def test_both_refuse_a_wrong_type_and_a_number_out_of_range(complaint):
    for path, value, schema in distinct_places():
        wrong = [1 if isinstance(value, bool) else True]
        step = 1 if "integer" in schema.get("type", "") else 1e-4
        for bound, beyond in {"minimum": -step, "maximum": step, "exclusiveMinimum": 0, "exclusiveMaximum": 0}.items():
            wrong += [schema[bound] + beyond] if bound in schema else []
        for each in wrong:
            config = changed(path, each)
            assert not VALIDATOR.is_valid(config), (path, each)
            assert complaint(config), (path, each)


def test_they_need_the_same_keys(complaint):
    for path, _, _ in places():
        if path and isinstance(path[-1], str) and path not in UP_TO_THE_LIBRARY:
            config = changed(path, GONE)
            assert VALIDATOR.is_valid(config) == (not complaint(config)), path


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("format",), 2),
        (("sensors",), []),
        (("sensors", 0, "width"), 7.5),
        (("sensors", 0, "corners"), "square.npy"),
        (("sensors", 0, "grid", "count"), [2, 2, 2]),
        (("sensors", 0, "source"), "shm://has-a-topic"),
        (("sensors", 0, "spot_fwhm"), 2),
        (("sensors", 1, "window"), 4),
        (("sensors", 3, "pixel_type"), "u8"),
        (("sensors", 5, "spot_fwhm"), 2),
        (("controller", "numerator"), [1] * 10),
        (("mirrors", 0, "name"), ""),
        (("mirrors", 1, "doorbell", "offset"), 2),
        (("mirrors", 1, "doorbell", "value"), "40"),
    ],
)
def test_both_refuse(complaint, path, value):
    config = changed(path, value)
    assert not VALIDATOR.is_valid(config)
    assert complaint(config)


@pytest.mark.parametrize(
    "arguments",
    ["bench-sh", "bench-sh --optics", "bench-pyramid --transport udp", "bench-mcao", "vlt-sh", "elt-scao-sh"],
)
def test_a_preset_is_valid(tmp_path, arguments):
    subprocess.run([PROGRAM, "init", *arguments.split(), tmp_path], check=True, capture_output=True)
    for array in tmp_path.glob("*.fits"):
        array.unlink()
    VALIDATOR.validate(json.loads((tmp_path / "config.json").read_text()))


@pytest.mark.parametrize("page", ["configuration", "importing", "laws", "safety", "transports"])
def test_the_manuals_examples_are_valid(page):
    """Most are parts of a configuration, which the first one completes."""

    def examples(name):
        return re.findall(r"```json\n(.*?)```", (ROOT / "docs" / f"{name}.md").read_text(), re.DOTALL)

    assert examples(page)
    for text in examples(page):
        text = text.replace("…, ", "").replace('"…"', '"shm://name"')
        example = json.loads(text if text.startswith("{") else "{" + text + "}")
        config = json.loads(examples("configuration")[0])
        if "format" in example:
            config = example
        elif example.keys() <= SCHEMA["properties"].keys():
            config |= {k: [config[k][0] | v[0]] if isinstance(v, list) else v for k, v in example.items()}
        else:
            config["mirrors" if "sink" in example else "sensors"][0] |= example
        VALIDATOR.validate(config)
