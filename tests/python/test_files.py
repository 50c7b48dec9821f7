"""FITS and .npy files as they come: each gives the values that astropy or numpy does, or a message with the cause."""

import bz2
import gzip
import io
import lzma
import pickle

import numpy as np
import pytest
from array_files import Reader, padded, unit
from astropy.io import fits
from frames import SHARED

SMALL = np.array([[0, 1, 2, 3], [10, 20, 30, 40], [100, 101, 102, 127]])
AXES = ["NAXIS   = 2", "NAXIS1  = 4", "NAXIS2  = 3"]
CARDS = ["SIMPLE  = T", "BITPIX  = 16", *AXES]
DATA = SMALL.astype(">i2").tobytes()
EMPTY = unit(["SIMPLE  = T", "BITPIX  = 8", "NAXIS   = 0"])
EXTENSION = ["XTENSION= 'IMAGE'", *CARDS[1:]]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 5760\n"


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


def written(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


def fits_bytes(*units, **options):
    return written(fits.HDUList(list(units)).writeto, **options)


def tiled(data, checksum=False, **options):
    return fits_bytes(fits.PrimaryHDU(), fits.CompImageHDU(data, **options), checksum=checksum)


def with_card(content, key, value):
    """Replace the last card with this key."""
    at = content.rindex(f"{key:8}=".encode())
    return content[:at] + f"{key:8}= {value:>20}".ljust(80).encode() + content[at + 80 :]


def extremes(kind):
    values = SMALL.astype(kind)
    if values.dtype.kind in "iu":
        values[0, :2] = np.iinfo(kind).min, np.iinfo(kind).max
    elif values.dtype.kind in "fc":
        values[0, :2] = -1 / 3, 6e-8
    return values


@pytest.mark.filterwarnings("ignore:Found a SIMPLE card")
@pytest.mark.cases
def test_every_public_array_has_the_values_that_astropy_or_numpy_gives(reader):
    if not (SHARED / "public").is_dir():
        pytest.skip("../shared/public is not there; it is not ours to publish")
    paths = [path for path in sorted((SHARED / "public").iterdir()) if path.suffix != ".md"]
    assert paths
    for path in paths:
        reader.check(np.load(path) if path.suffix == ".npy" else fits.getdata(path), path.read_bytes())


@pytest.mark.parametrize("kind", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_fits_of_every_type(reader, kind):
    reader.check(extremes(kind), fits_bytes(fits.PrimaryHDU(extremes(kind))))


@pytest.mark.parametrize(("bits", "kind"), [(8, "u1"), (16, "i2"), (32, "i4"), (64, "i8"), (-32, "f4"), (-64, "f8")])
def test_fits_is_scaled(reader, bits, kind):
    cards = ["SIMPLE  = T", f"BITPIX  = {bits}", *AXES, "BSCALE  = 2.5D-1", "BZERO   = -7."]
    reader.check(SMALL / 4 - 7, unit(cards, SMALL.astype(">" + kind).tobytes()))


@pytest.mark.parametrize(("bits", "kind"), [(16, "i2"), (-16, "u2"), (32, "i4"), (-32, "f4"), (-64, "f8")])
def test_darc_writes_little_endian_and_says_so_in_each_unit(reader, bits, kind):
    values = extremes(kind)
    cards = [f"BITPIX  = {bits}", *AXES, "EXTEND  = T"]
    first = unit(["SIMPLE  = T", *cards, "UNORDERD= T"], values.astype("<" + kind).tobytes())
    reader.check(values, first)
    reader.check(values, first + unit(["XTENSION= 'IMAGE'", *cards], values.astype(">" + kind).tobytes()), "[1]")


TABLE = fits.BinTableHDU.from_columns([fits.Column("runs", "PJ()", array=[np.arange(900), np.arange(3)])])
UNTIDY = {
    "no final padding": unit(CARDS) + DATA,
    "bytes after the end": unit(CARDS, DATA) + b"\x01junk",
    "blocks of zeros after the end": unit(CARDS, DATA) + bytes(5760),
    "a header padded with zero bytes": unit(CARDS, DATA, b"\0"),
    "line feeds in cards": unit([card.ljust(79) + "\n" for card in CARDS], DATA),
    "cards out of order": unit([CARDS[0], "DATE    = '2020'", *CARDS[:0:-1]], DATA),
    "lower case": unit([card.lower() for card in CARDS], DATA, end="end"),
    "equals signs out of place": unit([card.replace(" ", "") for card in CARDS], DATA),
    "numbers as reals and as text": unit([*CARDS[:3], "NAXIS1  = 4.0", "NAXIS2  = '3'", "BZERO   = '0'"], DATA),
    "SIMPLE = F": unit(["SIMPLE  = F", *CARDS[1:]], DATA),
    "invalid cards": unit([*CARDS, "OBJECT  = 'open", "TEMP    = 5 °C", "A B$= NaN", "GAIN    =", "ENDTIME = 5"], DATA),
    "a card twice": unit([*CARDS, "BZERO   = 0", "BZERO   = 0.0 / again", "DATE    = 1", "DATE    = 2"], DATA),
    "comments that look like cards": unit([*CARDS, "COMMENT BZERO = 5", "        BZERO = 5", "HISTORY END"], DATA),
    "a BLANK that is no integer": unit([*CARDS, "BLANK   = 1.5"], DATA),
    "a long header": unit([*CARDS, *["HISTORY"] * 500], DATA),
    "an extension without PCOUNT": EMPTY + unit(EXTENSION, DATA),
    "an extension without final padding": EMPTY + unit(EXTENSION) + DATA,
    "an empty primary axis": unit([*CARDS[:2], "NAXIS   = 1", "NAXIS1  = 0"]) + unit(EXTENSION, DATA),
    "among tables": fits_bytes(fits.PrimaryHDU(), TABLE, fits.ImageHDU(SMALL), TABLE.copy()),
    "axes of length 1": fits_bytes(fits.PrimaryHDU(SMALL.reshape(1, 3, 1, 4, 1))),
    "gzip": gzip.compress(unit(CARDS, DATA)),
    "gzip in two parts, without padding": gzip.compress(unit(CARDS)) + gzip.compress(DATA),
    "gzip of tiles": gzip.compress(tiled(SMALL.astype("i2"))),
    "tiles with axes of length 1": tiled(SMALL.astype("i2").reshape(1, 1, 3, 4)),
    "tiles without final padding": tiled(SMALL.astype("i2"))[:-2000],
    "tiles with a checksum": tiled(SMALL.astype("i2"), checksum=True),
    "npy in gzip": gzip.compress(written(np.save, SMALL)),
    "npy with axes of length 1": written(np.save, np.asfortranarray(SMALL.reshape(1, 3, 1, 4))),
    "npy 2.0": written(np.lib.format.write_array, SMALL, (2, 0)),
    "npy 3.0": written(np.lib.format.write_array, SMALL, (3, 0)),
    "npy from Python 2": written(np.save, SMALL).replace(b"(3, 4), ", b"(3L,4L),"),
    "npy with double quotes": written(np.save, SMALL).replace(b"'", b'"'),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_file_gives_the_clean_values(reader, name):
    reader.check(SMALL, UNTIDY[name])


@pytest.mark.parametrize(
    ("method", "kind", "options"),
    [
        ("RICE_1", "u1", {}),
        ("RICE_1", "u2", {"tile_shape": (2, 7, 9)}),
        ("RICE_1", "i4", {"tile_shape": (5, 20, 30)}),
        ("RICE_1", "f4", {"quantize_method": 1, "dither_seed": 7}),
        ("RICE_1", "f8", {"quantize_method": 2, "dither_seed": 7}),
        ("GZIP_1", "i2", {}),
        ("GZIP_1", "f4", {"quantize_level": 0}),
        ("GZIP_2", "f8", {"quantize_level": 0}),
        ("GZIP_2", "u4", {}),
        ("GZIP_1", "i8", {}),
        ("GZIP_2", "u8", {}),
        ("PLIO_1", "i4", {}),
        ("HCOMPRESS_1", "i2", {"tile_shape": (1, 16, 30)}),
        ("HCOMPRESS_1", "f4", {"tile_shape": (1, 8, 12)}),
    ],
)
def test_tile_compression(reader, method, kind, options):
    cube = np.random.default_rng(1).uniform(0, 250, (5, 20, 30)).astype(kind)
    cube[1, 2] = 3  # A row without noise cannot be quantised, and is stored in another column.
    content = tiled(cube, compression_type=method, **options)
    reader.check(fits.getdata(io.BytesIO(content)), content)


@pytest.mark.parametrize(
    ("method", "at", "damage"),
    [
        ("RICE_1", 0, b"\xff"),
        ("RICE_1", 4, b"\x7f"),
        ("RICE_1", 3, b"\x08"),
        ("GZIP_1", 3, b"\x20"),
        ("HCOMPRESS_1", 12, b"\x7f"),
        ("PLIO_1", 16, b"\x7f"),
    ],
)
def test_a_damaged_tile_is_refused_before_cfitsio_can_crash_or_hang_on_it(reader, method, at, damage):
    """The data starts with the one tile's length and offset, and then comes the tile."""
    content = bytearray(tiled(np.arange(80, dtype="i2").reshape(8, 10), compression_type=method, tile_shape=(8, 10)))
    content[5760 + at] = damage[0]
    reader.refuses(["damaged", "tile 1"], content, (8, 10))


@pytest.mark.parametrize("form", ["1PA-5", "1PA99999999999999999"])
def test_tiles_whose_items_have_an_impossible_width_are_refused(reader, form):
    content = bytearray(tiled(SMALL.astype("i2")))
    at = content.index(b"TFORM1  =")
    content[at : at + 80] = f"TFORM1  = '{form:8}'".ljust(80).encode()
    reader.refuses(["damaged", "tile 1"], content)


@pytest.mark.parametrize("kind", ["u1", "i2", "i4"])
def test_rice_blocks_of_pure_noise_and_of_none(reader, kind):
    values = np.random.default_rng(1).integers(np.iinfo(kind).min, np.iinfo(kind).max, (3, 100), kind)
    values[1:, 30:] = 7
    reader.check(values, tiled(values))


def test_a_missing_value_is_named_and_never_read_as_a_number(reader):
    reader.refuses(["NaN at [1, 1]"], unit([*CARDS, "BZERO   = 32768", "BLANK   = 20"], DATA))
    noise = np.random.default_rng(1).normal(size=(3, 40)).astype("f4")
    noise[2, 5] = np.nan
    for options in ({}, {"compression_type": "GZIP_2", "quantize_level": 0}):
        reader.refuses(["NaN at [2, 5]"], tiled(noise, **options), noise.shape)
    reader.refuses(["NaN at [1, 1]"], tiled(SMALL.astype("i2"), header=fits.Header({"BLANK": 20})))


def test_an_extension_is_picked_by_name_or_number(reader):
    images = [fits.ImageHDU(SMALL + 1, name="DARK"), fits.CompImageHDU(SMALL.astype("i2") + 2, name="Flat field")]
    content = fits_bytes(fits.PrimaryHDU(SMALL), *images)
    reader.refuses(["ambiguous", "[0] 3 × 4", "[1] DARK", "[2] FLAT FIELD", "array[0]"], content)
    for extension, added in (("[primary]", 0), ("[1]", 1), ("[flat field]", 2)):
        reader.check(SMALL + added, extension=extension)
    reader.check(SMALL, content[:6000], "[0]")


@pytest.mark.parametrize(
    "kind", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "e", "f", "d", "g", "F", "D", "G"]
)
def test_npy_of_every_type_in_either_byte_order_and_axis_order(reader, kind):
    values = extremes(kind)
    reader.check(values.real, written(np.save, values))
    reader.check(values.real, written(np.save, np.asfortranarray(values.astype(values.dtype.newbyteorder(">")))))


RICE = tiled(SMALL.astype("i2"), checksum=True)
REFUSED = {
    "a Git LFS pointer": (LFS_POINTER, "git lfs pull"),
    "a web page": (b"\n\n<!DOCTYPE html>\n<html>", "raw file"),
    "a zip archive": (written(np.savez, a=SMALL), ".npz"),
    "bzip2": (bz2.compress(DATA), "unpack it"),
    "xz": (lzma.compress(DATA), "unpack it"),
    "packed once": (gzip.compress(gzip.compress(DATA)),),
    "pickle": (pickle.dumps(SMALL, 4),),
    "raw binary": (DATA,),
    "gzip stream has no end": (gzip.compress(unit(CARDS, DATA))[:-9], "truncated"),
    "damaged gzip": (gzip.compress(unit(CARDS, DATA))[:-8] + bytes(8),),
    "needs 2904": (unit(CARDS) + DATA[:-1], "truncated"),
    "no END card": (unit(CARDS, DATA, end=""),),
    "not padded": (unit(CARDS)[:480] + padded(DATA) + b"\0",),
    "no NAXIS2": (unit(CARDS[:-1], DATA),),
    'BITPIX = "12"': (unit([CARDS[0], "BITPIX  = 12", *AXES], DATA),),
    'BZERO = "0,5"': (unit([*CARDS, "BZERO   = 0,5"], DATA),),
    'BSCALE = "0"': (unit([*CARDS, "BSCALE  = 0"], DATA),),
    "BZERO = 0 and BZERO = 32768": (unit([*CARDS, "BZERO   = 0", "BZERO   = 32768"], DATA), "ambiguous"),
    "only headers and tables": (fits_bytes(fits.PrimaryHDU(), TABLE),),
    "[0] 3 × 4; [1] 3 × 4": (unit(CARDS) + DATA + unit(CARDS, DATA), "ambiguous"),
    "and 8 more": (EMPTY + unit(EXTENSION, DATA) * 20,),
    "no file can hold": (unit([*CARDS[:3], "NAXIS1  = 4000000000", "NAXIS2  = 4000000000"]),),
    "from 0 to 32": (unit([*CARDS[:2], "NAXIS   = 999"]),),
    "DATASUM": (RICE[:5790] + b"\xff" + RICE[5791:], "damaged"),
    "its compressed tiles": (RICE[:5770], "truncated"),
    "ZTILE1": (with_card(RICE, "ZTILE1", 0),),
    "ZVAL1": (with_card(RICE, "ZVAL1", 0),),
    "over 1 GiB": (with_card(RICE, "ZNAXIS1", 2**40), "funpack"),
    "complex number 0+1i": (written(np.save, SMALL * 1j), "real part"),
    "pickled Python objects": (written(np.save, {"dark": SMALL}),),
    "records": (written(np.save, np.zeros(3, "f4,i2")),),
    "<U1": (written(np.save, np.array(["a"])),),
    "several arrays": (written(np.save, SMALL) * 2, "ambiguous"),
    "33 axes": (written(np.save, np.ones([1] * 33)),),
    "64 KiB": (b"\x93NUMPY\2\0\xff\xff\xff\xff",),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_cause(reader, cause):
    content, *words = REFUSED[cause]
    reader.refuses([cause, *words], content)


@pytest.mark.slow
def test_the_limits_on_size(reader):
    reader.refuses(["over 1 GiB", "gunzip"], gzip.compress(unit(CARDS)) + gzip.compress(bytes(1 << 22)) * 1000)
    reader.refuses(["36000 cards"], unit([*CARDS, *["HISTORY"] * 36_000], DATA))
    reader.refuses(["9999 extensions"], EMPTY * 10_001)


def test_every_finite_half_has_its_value(reader):
    values = np.arange(1 << 16, dtype="u2").view("f2")
    values = values[np.isfinite(values)].reshape(-1, 8)
    np.save(reader.folder / "halves.npy", values)
    np.testing.assert_array_equal(reader.as_frames(reader.folder / "halves.npy", 8), values)
