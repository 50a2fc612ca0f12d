import pickle

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from learnseg.datasets import load_folders
from learnseg.io import pair_files, read_image, read_stack, write_image

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (6, 20, 30), np.uint8)
DEEP = RNG.integers(0, 65536, (6, 20, 30, 3), np.uint16)
MASKS = np.uint8(GREY > 127) * 255
BY_CHANNEL = np.moveaxis(DEEP, 3, 1)


def with_pillow(path, stack, **options):
    first, *rest = map(Image.fromarray, stack)
    first.save(path, save_all=True, append_images=rest, **options)


def appended(path, stack):
    for page in stack:
        tifffile.imwrite(path, page, append=True)


WRITERS = {
    "tifffile": (GREY, tifffile.imwrite),
    "deep colour": (DEEP, tifffile.imwrite),
    "Deflate": (GREY / 7, lambda p, s: tifffile.imwrite(p, s, compression="zlib")),
    "appended": (GREY, appended),
    "two sizes": ([GREY[0], GREY[1, 2:], GREY[2]], with_pillow),
    "Pillow": (GREY, with_pillow),
    "LZW": (GREY, lambda p, s: with_pillow(p, s, compression="tiff_lzw")),
    "OpenCV": (DEEP, lambda p, s: cv2.imwritemulti(str(p), list(s[..., ::-1].copy()))),
    "ImageJ": (GREY, lambda p, s: tifffile.imwrite(p, s, imagej=True, metadata={"axes": "ZYX"})),
    "hyperstack": (DEEP, lambda p, _: tifffile.imwrite(p, BY_CHANNEL, imagej=True)),
    "OME": (
        DEEP,
        lambda p, s: tifffile.imwrite(
            p, np.moveaxis(s, 3, 0), ome=True, photometric="minisblack", metadata={"axes": "CZYX"}
        ),
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_pages_are_slices(tmp_path, writer):
    stack, write = WRITERS[writer]
    write(tmp_path / "a.tif", stack)
    for found, expected in zip(read_stack(tmp_path / "a.tif"), stack, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("writer", ["ImageJ", "LZW", "appended"])
def test_a_slice_is_read_without_walking_the_pages_before_it(tmp_path, writer, monkeypatch):
    WRITERS[writer][1](tmp_path / "a.tif", np.repeat(GREY, 20, axis=0))
    slices, seeks, seek = read_stack(tmp_path / "a.tif"), [], tifffile.FileHandle.seek
    monkeypatch.setattr(tifffile.FileHandle, "seek", lambda *a: seeks.append(a) or seek(*a))
    np.testing.assert_array_equal(slices[-1], GREY[-1])
    assert 0 < len(seeks) < 20


def test_a_preview_is_no_slice(tmp_path):
    with_pillow(tmp_path / "a.tif", [GREY[0], GREY[0, ::4, ::4]])
    assert (read_image(tmp_path / "a.tif") == GREY[0]).all()


@pytest.mark.parametrize("writer", ["tifffile", "ImageJ", "Pillow", "LZW"])
@pytest.mark.parametrize("kept", [0.3, 0.6])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_stack_that_is_cut_short_is_not_a_shorter_stack(tmp_path, writer, kept):
    WRITERS[writer][1](tmp_path / "a.tif", GREY)
    data = (tmp_path / "a.tif").read_bytes()
    (tmp_path / "a.tif").write_bytes(data[: int(kept * len(data))])
    with pytest.raises(ValueError, match=r"a\.tif"):
        list(read_stack(tmp_path / "a.tif"))


@pytest.mark.parametrize("labels", ["a_mask.tif", "gt/A.TIFF", "gt/a_page{:03}_gt.png"])
def test_stacks_pair_slice_by_slice(tmp_path, labels):
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    for number, mask in enumerate(MASKS, 1):
        write_image(tmp_path / labels.format(number), mask)
    if "{" not in labels:
        tifffile.imwrite(tmp_path / labels, MASKS)
    data = pickle.loads(pickle.dumps(load_folders(tmp_path, (tmp_path / labels).parent)))
    assert data.ids == [f"a_page00{number}" for number in range(1, 7)]
    np.testing.assert_array_equal([list(data.images), list(data.labels)], [GREY, MASKS])


@pytest.mark.parametrize("kept", [np.s_[:5], 0])
def test_stacks_of_other_lengths_are_explained(tmp_path, kept):
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    tifffile.imwrite(tmp_path / "a_gt.tif", MASKS[kept])
    with pytest.raises(ValueError, match="as many slices"):
        pair_files(tmp_path, tmp_path)
    with pytest.raises(ValueError, match="number of slices: 6 and"):
        pair_files(tmp_path / "a.tif", tmp_path / "a_gt.tif")
    with_pillow(tmp_path / "a_gt.tif", MASKS, compression="tiff_lzw")
    (tmp_path / "a_gt.tif").write_bytes((tmp_path / "a_gt.tif").read_bytes()[:900])
    with pytest.raises(ValueError, match=r"a_gt\.tif.*cut short"):
        pair_files(tmp_path, tmp_path)
