"""These sets are loaded from generated trees, laid out as their makers' code expects them."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from learnseg import compare_methods
from learnseg.datasets import DATASETS, load_dataset

LINE = np.zeros((40, 60), np.uint8)
LINE[20] = 255
HELD_OUT = DATASETS["multicue"].members["test"][0]
NYUD = [
    f"NYUD/data/{kind}/test/img_5001.{form}"
    for kind, form in (("images", "png"), ("groundTruth", "mat"))
]
FILES = [
    *NYUD,
    *(name.replace("test", part) for name in NYUD for part in ("train", "val")),
    *("BIPED/edges/imgs/test/rgbr/RGB_008.jpg", "BIPED/edges/edge_maps/test/rgbr/RGB_008.png"),
    *(
        "BIPED/edges/imgs/train/rgbr/real/RGB_001.jpg",
        "BIPED/edges/edge_maps/train/rgbr/real/RGB_001.png",
    ),
    *("UDED/imgs/12-cameraman.png", "UDED/gt/12-cameraman.png"),
    *("BRIND/train_imgs/a.jpg", "BRIND/photos/100007.jpg", "BRIND/lines/100007.png"),
    *(f"multicue/images/{name}.png" for name in (HELD_OUT, "1_left_0010", "1_right_0010")),
    *(
        f"multicue/ground-truth/images/{kind}/{name}.{annotator + 1}.png"
        for name in (HELD_OUT, "1_left_0010")
        for kind, count in (("boundaries", 5), ("edges", 6))
        for annotator in range(count)
    ),
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("edges")
    for file in map(root.joinpath, FILES):
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".mat":
            savemat(file, {"groundTruth": np.array([{"Boundaries": LINE // 255}])})
        else:
            Image.fromarray(LINE).save(file)
    (root / "BRIND/test_pair.lst").write_text(
        json.dumps([["photos/100007.jpg", "lines/100007.png"]])
    )
    return root


@pytest.mark.parametrize(
    ("name", "test", "train", "annotators"),
    [
        ("nyud", "img_5001", "img_5001", 1),
        ("biped", "RGB_008", "RGB_001", 1),
        ("uded", "12-cameraman", None, 1),
        ("brind", "100007", None, 1),
        ("multicue", HELD_OUT, "1_left_0010", 5),
        ("multicue-edges", HELD_OUT, "1_left_0010", 6),
    ],
)
def test_a_set_is_found_and_scored_under_its_own_protocol(root, name, test, train, annotators):
    data = load_dataset(name, "test", root)
    assert (data.ids, len(data.labels[0])) == ([test], annotators)
    assert train is None or load_dataset(name, "train", root).ids == [train]
    [run] = compare_methods([lambda image: LINE], data).runs
    assert run.scores["ods"] == 1
    assert run.protocol["name"] == name.removesuffix("-edges")
    assert run.protocol["tolerance"] == (0.011 if name == "nyud" else 0.0075)


def test_nyud_is_not_taken_for_bsds500(root):
    with pytest.raises(FileNotFoundError):
        load_dataset("bsds500", "test", root)
