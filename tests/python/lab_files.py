"""Writes arrays in the formats that labs save, each with its usual writer."""

import h5py
import hdf5storage
import numpy as np
import scipy.io
import tifffile
from PIL import Image


def pillow_stack(path, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(path, options.pop("format", "TIFF"), save_all=True, append_images=others, **options)


def matlab(path, version="5", **variables):
    """Version 7 is version 5 with compression."""
    path.unlink(missing_ok=True)
    if version == "7.3":
        options = {"store_python_metadata": False, "compress_size_threshold": 0}
        hdf5storage.savemat(str(path), variables, appendmat=False, **options)
    else:
        form = "4" if version == "4" else "5"
        scipy.io.savemat(path, variables, appendmat=False, format=form, do_compression=version == "7")


def hdf5(path, array, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=array, **options)


def with_tags(path, page=0, **values):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in values.items():
            file.pages[page].tags[name].overwrite(value)


def last(frames):
    return np.moveaxis(frames, 0, -1)


STACK_WRITERS = {
    "TIFF by tifffile": tifffile.imwrite,
    "TIFF by Pillow": pillow_stack,
    "TIFF in deflated tiles": lambda path, frames: tifffile.imwrite(path, frames, tile=(16, 16), compression="zlib"),
    "TIFF by ImageJ with one page": lambda path, frames: tifffile.imwrite(path, frames, imagej=True, truncate=True),
    "HDF5": hdf5,
    "HDF5 in deflated chunks": lambda path, frames: hdf5(path, frames, compression="gzip", shuffle=True),
    "MATLAB 5": lambda path, frames: matlab(path, "5", frames=frames),
    "MATLAB 5, frames last": lambda path, frames: matlab(path, "5", frames=last(frames)),
    "MATLAB 7": lambda path, frames: matlab(path, "7", frames=frames),
    "MATLAB 7, frames last": lambda path, frames: matlab(path, "7", frames=last(frames)),
    "MATLAB 7.3": lambda path, frames: matlab(path, "7.3", frames=frames),
    "MATLAB 7.3, frames last": lambda path, frames: matlab(path, "7.3", frames=last(frames)),
}
FRAME_WRITERS = {
    "PNG": lambda path, frame: Image.fromarray(frame).save(path, "PNG"),
    "BMP": lambda path, frame: Image.fromarray(frame).save(path, "BMP"),
    "MATLAB 4": lambda path, frame: matlab(path, "4", frame=frame),
}
