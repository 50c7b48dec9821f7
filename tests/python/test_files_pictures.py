"""TIFF, PNG and BMP files give the values that were saved, or a message with the cause."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from array_files import Camera, Reader
from lab_files import pillow_stack, with_tags
from PIL import Image

GREY = np.random.default_rng(1).integers(0, 256, (19, 37), "u1")
OPAQUE = np.full_like(GREY, 255)


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    return Camera(tmp_path_factory.mktemp("camera"), count=6)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(shape, bits, rows, colour=0, is_interlaced=False, extra=b""):
    """For what Pillow does not write."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", *shape[::-1], bits, colour, 0, 0, is_interlaced))
    data = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + extra + data + png_chunk(b"IEND", b"")


@pytest.mark.parametrize("kind", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "?"])
def test_tiff_of_every_type_in_either_byte_order(reader, kind):
    values = GREY > 99 if kind == "?" else ((GREY - 99.3) * 200).astype("f4" if "f" in kind else int).astype(kind)
    for order in "<>":
        tifffile.imwrite(reader.path, values, byteorder=order)
        reader.check(values)


@pytest.mark.parametrize(
    "options",
    [
        {"bigtiff": True, "byteorder": ">"},
        {"rowsperstrip": 5, "compression": "zlib", "predictor": True},
        {"compression": "lzma"},
        {"tile": (16, 32), "byteorder": ">"},
        {"truncate": True},
        {"imagej": True, "byteorder": ">", "truncate": True},
        {"imagej": True, "metadata": {"axes": "TYX"}},
        {"ome": True},
        {"metadata": None},
        {"photometric": "miniswhite"},
    ],
    ids=str,
)
def test_a_stack_by_tifffile(camera, options):
    tifffile.imwrite(camera.folder / "a", camera.frames, **options)
    camera.check("a")


@pytest.mark.parametrize("compression", ["tiff_lzw", "packbits", "tiff_adobe_deflate"])
def test_a_compressed_stack_by_pillow(camera, compression):
    pillow_stack(camera.folder / "a", camera.frames, compression=compression)
    camera.check("a")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_a_few_frames_are_not_taken_for_colours(camera, count):
    tifffile.imwrite(camera.folder / "a", camera.frames[:count])
    camera.check("a", count)


def test_more_pages_than_one_handle_reads_and_in_any_order(reader):
    rows = np.arange(2500 * 6, dtype="u2").reshape(2500, 2, 3)
    with tifffile.TiffWriter(reader.path) as file:
        for page in rows:
            file.write(page)
    reader.check(rows)


def test_thumbnails_are_left_out_and_pages_of_other_shapes_are_listed(camera):
    for kind, name in ((1, "thumbnails"), (0, "mixed")):
        with tifffile.TiffWriter(camera.folder / name) as file:
            for frame in camera.frames:
                file.write(GREY[:4, :5], subfiletype=kind)
                file.write(frame)
    camera.check("thumbnails")
    camera.refuses("mixed", "ambiguous", "[0] 6 page(s) of 4 × 5", "[1] 6 page(s)", "mixed[0]")
    camera.check("mixed[1]")


def test_channels_of_a_hyperstack_are_not_taken_for_frames(camera):
    stack = camera.frames.reshape(3, 2, *camera.frames.shape[1:])
    tifffile.imwrite(camera.folder / "a", stack, imagej=True, metadata={"axes": "TCYX"})
    camera.refuses("a", "is 3 × 2 × ")


def test_tiff_of_12_packed_bits(reader):
    values = GREY.astype("u2") * 16 + 5
    bits = (values[..., None] >> np.arange(11, -1, -1) & 1).reshape(len(values), -1)
    tifffile.imwrite(reader.path, np.packbits(bits, axis=1), metadata=None)
    with_tags(reader.path, BitsPerSample=12, ImageWidth=values.shape[1])
    reader.check(values)


