import pickle

import numpy as np
import pytest

from learnseg.datasets import DATASETS, load_dataset
from learnseg.datasets.few_labels import FEW_LABEL_TASKS
from learnseg.io import write_image


def lay_out(root, name, label, strokes):
    manifest = DATASETS[name]
    for split in "train", "val", "test":
        for stem in manifest.members[split]:
            for kind, pixels in ("images", strokes), ("labels", label), ("scribbles", strokes):
                write_image(root / manifest.folder / split / kind / f"{stem}.png", pixels)


def test_masks_and_strokes_give_the_same_classes_and_ignore_the_rest(tmp_path):
    lay_out(tmp_path, "few-alloy", np.uint8([[0, 1, 2, 255]]), np.uint8([[1, 0, 3, 0]]))
    masks, strokes = (load_dataset("few-alloy", split, tmp_path) for split in ("train", "strokes"))
    assert (masks.labels[0].tolist(), masks.ignore[0].tolist()) == ([[0, 1, 2, 0]], [[0, 0, 0, 1]])
    assert strokes.labels[0].tolist() == [[0, 0, 2, 0]]
    assert strokes.ignore[0].tolist() == [[0, 1, 0, 1]]
    assert (masks.task, masks.class_names[2], masks.instances) == ("classes", "tertiary", None)


def test_nuclei_are_one_class_and_keep_their_ids(tmp_path):
    lay_out(tmp_path, "few-nuclei", np.uint16([[0, 255, 300]]), np.uint8([[1, 2, 0]]))
    data = pickle.loads(pickle.dumps(load_dataset("few-nuclei", "test", tmp_path).subset([1])))
    assert (data.labels[0].tolist(), data.ignore[0]) == ([[0, 1, 1]], None)
    assert data.instances[0].tolist() == [[0, 255, 300]]


@pytest.mark.parametrize("name", FEW_LABEL_TASKS)
def test_the_real_strokes_mark_every_class_and_agree_with_the_masks(name, data_root):
    masks, strokes = (load_dataset(name, split, data_root) for split in ("train", "strokes"))
    drawn = [
        (strokes.labels[i][~gap], masks.labels[i][~gap]) for i, gap in enumerate(strokes.ignore)
    ]
    found, true = (np.concatenate(side) for side in zip(*drawn, strict=True))
    assert np.unique(found).tolist() == list(masks.class_names)
    assert np.mean(found == true) > 0.99
