import numpy as np
import pytest
from PIL import Image

from learnseg.datasets import load_dataset


def test_horses_are_resized_to_their_masks_and_a_missing_one_is_named(tmp_path):
    for folder, size in ("rgb", (12, 8)), ("figure_ground", (6, 4)):
        (tmp_path / "db" / folder).mkdir(parents=True)
        for number in range(201, 329):
            Image.new("L", size, 200).save(tmp_path / "db" / folder / f"horse{number}.png")
    horses = load_dataset("horses", "test", tmp_path)
    assert len(horses) == 127 and "horse318" not in horses.ids
    np.testing.assert_array_equal(horses.images[0], np.full((4, 6), 200))
    with pytest.raises(FileNotFoundError, match="lacks image number 1 of horses"):
        load_dataset("horses", "train", tmp_path)


@pytest.mark.parametrize(
    ("name", "sizes", "target"), [("roads", (40, 20), "areas"), ("horses", (195, 127), "outline")]
)
def test_real_splits(data_root, name, sizes, target):
    train, test = (load_dataset(name, split, data_root) for split in ("train", "test"))
    assert (len(train), len(test), test.target) == (*sizes, target)
    assert not set(train.ids) & set(test.ids)
    assert test.images[3].shape[:2] == test.labels[3].shape
