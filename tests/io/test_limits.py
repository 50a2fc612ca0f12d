"""Files that claim too much are refused from their headers: none of these holds what it claims."""

import struct
import zlib

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from learnseg import io
from learnseg.io import matlab, model_files

READERS = [io.read_image, io.read_labels, io.read_segmentations, io.read_prediction]


def claiming_png(path, side):
    Image.new("L", (1, 1)).save(path)
    whole = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
    path.write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    return path


def claiming_mat(path, variables, shape, compressed):
    """Save `variables`, with `shape` declared for the one array that is 3×7."""
    savemat(path, variables)
    whole = path.read_bytes()
    body = whole[128:].replace(struct.pack("=II", 3, 7), struct.pack("=II", *shape))
    if compressed:
        body = struct.pack("=II", 15, len(packed := zlib.compress(body))) + packed
    path.write_bytes(whole[:128] + body)
    return path


@pytest.mark.filterwarnings("ignore:.*decompression bomb")
@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("side", [12_300, 100_000])
def test_images(tmp_path, read, side):
    with pytest.raises(ValueError, match=r"a\.png.*limit of 150 megapixels"):
        read(claiming_png(tmp_path / "a.png", side))


@pytest.mark.parametrize("read", READERS)
def test_a_tiff_of_many_channels(tmp_path, read):
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, np.zeros((8, 8, 500), "u1"), photometric=1, planarconfig=1, metadata=None
    )
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        for tag in "ImageWidth", "ImageLength", "RowsPerStrip":
            tiff.pages[0].tags[tag].overwrite(10_000)
    with pytest.raises(ValueError, match="over the limit"):
        read(path)


def test_frames(tmp_path):
    for path in claiming_png(tmp_path / "a.png", 6100), tmp_path:
        with pytest.raises(ValueError, match="limit of 36 megapixels"):
            io.read_frames(path)


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_files(tmp_path, compressed):
    small, cells = np.zeros((3, 7)), np.empty((1, 2), object)
    cells[0] = {"Boundaries": np.ones((200, 300))}, {"Boundaries": small}
    for read, variables, shape in [
        (io.read_labels, {"groundTruth": cells}, (12_300, 12_300)),
        (io.read_prediction, {"map": small}, (12_300, 12_300)),
        (io.read_ucm, {"ucm2": small}, (24_601, 24_601)),
        (io.read_regions, {"segs": small.astype(object)}, (10_000, 10_000)),
    ]:
        with pytest.raises(ValueError, match=r"a\.mat.*over the limit"):
            read(claiming_mat(tmp_path / "a.mat", variables, shape, compressed))
    largest = claiming_mat(tmp_path / "a.mat", {"ucm2": small}, (24_001, 24_001), compressed)
    matlab.check_declared_sizes(largest)


@pytest.mark.parametrize(
    ("name", "length", "fault"),
    [("array_0", 2**40, "limit"), ("header", 10**8, "limit"), ("array_0", 10**8, "missing")],
)
def test_a_model_that_claims_a_huge_array(tmp_path, name, length, fault):
    io.write_model(tmp_path / "a.h5", "BEL", {}, {"a": np.zeros(3)})
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        del file[name]
        file.create_dataset(name, (length,), "u1", fletcher32=True)
    with pytest.raises(ValueError, match=fault):
        io.read_model(tmp_path / "a.h5")


def test_a_models_arrays_count_together(tmp_path, monkeypatch):
    state = {"arrays": [np.zeros(100)] * 2}
    io.write_model(tmp_path / "a.h5", "BEL", {}, state)
    monkeypatch.setattr(model_files, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(ValueError, match="over the limit"):
        io.read_model(tmp_path / "a.h5")
    with pytest.raises(ValueError, match="over the limit"):
        io.write_model(tmp_path / "b.h5", "BEL", {}, state)
