"""Arrays as text or CSV, and configurations, as people and spreadsheets save them."""

import gzip
import io
import json
import os
import urllib.error
import urllib.request

import numpy as np
import pytest
from array_files import Reader, slopes_system, tau0, unit
from astropy.io import fits
from harness import HANG_LIMIT_S

TABLE = np.array([[0.5, -1.25, 3], [1500, 0, 0.002]])
CSV = "0.5,-1.25,3\n1500,0,0.002\n"
SEMICOLONS = CSV.replace(",", ";").replace(".", ",")
TABS = CSV.replace(",", "\t")


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


def encoded(content):
    return content if isinstance(content, bytes) else content.encode()


TABLES = {
    "commas": CSV,
    "commas and blanks": "0.5, -1.25 ,\t3\n 1500 , 0, 0.002",
    "aligned": "   0.5  -1.25  3\n  1500\t\t0   0.002  \n",
    "savetxt": "# a b c\n5.000000000000000000e-01 -1.25e+00 3.0e+00\n1.5e+03 0.0e+00 2.000000000000000042e-03\n",
    "Fortran": "+.5 -1.25D0 3.\n1.5d+3 1e-999 2E-3\n",
    "bars": "a|b|c\n" + CSV.replace(",", "|"),
    "CRLF and a mark": "\ufeff" + CSV.replace("\n", "\r\n") + "\x1a",
    "CR": CSV.replace("\n", "\r"),
    "UTF-16": TABS.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CSV).encode("utf-16-be"),
    "a Latin-1 header": ("x µm,y µm,z °\n" + CSV).encode("latin-1"),
    "titles": 'sep=,\nFlat of 3 May 2024; by A. N. Other,,\n,,\n"a, 1",b,c\n' + CSV + ",,\n\n",
    "comments": "% MATLAB\n// C\n0.5 -1.25 3 # first, of two\n\n#1 2 3\n1500 0 0.002\n",
    "quotes": '"0.5","-1.25","3"\n"1500","0","0.002"\n',
    "empty columns around": ",0.5,-1.25,3,,\n,1500,0,0.002,,\n",
    "typography": CSV.replace("-", "\u2212").replace("\n", "\u00a0\n"),
    "decimal commas and semicolons": SEMICOLONS,
    "decimal commas and tabs": TABS.replace(".", ","),
    "decimal commas in quotes": '"0,5","-1,25",3\n1500,0,"0,002"\n',
    "pandas": ",0,1,2\n0,0.5,-1.25,3\n1,1500,0,0.002\n",
    "pandas with tabs": "\t0\t1\t2\n0\t0.5\t-1.25\t3\n1\t1500\t0\t0.002\n",
    "R": '"","V1","V2","V3"\n"1",0.5,-1.25,3\n"2",1500,0,0.002\n',
    "gzip": gzip.compress(CSV.encode()),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table(reader, name):
    reader.check(TABLE, encoded(TABLES[name]))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("flat\n0.5\n-1\n2\n", [[0.5], [-1], [2]]),
        ("-0,5\n1\n2,125\n", [[-0.5], [1], [2.125]]),
        ("1,5\n0,05\n", [[1.5], [0.05]]),
        (",0\n0,0.5\n1,-1\n", [[0.5], [-1]]),
        ("x,y\n0,5\n10,0\n", [[0, 5], [10, 0]]),
        ("1,-1\n", [[1, -1]]),
        ("TRUE,false\nFalse,True\n", [[1, 0], [0, 1]]),
        ("0,1,2\n0,1,1\n1,1,1\n", [[0, 1, 2], [0, 1, 1], [1, 1, 1]]),
    ],
)
def test_columns_pairs_and_masks(reader, text, values):
    reader.check(values, text.encode())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,5\n2,5\n3,5\n", ["3 × 2", "decimal commas"]),
        ("1,5\n2\n3,5\n", ["line 2", "decimal commas"]),
        ("1,234;5\n", ["line 1", '"1,234" is ambiguous']),
        ("0,5;1\n1.234;5\n", ['"0,5" has a comma', '"1.234" in line 2']),
        ("1.234,5;1\n", ["line 1", "thousands"]),
        ("1 2 3\r\n\r\n4 5\r\n", ["line 3", "2 values", "have 3"]),
        ("1,,3\n", ["line 1", "empty cell in column 2"]),
        (",1,\n1,1,1\n", ["line 1", "empty cell in column 1"]),
        ("1\t\t3\n\t2\t3\n", ["line 1", "empty cell in column 2"]),
        ("1.O\n2\n3\n4\n", ["line 1", '"1.O"']),
        ("O.1\n2\n3\n4\n", ["line 1", '"O.1"']),
        ("flat\n~1\n2\n3\n4\n", ["line 2", '"~1"']),
        ("\uff11\n2\n3\n4\n", ["line 1"]),
        ("l,2\n3,4\n", ["line 1", "a title or a row"]),
        ("0,5\n", ["ambiguous", "comma"]),
        ("NA\n2\n3\n4\n", ["line 1", '"NA"']),
        ("1\n#N/A\n3\n4\n", ["line 2", "#N/A"]),
        ("1\n1.#INF\n3\n", ["line 2", "1.#INF"]),
        ("1\n50%\n3\n", ["line 2", "50%"]),
        ("1\n2\n3\nTotal\n", ["line 4", "Total"]),
        ("1\nnan\n3\n", ["NaN at [1, 0]"]),
        ("1\n-1e999\n3\n", ["infinity at [1, 0]"]),
        ("y,x\n1,2\n", ["x and then y"]),
        ("[1, 2, 3]\n", ["line 1", '"[1"']),
        ("a 1\nb 2\n", ["line 2", "label"]),
        ("about 1\n2\n3\n", ["2 × 1", '"about 1", was skipped as a title']),
        ("# nothing\n\n", ["no numbers"]),
        ("1\n2\n3\n".encode("utf-16-le"), ["byte-order mark"]),
        (b"1\n2\n3\xb5\n", ['"3?"']),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(reader, text, words):
    reader.refuses(words, encoded(text), (3, 1))


