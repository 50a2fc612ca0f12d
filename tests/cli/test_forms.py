"""Results keep the input's form. Each is read back by the library that its users have."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from pycocotools import mask as coco_mask
from rasterio import Affine
from scipy import ndimage

import learnseg as ls
from learnseg.io import read_image, write_image
from learnseg.labels.classes import Classes

NAMES = ("007", "=1+1", "forêt, & <more>")
CLASSES = np.zeros((40, 60), np.uint8)
CLASSES[5:15, 10:30], CLASSES[20:30, 5:15], CLASSES[20:36, 40:50] = 1, 1, 2
IMAGE = CLASSES * np.uint16(1000) + 100
PLACE = Affine(30, 0, 462_000, 0, -30, 1_741_000)


class Levels:
    """Stands for a model of classes that is always right."""

    legend_ = Classes(np.array([0, 4, 9], np.uint8), NAMES)

    def set_params(self, **_):
        return self

    def segment_proba(self, image):
        first = image if image.ndim == 2 else image[..., 0]
        likely = first[..., None] // 1000 == np.arange(3)
        likely = likely.filled(False) if np.ma.isMaskedArray(likely) else likely
        return likely * np.float32(0.7) + np.float32(0.1)

    def segment(self, image):
        return self.legend_.values[np.asarray(self.segment_proba(image)).argmax(axis=2)]


class Pieces(Levels):
    """And for one of instances, which numbers them backwards in every other slice."""

    calls = 0

    def segment(self, image):
        if hasattr(image, "dask"):
            from learnseg.pixels.blocks import number_objects

            return number_objects(self.segment, image)
        ids, count = ndimage.label(np.asarray(image) > 500)
        self.calls += 1
        return np.where(ids > 0, count + 1 - ids, 0) if self.calls % 2 == 0 else ids


@pytest.fixture
def segment(run, monkeypatch):
    def segment(kind, *arguments, status=0):
        model = {"classes": Levels, "instances": Pieces}[kind]()
        monkeypatch.setattr("learnseg.cli.segment.load_for", lambda command, name: model)
        monkeypatch.setattr("learnseg.registry.kind_of", lambda model: kind)
        outcome, said = run("segment", *arguments, "-o", "out", "--model", kind, "-j", 1)
        assert outcome == status, said
        return said

    return segment


def formats(*names):
    return [word for name in names for word in ("--format", name)]


def table():
    with Path("out/measurements.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream, quoting=csv.QUOTE_NONNUMERIC))


def write_geotiff(path, image, transform=PLACE, crs="EPSG:32615", **options):
    bands = np.moveaxis(np.atleast_3d(image), 2, 0)
    size = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(
        path, "w", "GTiff", **size, dtype=image.dtype, crs=crs, transform=transform, **options
    ) as file:
        file.write(bands)


def balls():
    """Two balls, and a third that starts below the first after a gap."""
    z, y, x = np.indices((14, 40, 60))
    centres = (3, 10, 12), (6, 28, 40), (10, 10, 12)
    ids = sum(
        k * (4 * (z - a) ** 2 + (y - b) ** 2 + (x - c) ** 2 <= 30)
        for k, (a, b, c) in enumerate(centres, 1)
    )
    return ids, np.uint16(100 + 1000 * (ids > 0))


def test_a_geotiff_keeps_its_place_and_its_nodata(segment):
    bands = np.dstack([IMAGE + k for k in range(5)]).astype(np.int16)
    bands[:4] = -9999
    write_geotiff("a.tif", bands, nodata=-9999)
    segment("classes", "a.tif", *formats("tiff", "probabilities", "mask", "csv"))
    for name in "a.tif", "probabilities/a.tif", "masks/4/a.tif":
        with rasterio.open(f"out/{name}") as file:
            assert (file.crs.to_epsg(), file.transform) == (32615, PLACE)
            assert ((file.read_masks() == 0) == (bands[..., 0] < 0)).all()
    with rasterio.open("out/a.tif") as file:
        assert (file.read(1)[4:] == np.array([0, 4, 9])[CLASSES[4:]]).all()
        assert file.tags()["CLASS_9"] == NAMES[2]
    with rasterio.open("out/probabilities/a.tif") as file:
        assert file.descriptions == NAMES
        assert file.read()[:, 25, 45].tolist() == pytest.approx([0.1, 0.1, 0.8])
    with rasterio.open("out/masks/4/a.tif") as file:
        assert (file.read(1)[4:] == (CLASSES[4:] == 1)).all()
    rows = table()
    assert [row["class"] for row in rows] == ["007", "'=1+1", NAMES[2]]
    assert [(row["label"], row["count"], row["unit"]) for row in rows[1:]] == [
        (4, 2, "m"),
        (9, 1, "m"),
    ]
    assert (rows[2]["area"], rows[2]["fraction"]) == pytest.approx((160 * 900, 160 / 36 / 60))
    assert (rows[2]["map_x"], rows[2]["map_y"]) == (462_000 + 45 * 30, 1_741_000 - 28 * 30)
    assert (rows[2]["intensity_mean_5"], rows[0]["intensity_min_1"]) == (2104, 100)
    assert json.loads(Path("out/class_names.json").read_bytes())["9"] == NAMES[2]


@pytest.mark.parametrize(
    ("crs", "place", "point", "unit", "area"),
    [
        ("EPSG:32615", Affine(24, 18, 462_000, 18, -24, 1_741_000), False, "m", 160 * 900),
        ("EPSG:32615", PLACE, True, "m", 160 * 900),
        ("EPSG:4326", Affine(0.01, 0, 5, 0, -0.01, 50), False, "pixel", 160),
    ],
)
def test_other_kinds_of_georeferencing(segment, crs, place, point, unit, area):
    write_geotiff("a.tif", IMAGE, place, crs)
    if point:
        with rasterio.open("a.tif", "r+") as file:
            file.update_tags(AREA_OR_POINT="Point")
    segment("classes", "a.tif", *formats("tiff", "csv"))
    with rasterio.open("a.tif") as given, rasterio.open("out/a.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (given.crs, given.transform, None)
        row = table()[2]
        assert (row["map_x"], row["map_y"]) == pytest.approx(given.xy(27.5, 44.5), abs=1e-3)
    assert (row["unit"], row["area"]) == (unit, pytest.approx(area))


@pytest.mark.parametrize("limit", [10**9, 100], ids=["in memory", "in blocks"])
@pytest.mark.parametrize("band", ["alpha", "mask"])
def test_an_orthophotos_clear_border_is_nodata(segment, monkeypatch, band, limit):
    colours, valid = np.dstack([IMAGE] * 3), np.pad(np.ones((36, 56), bool), 2)
    if band == "alpha":
        write_geotiff(
            "a.tif", np.dstack([colours, valid * np.uint16(65535)]), photometric="rgb", alpha="yes"
        )
    else:
        write_geotiff("a.tif", colours, photometric="rgb")
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open("a.tif", "r+") as file:
            file.write_mask(valid)
    monkeypatch.setattr("learnseg.io.forms.MAX_PIXELS", limit)
    segment("classes", "a.tif")
    with rasterio.open("out/a.tif") as file:
        assert ((file.read_masks(1) > 0) == valid).all()
        assert (file.read(1) == np.array([0, 4, 9])[CLASSES])[valid].all()


def test_nan_stays_nan_in_a_boundary_map(run):
    image = np.float32(CLASSES / 2)
    image[:3] = np.nan
    tifffile.imwrite("a.tif", image)
    assert run("edges", "a.tif", "-o", "out", "--model", "edges-fast", "-j", 1) == (0, [])
    found = tifffile.imread("out/a.tif")
    assert (np.isnan(found) == np.isnan(image)).all()
    assert (found[3:] == ls.load("edges-fast").detect(read_image("a.tif"))[3:]).all()


def test_boundaries_as_probabilities_and_masks(run):
    write_image("a.png", CLASSES * np.uint8(100))
    command = "edges", "a.png", "-o", "out", "--model", "edges-fast", "-j", 1
    assert run(*command, *formats("tiff", "probabilities", "mask"), "--threshold", 0.2) == (0, [])
    expected = ls.load("edges-fast").detect(read_image("a.png"))
    assert (tifffile.imread("out/probabilities/a.tif") == expected).all()
    assert (tifffile.imread("out/a.tif") == np.rint(expected * 255)).all()
    assert (tifffile.imread("out/masks/a.tif") == 255 * (expected >= 0.2)).all()
    assert run(*command, "--format", "mask")[1][0].endswith("earlier run: masks/a.tif")
    assert Path("out/probabilities/a.tif").exists()
    assert "needs --format mask" in run(*command, "--threshold", 0.2)[1][0]
    assert "finds lines" in run(*command, "--format", "csv")[1][0]


@pytest.mark.parametrize("dialect", ["imagej", "ome", "pages"])
def test_a_stack_gives_one_tiff_of_linked_objects(segment, dialect):
    ids, stack = balls()
    if dialect == "imagej":
        notes = {"axes": "ZYX", "unit": "um", "spacing": 2.0}
        tifffile.imwrite("a.tif", stack, imagej=True, resolution=(2, 2), metadata=notes)
    elif dialect == "ome":
        notes = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        notes |= {"PhysicalSizeZ": 2000, "PhysicalSizeZUnit": "nm"}
        tifffile.imwrite("a.tif", stack, ome=True, metadata=notes)
    else:
        with tifffile.TiffWriter("a.tif") as tiff:
            for plane in stack:
                tiff.write(plane)
    segment("instances", "a.tif")
    assert [file.name for file in Path("out").glob("[!.]*")] == ["a.tif"]
    with tifffile.TiffFile("out/a.tif") as tiff:
        assert (tiff.asarray() == ids).all()
        if dialect == "imagej":
            assert (tiff.series[0].axes, tiff.pages[0].resolution) == ("ZYX", (2, 2))
            assert (tiff.imagej_metadata["unit"], tiff.imagej_metadata["spacing"]) == ("um", 2)
        elif dialect == "ome":
            pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
            assert (pixels["SizeZ"], pixels["PhysicalSizeX"], pixels["PhysicalSizeZ"]) == (
                14,
                0.5,
                2000,
            )
    segment("instances", "a.tif", "--format", "csv")
    side, depth, unit = (1, 1, "pixel") if dialect == "pages" else (0.5, 2, "µm")
    rows = table()
    assert [(row["label"], row["slices"], row["unit"]) for row in rows] == [
        (k, 5, unit) for k in (1, 2, 3)
    ]
    assert rows[1]["volume"] == pytest.approx((ids == 2).sum() * side**2 * depth)
    assert rows[1]["area"] == (ids[6] == 2).sum() * side**2
    assert [rows[1][f"centroid_{axis}"] for axis in "zyx"] == [6 * depth, 28 * side, 40 * side]
    assert Path("out/a.tif").exists()


@pytest.mark.parametrize("dialect", ["imagej", "ome"])
def test_a_hyperstack_keeps_time_and_depth(segment, dialect):
    classes = np.array([np.roll(CLASSES, k, axis=1) for k in range(6)]).reshape(2, 3, 40, 60)
    stack = np.stack([classes * np.uint16(1000), np.ones_like(classes)], axis=2)
    tifffile.imwrite("a.tif", stack, metadata={"axes": "TZCYX"}, **{dialect: True})
    segment("classes", "a.tif", *formats("tiff", "probabilities", "csv"))
    with tifffile.TiffFile("out/a.tif") as tiff:
        assert tiff.series[0].axes == "TZYX"
        assert (tiff.asarray() == np.array([0, 4, 9])[classes]).all()
    with tifffile.TiffFile("out/probabilities/a.tif") as tiff:
        assert tiff.series[0].axes == "TZCYX"
        assert (tiff.asarray().argmax(axis=2) == classes).all()
    assert [row["slice"] for row in table()] == np.repeat(range(1, 7), 3).tolist()


def test_the_positions_of_a_plate_stay_apart(segment):
    with tifffile.TiffWriter("a.tif", ome=True) as tiff:
        for _ in range(2):
            tiff.write(np.array([IMAGE] * 2), metadata={"axes": "TYX"})
    segment("instances", "a.tif", *formats("tiff", "csv"))
    with tifffile.TiffFile("out/a.tif") as tiff:
        assert [series.axes for series in tiff.series] == ["TYX", "TYX"]
        assert [series.asarray()[:, 8, 12].tolist() for series in tiff.series] == [[1, 1], [4, 4]]
    assert len(table()) == 12


def test_oblong_pixels_and_dots_per_inch(segment):
    tifffile.imwrite("a.tif", IMAGE, resolution=(10, 5), resolutionunit="CENTIMETER")
    tifffile.imwrite("b.tif", IMAGE, resolution=(72, 72))
    segment("instances", "a.tif", "b.tif")
    assert sorted(file.name for file in Path("out").glob("[!.]*")) == ["a.tif", "b.png"]
    segment("instances", "a.tif", "b.tif", "--format", "csv")
    a, b = (
        next(r for r in table() if (r["image"], r["pixels"]) == (n, 200))
        for n in ("a.tif", "b.tif")
    )
    assert (a["unit"], a["area"], a["perimeter"], a["eccentricity"] < 0.1) == ("cm", 4, "", True)
    assert (b["unit"], b["area"], b["perimeter"], b["solidity"]) == ("pixel", 200, 56, 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_classes_and_instances_as_coco_results(segment):
    write_image("a.png", IMAGE)
    segment("classes", "a.png", *formats("coco", "png", "overlay"))
    assert (read_image("out/a.png") == np.array([0, 4, 9])[CLASSES]).all()
    entries = json.loads(Path("out/segments.json").read_text())
    assert [(e["category_id"], e["category_name"]) for e in entries] == [
        (4, NAMES[1]),
        (9, NAMES[2]),
    ]
    assert (coco_mask.decode(entries[0]["segmentation"]) == (CLASSES == 1)).all()
    segment("instances", "a.png", "--format", "coco")
    entries = json.loads(Path("out/segments.json").read_text())
    assert [e["bbox"] for e in entries] == [
        coco_mask.toBbox(e["segmentation"]).tolist() for e in entries
    ]
    assert (sum(coco_mask.decode(e["segmentation"]) for e in entries) == (CLASSES > 0)).all()


def test_an_empty_mask_is_named_and_counted(segment):
    write_image("a.png", np.zeros_like(IMAGE))
    assert "nothing was found in a.png" in segment("instances", "a.png", *formats("png", "csv"))[0]
    assert table() == [{"image": "a.png", "count": 0, "unit": "pixel", "pixels": 0, "area": 0}]


@pytest.mark.parametrize("kind", ["classes", "instances"])
def test_a_mosaic_in_blocks_gives_what_it_gives_in_memory(segment, monkeypatch, kind):
    image = np.tile(IMAGE, (14, 28)).astype(np.int16)
    image[:3] = -9999
    write_geotiff("a.tif", image, nodata=-9999, tiled=True, compress="deflate")
    outcomes = []
    for limit in 10**9, 10**5:
        monkeypatch.setattr("learnseg.io.forms.MAX_PIXELS", limit)
        segment(kind, "a.tif", *formats("tiff", "csv"))
        with rasterio.open("out/a.tif") as file:
            assert (file.transform, file.profile["tiled"]) == (PLACE, limit < image.size)
            values = file.read(1, masked=True)
        assert values.mask.sum() == 3 * image.shape[1]
        outcomes.append((values, sorted(table(), key=lambda r: (round(r["map_y"]), r["map_x"]))))
    (whole, rows), (blocks, block_rows) = outcomes
    pairs = np.unique(whole.compressed() * np.int64(10**6) + blocks.compressed())
    assert len(pairs) == len(rows) + (kind == "instances") == len(np.unique(blocks.compressed()))
    for row, other in zip(rows, block_rows, strict=True):
        assert len(other) >= 15
        shared = other.keys() - {"label"}
        assert {k: row[k] for k in shared} == pytest.approx({k: other[k] for k in shared}, abs=1e-6)


def test_a_zarr_array_is_read_in_blocks(segment):
    zarr.create_array("a.zarr", data=IMAGE, chunks=(32, 32))
    segment("classes", ".", *formats("tiff", "probabilities"))
    assert (tifffile.imread("out/a.tif") == np.array([0, 4, 9])[CLASSES]).all()
    assert (tifffile.imread("out/probabilities/a.tif").argmax(axis=2) == CLASSES).all()
    assert "does not apply" in segment("classes", "a.zarr", "--format", "png", status=1)[0]


def test_micrometres_from_ome_zarr_and_from_imagej(segment):
    level = {"path": "0", "coordinateTransformations": [{"scale": [0.5, 0.5]}]}
    axes = [{"name": axis, "unit": "micrometer"} for axis in "yx"]
    group = zarr.create_group(
        "a.zarr", attributes={"multiscales": [{"axes": axes, "datasets": [level]}]}
    )
    group["0"] = IMAGE
    notes = "ImageJ=1.54f\nunit=µm\n".encode()
    tifffile.imwrite("b.tif", IMAGE, description=notes, metadata=None, resolution=(2, 2))
    segment("classes", "a.zarr", "b.tif", *formats("tiff", "csv"))
    assert [(row["area"], row["unit"]) for row in table()[2::3]] == [(40, "µm")] * 2
    with tifffile.TiffFile("out/a.tif") as ome, tifffile.TiffFile("out/b.tif") as imagej:
        assert 'PhysicalSizeX="0.5"' in ome.ome_metadata
        assert imagej.imagej_metadata["unit"] == "\\u00B5m"


def test_objects_in_windows_are_measured_under_their_names(run):
    image = np.array([(20, 90, 20), (220, 30, 30), (30, 30, 220)], np.uint8)[CLASSES]
    write_image("a.png", image)
    Path("w.csv").write_text("image,x0,y0,x1,y1,class\na,40,20,50,36,car\na,10,5,30,15,@home")
    command = "segment", "a.png", "-o", "out", "--model", "grabcut", "--windows", "w.csv"
    assert run(*command, *formats("csv", "probabilities", "mask"))[0] == 0
    found = [(row["class"], row["area"], row["intensity_mean_3"]) for row in table()]
    assert found == [("car", 160, 220), ("'@home", 200, 30)]
    assert (
        (tifffile.imread("out/probabilities/a.tif") > 0.5) == (read_image("out/masks/a.png") > 0)
    ).all()


def test_a_real_landsat_scene(run, data_root):
    scene, labels = (data_root / f"formats/landsat{end}.tif" for end in ("", "-classes"))
    model = ls.SemanticSegmenter(unlabelled=0, effort=0.05, n_jobs=1)
    model.fit([read_image(scene)], [tifffile.imread(labels)]).save("m.h5")
    assert run("segment", scene, "-o", "out", "--model", "m.h5", *formats("tiff", "csv")) == (0, [])
    with rasterio.open(scene) as given, rasterio.open("out/landsat.tif") as file:
        assert (file.crs, file.transform) == (given.crs, given.transform)
        assert (file.read(1) == model.segment(read_image(scene))).all()
    assert sum(row["area"] for row in table()) == 7500**2
