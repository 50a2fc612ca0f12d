"""Dask arrays give what NumPy arrays give, lazily."""

from functools import cache

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from dask.callbacks import Callback
from scipy import ndimage

import learnseg as ls
from learnseg.io import read_slide
from learnseg.pixels.blocks import map_tiles, measure_sample, number_objects
from learnseg.pixels.tiles import map_in_tiles, tiles


def blobs(shape, seed=0):
    """A 16-bit image that brightens to the right, so that no block is typical, and its labels."""
    rng = np.random.default_rng(seed)
    inside = ndimage.gaussian_filter(rng.normal(size=shape), 4) > 0.04
    image = 900 + 600 * inside + rng.normal(0, 60, shape) + np.linspace(0, 300, shape[1])
    return image.astype(np.uint16), inside.astype(np.uint8)


@cache
def semantic():
    image, labels = blobs((96, 96), 1)
    return ls.SemanticSegmenter(effort=0.02, n_jobs=1).fit([image], [labels * 7])


def unread(shape, dtype=np.uint16):
    def fail(block):
        raise AssertionError("a block was read")

    return da.empty(shape, dtype=dtype).map_blocks(fail, meta=np.empty((0,) * len(shape), dtype))


@pytest.mark.parametrize("shape", [(1100, 1900), (40, 1300, 3), (30, 30)])
def test_blended_blocks_equal_blended_tiles(shape):
    def not_local(block, n_jobs=1):
        return np.float32(np.atleast_3d(block)[..., 0] / block.mean())

    image = np.random.default_rng(0).random(shape)
    lazy = map_tiles(not_local, da.from_array(image, 333), tiles(shape), blend=np.copy)
    np.testing.assert_allclose(lazy.compute(), map_in_tiles(not_local, image, 1), rtol=1e-6)


def test_classes_equal_those_in_memory():
    image, labels = blobs((64, 2500))
    lazy = da.from_array(image, (50, 700))
    found = semantic().segment(lazy)
    assert (found.numblocks, found.dtype) == ((1, 3), np.uint8)
    np.testing.assert_array_equal(found.compute(), semantic().segment(image))
    assert (found.compute() == labels * 7).mean() > 0.9
    np.testing.assert_array_equal(semantic().segment_proba(lazy), semantic().segment_proba(image))


def test_nan_is_left_out_of_the_statistics():
    image = blobs((64, 1500))[0].astype(np.float32)
    image[:, :300] = np.nan
    found = semantic().segment(da.from_array(image, 500)).compute()
    np.testing.assert_array_equal(found, semantic().segment(image))


@pytest.mark.parametrize("thin", [False, True])
def test_boundaries_equal_those_in_memory(thin):
    image = blobs((48, 1700))[0]
    detector = ls.load("edges-fast").set_params(working_size=None, n_jobs=1)
    expected = detector.detect(image, thin)
    assert expected.max() > 0.3
    found = detector.detect(da.from_array(image, 400), thin)
    assert found.numblocks == (1, 2)
    np.testing.assert_allclose(found.compute(), expected, atol=1e-6)


def test_nothing_is_read_before_it_is_asked_for():
    assert semantic().segment_proba(unread((40_000, 30_000))).shape == (40_000, 30_000, 2)
    detector = ls.load("edges-fast").set_params(working_size=None)
    assert detector.detect(unread((9000, 20_000, 3))).shape == (9000, 20_000)
    assert ls.Canny().detect(unread((90, 90))).shape == (90, 90)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda image: ls.Canny().detect(image), "needs it whole"),
        (lambda image: ls.load("edges-fast").detect(image), "working_size=None"),
        (lambda image: ls.load("grabcut").segment(image), "over the limit"),
        (lambda image: semantic().segment(image[None, :500, :500]), "channels last"),
    ],
)
def test_what_blocks_cannot_do_is_refused_unread(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(unread((20_000, 20_000)))


def test_few_blocks_are_in_memory_at_once():
    image = da.random.default_rng(0).random((32 * 60, 32 * 4), chunks=40)[1:]
    peak = measure_sample(np.max, image[::8, ::8])
    scaled = map_tiles(np.divide, image, tiles(image.shape, 32, 4, 1), [peak], dtype=float)
    held = []

    def note(key, result, graph, state, worker):
        held.append(sum(getattr(value, "nbytes", 0) for value in state["cache"].values()))

    with Callback(posttask=note):
        scaled.sum().compute(scheduler="synchronous")
    assert 0 < max(held) < image.nbytes / 2


@pytest.mark.parametrize(
    "make", [lambda a: a[3:, ::-1], lambda a: a.rechunk(20), lambda a: a - a.mean()]
)
def test_an_array_may_come_from_any_graph(make):
    image = make(da.from_array(blobs((40, 50))[0], 16))
    np.testing.assert_array_equal(semantic().segment(image), semantic().segment(image.compute()))


def test_instances_equal_those_in_memory_but_for_their_ids():
    image, labels = blobs((96, 96), 1)
    model = ls.InstanceSegmenter(effort=0.02, n_jobs=1).fit([image], [ndimage.label(labels)[0]])
    image = blobs((64, 1700))[0]
    whole, lazy = model.segment(image), model.segment(da.from_array(image, 500))
    assert (lazy.numblocks, whole.max() > 30) == ((1, 2), True)
    ids, first = np.unique(whole, return_index=True)
    np.testing.assert_array_equal(lazy.compute(), np.where(ids, first + 1, 0)[whole])


def test_a_whole_image_model_is_lazy_too():
    image = blobs((60, 70))[0]
    found = ls.Canny().detect(da.from_array(image, 32))
    np.testing.assert_array_equal(found.compute(), ls.Canny().detect(image))


def test_objects_keep_one_id_across_blocks():
    def pieces(block):
        return ndimage.label(block)[0]

    mask = blobs((1600, 1700))[1]
    expected = pieces(mask)
    found = number_objects(pieces, da.from_array(mask, 500))
    assert found.numblocks == (2, 2)
    ids, first = np.unique(expected, return_index=True)
    np.testing.assert_array_equal(found.compute(), np.where(ids, first + 1, 0)[expected])
    mask[5] = 1
    with pytest.raises(ValueError, match="too large to be joined"):
        number_objects(pieces, da.from_array(mask, 500)).compute()


@pytest.mark.parametrize("kind", ["tiled", "planar", "strips", "pyramid", "zarr", "ome-zarr"])
def test_slides_open_with_their_channels_last(tmp_path, kind):
    image, path = np.random.default_rng(0).integers(0, 255, (70, 90, 3), np.uint8), tmp_path / "a"
    if kind == "zarr":
        zarr.create_array(path, data=image, chunks=(32, 32, 3))
    elif kind == "ome-zarr":
        level = {"path": "0", "coordinateTransformations": [{"scale": [1] * 5}]}
        pyramid = {"axes": [{"name": axis} for axis in "tczyx"], "datasets": [level]}
        group = zarr.create_group(path, attributes={"ome": {"multiscales": [pyramid]}})
        group["0"] = np.moveaxis(image, 2, 0)[None, :, None]
    elif kind == "planar":
        tifffile.imwrite(path, np.moveaxis(image, 2, 0), photometric="rgb", planarconfig="separate")
    else:
        with tifffile.TiffWriter(path) as tiff:
            tile = None if kind == "strips" else (32, 32)
            tiff.write(image, tile=tile, compression="zlib", subifds=int(kind == "pyramid"))
            if kind == "pyramid":
                tiff.write(image[::2, ::2], tile=tile, subfiletype=1)
    np.testing.assert_array_equal(read_slide(path).compute(), image)