def test_the_limits_on_text(reader):
    reader.refuses(["line 1", "4 MiB"], b"1," * (1 << 21) + b"1")
    os.truncate(reader.path, (1 << 26) + 1)
    reader.refuses(["64 MiB"])


def test_a_whole_system_as_text_in_a_folder_with_any_name(bench):
    frames = bench.folder / "frames.npy"
    np.save(frames, np.random.default_rng(1).integers(0, 4000, (3, 128, 128), "u2"))

    def commands(config):
        tau0("process", config, frames, "--out", bench.folder / "out", "--engine", "cpu")
        return fits.getdata(bench.folder / "out" / "commands.fits", memmap=False)

    clean = commands(bench.save())
    folder = bench.folder / "étalonnage 波面 [1]"
    folder.mkdir()
    text = json.dumps(bench.config, indent=1)
    for path in bench.folder.glob("*.fits"):
        np.savetxt(folder / f"größe {path.stem}.csv", fits.getdata(path), "%.9g", ",", "\r\n")
        text = text.replace(f'"{path.name}"', f'"größe {path.stem}.csv" /* µm */')
    assert "valid.csv" in text
    for value in ("shack-hartmann", "u16", "shm:"):
        text = text.replace(value, value.upper())
    text = text.replace('"format"', '/* 5" */ "lock_step": False, "format"')
    (folder / "config.json").write_text('// For the 20" bench.\n' + text, "utf-8-sig", newline="\r\n")
    assert np.any(clean)
    np.testing.assert_array_equal(commands(folder / "config.json"), clean)


def test_uploads_are_read_as_files_are(bench):
    bench.run()
    offset = (np.arange(241) - 100) / 1024
    cards = ["SIMPLE  = T", "BITPIX  = -64", "NAXIS   = 1", "NAXIS1  = 241", "UNORDERD= T"]
    tiles = io.BytesIO()
    fits.CompImageHDU(-offset, compression_type="GZIP_2", quantize_level=0).writeto(tiles)
    for name, content, values in [
        ("plat à 20°.csv", "\r\n".join(["µm", *map(str, offset)]).replace(".", ",").encode("utf-16"), offset),
        ("darc.fits.gz", gzip.compress(unit(cards) + (offset / 2).tobytes()), offset / 2),
        ("flat.fits.fz", tiles.getvalue(), -offset),
    ]:
        (bench.folder / name).write_bytes(content)
        bench.ctl("set", f"mirrors[0].offset={bench.folder / name}")
        with urllib.request.urlopen(
            f"http://{bench.address}/v1/arrays/mirrors.0.offset", timeout=HANG_LIMIT_S
        ) as answer:
            np.testing.assert_array_equal(np.load(io.BytesIO(answer.read())), values)
    (bench.folder / "bad.csv").write_bytes(b"1\n\xff\n")
    assert "bad.csv, line 2" in bench.ctl("set", f"mirrors[0].offset={bench.folder / 'bad.csv'}", status=2)

    body = json.dumps({"sensors": [{}] * 200_000}).encode()
    request = urllib.request.Request(
        f"http://{bench.address}/v1/parameters", body, {"Content-Type": "application/json"}
    )
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.urlopen(request, timeout=HANG_LIMIT_S)
    assert b"more values than can be set" in refusal.value.read()


CONFIG = json.dumps(slopes_system(2, 2, "matrix.npy"))
CONFIGURATIONS = {
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\n",
    "if it is UTF-16": CONFIG.encode("utf-16"),
    "save the file as UTF-8": CONFIG.replace("wfs", "étoile").encode("latin-1"),
    "write null for none": CONFIG.replace('"format"', '"label": None, "format"'),
    "TRUE.npy": CONFIG.replace("matrix.npy", 'a\\" TRUE.npy'),
    "remove the comma": CONFIG[:-1] + ",\n}",
    "a comment starts with //": "# mine\n" + CONFIG,
    "typographic quote": CONFIG.replace('"wfs"', "“wfs”"),
    "starts an escape": CONFIG.replace("matrix.npy", "calibration\\matrix.npy"),
    "write / between folders": CONFIG.replace("matrix.npy", "calibration\\\\matrix.npy"),
    "there is a matrix.npy": CONFIG.replace("matrix.npy", "Matrix.NPY"),
    "is empty": " \r\n",
    "over 1 MiB": CONFIG + " " * (1 << 20),
    "over 16 levels": "[" * 1_000_000,
    "over 20000 values": json.dumps({"sensors": [{}] * 200_000}),
    "over 4096 bytes": json.dumps({"budget": {"k" * 500_000: [0] * 10}}),
}


@pytest.mark.parametrize("cause", CONFIGURATIONS)
def test_a_configuration_is_refused_with_the_cause(tmp_path, cause):
    np.save(tmp_path / "matrix.npy", np.eye(2))
    (tmp_path / "config.json").write_bytes(encoded(CONFIGURATIONS[cause]))
    output = tau0("process", tmp_path / "config.json", tmp_path / "matrix.npy", "--out", tmp_path / "out", status=2)
    assert cause in output
    assert len(output) < 1000
