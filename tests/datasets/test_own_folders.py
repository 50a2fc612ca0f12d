import pickle
from pathlib import Path

import numpy as np
import pytest

from learnseg.datasets import Dataset, load_dataset
from learnseg.io import write_image
from learnseg.io.clips import Clip

MASK = np.tri(6, 9, dtype=np.uint8) * 255


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(folder, *stems, kinds=("images", "labels")):
    for stem in stems:
        for kind in kinds:
            write_image(f"{folder}/{kind}/{stem}.png", MASK)


@pytest.mark.parametrize("split", [None, "train", "test"])
def test_an_undivided_folder_says_so(split, caplog):
    write("cells", "a", "b")
    data = load_dataset("cells", split)
    assert (data.name, data.ids, data.split, data.task) == ("cells", ["a", "b"], None, None)
    assert ("has no train/ and test/" in caplog.text) == (split is not None)


def test_a_divided_folder_travels_to_another_directory(monkeypatch):
    write("cells/Train", "a", "b", kinds=("Images", "labels", "ignore"))
    write("cells/test", "c")
    Path("cells/test/ignore").mkdir()
    train, test = load_dataset("cells", "train"), load_dataset(Path("cells"), "test")
    assert (train.split, train.ids, test.ids, test.ignore) == ("train", ["a", "b"], ["c"], None)
    for split in None, "val":
        with pytest.raises(ValueError, match="choose from train, test"):
            load_dataset("cells", split)
    monkeypatch.chdir("cells")
    last = pickle.loads(pickle.dumps(train.subset([-1])))
    np.testing.assert_equal([last.inputs[0], last.labels[0], last.ignore[0]], [MASK] * 3)


def test_unclear_folders_are_refused():
    write("horses", "a")
    with pytest.raises(ValueError, match=r"write \./horses"):
        load_dataset("horses", "test")
    assert load_dataset("./horses").ids == ["a"]
    write("horses/test", "b")
    with pytest.raises(ValueError, match="both images/ and test/"):
        load_dataset("./horses", "test")
    write("bare", "a", kinds=["images"])
    with pytest.raises(FileNotFoundError, match="bare has no labels/"):
        load_dataset("bare")


def test_subsets_and_checks():
    data = Dataset("d", ["a", "b", "c"], [0, 1, 2], [3, 4, 5], target="areas")
    for indices in [0, 2], np.array([True, False, True]), slice(0, 3, 2):
        part = data.subset(indices)
        assert (part.ids, part.inputs, part.labels) == (["a", "c"], [0, 2], [3, 5])
    assert data.task == "areas" and len(data.subset([])) == 0
    with pytest.raises(IndexError):
        data.subset([3])
    with pytest.raises(ValueError, match="1 ids but 2 labels"):
        Dataset("d", ["a"], [0], [1, 2])
    with pytest.raises(ValueError, match="not one of the clip's 2 frames"):
        Clip([MASK, MASK], 2)


def test_splits_may_lie_below_images_and_labels():
    for kind in "images", "labels":
        write(f"yolo/{kind}", "a", "b", kinds=["train"])
        write(f"yolo/{kind}", "c", kinds=["val"])
    assert [load_dataset("yolo", split).ids for split in ("train", "val")] == [["a", "b"], ["c"]]