@pytest.mark.parametrize(
    ("form", "mode"),
    [(form, mode) for form in ("TIFF", "PNG", "BMP") for mode in ("L", "RGB", "RGBA", "P", "LA")][:-1],
)
def test_grey_in_any_mode(reader, form, mode):
    picture = Image.fromarray(GREY).convert(mode)
    if mode == "P":  # So that an index is not its own value.
        picture = Image.fromarray(255 - GREY)
        picture.putpalette(np.arange(255, -1, -1, dtype="u1").repeat(3).tobytes())
    picture.save(reader.path, form)
    reader.check(GREY)


def test_tiff_in_separate_planes_and_with_a_palette_for_display(reader):
    tifffile.imwrite(reader.path, np.stack([GREY] * 3), photometric="rgb", planarconfig="separate", metadata=None)
    reader.check(GREY)
    tifffile.imwrite(reader.path, GREY, imagej=True, colormap=np.arange(768, dtype="u2").reshape(3, 256))
    reader.check(GREY)


@pytest.mark.parametrize("form", ["TIFF", "PNG", "BMP"])
def test_colour_is_refused(reader, form):
    colours = np.stack([GREY] * 3, axis=-1) // 16
    colours[2, 5, 2] = 200
    for picture in (Image.fromarray(colours), Image.fromarray(colours).quantize()):
        picture.save(reader.path, form)
        reader.refuses(["in colour", "[2, 5]", "grey"], shape=GREY.shape)


def test_what_is_not_one_value_for_each_pixel_is_refused(reader):
    Image.fromarray(np.stack([OPAQUE, GREY], axis=-1)).save(reader.path, "PNG")
    reader.refuses(["transparency"], shape=GREY.shape)
    pillow_stack(reader.path, [GREY, OPAQUE], format="PNG")
    reader.refuses(["animated", "TIFF"], shape=GREY.shape)
    Image.fromarray(GREY).convert("CMYK").save(reader.path, "TIFF")
    reader.refuses(["in colour", "4 channels"], shape=GREY.shape)
    tifffile.imwrite(reader.path, GREY.astype("F"))
    reader.refuses(["real floats"], shape=GREY.shape)


def test_png_gives_its_stored_values_whatever_the_gamma_depth_or_interlacing(reader):
    deep = (GREY.astype("u2") * 251).astype(">u2")
    reader.check(deep, png(deep.shape, 16, deep, extra=png_chunk(b"gAMA", struct.pack(">I", 45455))))
    reader.check(deep, png(deep.shape, 16, deep.repeat(3, axis=1), colour=2))
    reader.check(GREY > 99, png(GREY.shape, 1, np.packbits(GREY > 99, axis=1)))
    passes = ((0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1))
    rows = [row for y, down, x, across in passes for row in deep[y::down, x::across]]
    reader.check(deep, png(deep.shape, 16, rows, is_interlaced=True))


def test_bmp_from_the_top_down_with_extra_bytes_or_compressed(reader):
    Image.fromarray(GREY).save(reader.path, "BMP")
    content = reader.path.read_bytes()
    reader.check(GREY[::-1], content[:22] + struct.pack("<i", -len(GREY)) + content[26:] + b"\0\0")
    reader.refuses(["compressed", "PNG"], content[:30] + b"\1" + content[31:], GREY.shape)
    reader.check([[1, 2]], b"BMC mirror, flat\n1 2\n")


def test_pages_in_a_loop_or_fewer_than_described_are_refused(camera):
    path = camera.folder / "a"
    tifffile.imwrite(path, camera.frames, compression="zlib")
    with tifffile.TiffFile(path) as file:
        link, second = file.pages[3].offset + 2 + 12 * len(file.pages[3].tags), file.pages[1].offset
    content = path.read_bytes()
    for target, word in ((second, "damaged"), (0, "incomplete")):
        path.write_bytes(content[:link] + struct.pack("<I", target) + content[link + 4 :])
        camera.refuses("a", word)
