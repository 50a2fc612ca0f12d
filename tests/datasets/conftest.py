"""Tiny copies of the public sets, laid out as their official archives unpack."""

import io
from functools import cache

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from learnseg.datasets import DATASETS
from learnseg.datasets.few_labels import FEW_LABEL_TASKS

EDGE_SETS = "nyud", "biped", "multicue", "multicue-edges", "brind", "uded"
BLOCK = np.pad(np.ones((4, 5), np.uint8), ((2, 2), (3, 4)))


def encoded(array, kind="PNG", palette=None):
    image, stream = Image.fromarray(array), io.BytesIO()
    if palette:
        image.putpalette(palette)
    image.save(stream, kind)
    return stream.getvalue()


def matlab(**variables):
    savemat(stream := io.BytesIO(), variables)
    return stream.getvalue()


@cache
def photograph(kind="PNG", zoom=1):
    return encoded(np.full((8 * zoom, 12 * zoom, 3), 200, np.uint8), kind)


def rows(name):
    return DATASETS[name].rows("train") + DATASETS[name].rows("test")


def bsds500():
    truth = matlab(groundTruth=np.array([{"Boundaries": BLOCK}] * 2))
    train = [*range(10000, 10150), *range(20000, 20050)]
    for split, numbers in ("train", train), ("val", range(100)), ("test", range(100, 300)):
        yield f"BSR/BSDS500/data/images/{split}/Thumbs.db", b"?"
        for number in numbers:
            yield f"BSR/BSDS500/data/images/{split}/{number}.jpg", photograph("JPEG")
            yield f"BSR/BSDS500/data/groundTruth/{split}/{number}.mat", truth


def horses():
    for number in range(1, 329):
        yield f"weizmann_horse_db/rgb/horse{number:03}.jpg", photograph("JPEG", 2)
        yield f"weizmann_horse_db/figure_ground/horse{number:03}.jpg", encoded(BLOCK * 255, "JPEG")


def roads():
    for number in range(1, 101):
        yield f"training/images/satImage_{number:03}.png", photograph()
        yield f"training/groundtruth/satImage_{number:03}.png", encoded(BLOCK * 237)


def pedestrians():
    ids = np.where(BLOCK, 1, 0).astype(np.uint8)
    ids[0] = np.arange(2, 14)
    for row in rows("pedestrians"):
        yield f"PennFudanPed/PNGImages/{row['image']}.png", photograph()
        yield f"PennFudanPed/PedMasks/{row['image']}_mask.png", encoded(ids)


def cars():
    parts = BLOCK.copy()
    parts[0] = 2
    mask = encoded(parts, palette=[0, 0, 0, 255, 0, 0, 0, 255, 0])
    for row in rows("cars"):
        yield f"cars/{row['image']}.image.png", photograph()
        yield f"cars/{row['image']}.mask.{row['instance']}.png", mask


def ecssd():
    for row in rows("ecssd"):
        yield f"ECSSD/images/{row['image']}.jpg", photograph("JPEG")
        yield f"ECSSD/ground_truth_mask/{row['image']}.png", encoded(BLOCK * 255)


def cows():
    segments = matlab(newseg=BLOCK + 1, newlabels=[[2, 4]])
    for number in range(1, 31):
        yield f"MSRC_ObjCategImageDatabase_v2/Images/5_{number}_s.bmp", photograph("BMP")
        yield f"clean/newsegmentations_mats/5_{number}_s_GT.mat", segments


def davis():
    yield "DAVIS/ImageSets/480p/train.txt", b"?"
    for row in [*rows("davis"), DATASETS["davis"].members["cows"]]:
        for number in range(int(row["first"]), int(row["last"]) + 3):
            mask = encoded(BLOCK * 255 * (number == int(row["reference"])))
            yield f"DAVIS/JPEGImages/480p/{row['clip']}/{number:05}.jpg", photograph("JPEG")
            yield f"DAVIS/Annotations/480p/{row['clip']}/{number:05}.png", mask


def middlebury():
    for scene in [one for scenes in DATASETS["middlebury"].members.values() for one in scenes]:
        for number in range(7):
            yield f"{scene}/view{number}.png", encoded(np.full((8, 12, 3), number, np.uint8))
        for number in 1, 5:
            yield f"{scene}/disp{number}.png", encoded(BLOCK * 6 + 20)


@pytest.fixture
def block():
    """The object in every generated label."""
    return BLOCK > 0


@pytest.fixture(scope="session")
def official_files():
    """A function from a set's name to the contents of its files, by path."""
    makers = bsds500, horses, roads, pedestrians, cars, ecssd, cows, davis, middlebury
    return lambda name: dict({maker.__name__: maker for maker in makers}[name]())


@pytest.fixture(scope="session")
def official_root(official_files, tmp_path_factory):
    root = tmp_path_factory.mktemp("official")
    for name in set(DATASETS) - {"bsds300", *EDGE_SETS, *FEW_LABEL_TASKS}:
        for path, content in official_files(name).items():
            file = root / "some/where" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    return root
