import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from learnseg.io.coco import encode_mask, read_coco_windows
from learnseg.io.windows import match_names, read_window_table

CLEAN = "image,x0,y0,x1,y1\ncafé,1.5,2,30,1040\nb,-3,4.25,50,60\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def table(tmp_path, content):
    (tmp_path / "w.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_window_table(tmp_path / "w.csv")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        "sep=;\n" + GERMAN.replace("1040", "1.040"),
        CLEAN.replace("1040", '"1,040"'),
        CLEAN.replace("1.5", '"1,5"').replace("4.25", '"4,25"'),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        "My windows,,,,\r\r" + CLEAN.replace("\n", "\r,,,,\r"),
        CLEAN.replace(",", " , ").replace("\n", ",\n") + "image,x0,y0,x1,y1\n",
        ",Y1,X1,note,Y0,X0,Image\n0,1040,30,x,2,1.5,café\n1,60,50,,4.25,-3,b",
        CLEAN.replace("image,x0,y0,x1,y1", "filename,x1,y1,x2,y2"),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, content):
    found = [(one.image, one.window) for one in table(tmp_path, content)]
    assert found == [("café", (1.5, 2, 30, 1040)), ("b", (-3, 4.25, 50, 60))]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "save the file as CSV UTF-8"),
        (CLEAN.replace("1.5", "1,5"), "more cells than the header"),
        (CLEAN.replace("1.5", "n/a"), "x0 is 'n/a'"),
        (CLEAN.replace(",1040", ""), "y1 is missing"),
        ("image;x0;y0;x1;y1\na;1;2;3;1.040\nb;1;2;3;4", "thousands or decimals"),
    ],
)
def test_a_bad_row_says_why_and_spares_the_next(tmp_path, content, cause):
    bad, good = table(tmp_path, content)
    assert cause in bad.problem
    assert bad.place.endswith("line 2")
    assert good.problem is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,1,2,3,4", "no header"),
        ("image,x,y,r\na,1,2,3", "or image,x,y,w,h"),
        ("image,x0,y0,x1,y1,x0", "x0 twice"),
        (b"PK\x03\x04...", "workbook"),
    ],
)
def test_bad_tables(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        table(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("café", "cp1252"), ("łódź", "cp1250")],
)
def test_a_table_in_a_code_page(tmp_path, name, encoding):
    (tmp_path / "w.csv").write_bytes(CLEAN.replace("café", name).encode(encoding))
    found = read_window_table(tmp_path / "w.csv", [Path(f"{name}.jpg"), Path("b.jpg")])
    assert [(one.image, one.problem) for one in found] == [(name, None), ("b", None)]


def test_a_misread_name_is_an_error_and_not_another_images_row(tmp_path):
    (tmp_path / "w.csv").write_bytes(CLEAN.encode("mac_roman"))
    found, _ = read_window_table(tmp_path / "w.csv", [Path("café.jpg"), Path("b.jpg")])
    assert found.image == "café" or "CSV UTF-8" in found.problem


def test_a_total_row_is_skipped_unless_an_image_has_that_name(tmp_path):
    assert len(table(tmp_path, CLEAN + "Total,1,2,80,90\nSumme:,,,80,\n")) == 2
    assert len(read_window_table(tmp_path / "w.csv", [Path("total.jpg")])) == 3


def test_names_find_their_images(tmp_path):
    images = [tmp_path / "val" / name for name in ("a.1.JPG", "007.png")]
    names = ["a.1", "A.1.jpg", "C:\\data\\val\\a.1.jpg", "7", "val/007.png"]
    found = match_names([*names, "train/007.png", "007.jpg", "c"], images, tmp_path)
    assert found == dict(zip(names, [images[0]] * 3 + [images[1]] * 2, strict=True))
    with pytest.raises(ValueError, match="could both be"):
        match_names(["x/007.png", "y/007.png"], images, tmp_path)


def test_a_path_to_another_file_is_no_match(tmp_path):
    for folder in ("train", "val"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.png").write_text(folder)
    assert match_names(["train/1.png"], [tmp_path / "val/1.png"], tmp_path) == {}
    assert match_names(["moved/1.png"], [Path("1.png")], tmp_path)


def test_numbered_results_need_their_annotations(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps([{"image_id": 1, "bbox": [1, 2, 3, 4]}]))
    with pytest.raises(ValueError, match="annotation file"):
        read_coco_windows(tmp_path / "r.json")


def test_run_lengths_are_those_of_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(300):
        size = rng.integers(1, rng.choice([4, 90]), 2)
        part = rng.random(size) < rng.choice([0, 0.02, 0.5, 0.98, 1])
        padding = rng.choice([0, 0, 1, 70], (2, 2))
        whole = np.asfortranarray(np.pad(part, padding), np.uint8)
        expected = coco_mask.encode(whole)
        expected["counts"] = expected["counts"].decode()
        assert encode_mask(part, *padding[:, 0], whole.shape) == expected
