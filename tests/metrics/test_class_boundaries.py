import numpy as np
import pytest
from scipy import ndimage, sparse
from scipy.io import savemat
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial.distance import cdist
from skimage.morphology import thin

from learnseg.io import write_image
from learnseg.metrics import evaluate_class_boundaries

OBJECTS = np.zeros((60, 70), np.uint8)
OBJECTS[10:40, 8:30], OBJECTS[10:40, 30:50], OBJECTS[45:, 20:60] = 1, 2, 3
CATEGORIES = [15, 15, 7]  # Two people side by side, and a car.
REGIONS = np.array([0, *CATEGORIES], np.uint8)[OBJECTS]


def outline(mask):
    return mask & ~ndimage.binary_erosion(mask, border_value=1)


LINES = np.array([outline(number == REGIONS) for number in range(1, 21)])


def cells(maps):
    found = np.empty((len(maps), 1), object)
    for index, one in enumerate(maps):
        found[index, 0] = sparse.csc_matrix(one)
    return found


def noisy(seed):
    rng = np.random.default_rng(seed)
    blurred = ndimage.gaussian_filter(LINES + 2.0 * (rng.random(LINES.shape) < 0.01), (0, 1, 1))
    return np.clip(blurred * 2 * rng.uniform(0.7, 1, LINES.shape), 0, 1)


@pytest.fixture
def folder(tmp_path):
    for name in "cls", "inst", "maps":
        (tmp_path / name).mkdir()
    by_object = cells([outline(number == OBJECTS) for number in (1, 2, 3)])
    for seed, name in enumerate("ab"):
        classes = {"Boundaries": cells(LINES), "Segmentation": REGIONS}
        objects = {"Boundaries": by_object, "Segmentation": OBJECTS, "Categories": CATEGORIES}
        savemat(tmp_path / f"cls/{name}.mat", {"GTcls": classes}, do_compression=True)
        savemat(tmp_path / f"inst/{name}.mat", {"GTinst": objects})
        np.save(tmp_path / f"maps/{name}.npy", noisy(seed))
    return tmp_path


@pytest.mark.parametrize("protocol", ["sbd", "sbd-raw", "sbd-pre-seal"])
def test_counts_equal_the_slow_way(folder, protocol):
    scores = evaluate_class_boundaries(
        folder / "maps", folder / "cls", protocol=protocol, thresholds=4
    )
    assert list(scores.per_class) == ["car", "person"] and len(scores.absent) == 18
    assert scores.ods == pytest.approx(np.mean([one.ods for one in scores.per_class.values()]))
    soft, lines, region = (one[5:-5, 5:-5] for one in (noisy(0)[14], LINES[14], REGIONS == 15))
    counts, radius = scores.per_class["person"].counts[0], 0.02 * np.hypot(*lines.shape)
    for index, threshold in enumerate(counts.thresholds):
        found = soft >= threshold if protocol == "sbd-raw" else thin(soft >= threshold)
        if protocol == "sbd-pre-seal":
            found &= ~(region & (ndimage.distance_transform_edt(~lines) > radius))
        graph = sparse.csr_array(cdist(np.argwhere(found), np.argwhere(lines)) <= radius)
        pairs = np.sum(maximum_bipartite_matching(graph) >= 0)
        assert (counts.matched_truth[index], counts.predicted[index]) == (pairs, found.sum())


def test_objects_of_a_class_are_joined_and_the_name_says_that_they_were_thinned(folder):
    by_class, by_object = (
        evaluate_class_boundaries([LINES], [folder / name / "a.mat"]) for name in ("cls", "inst")
    )
    assert (by_class.protocol.name, by_object.protocol.name) == ("sbd", "sbd+thinned-truth")
    assert by_object.per_class["person"].ods_recall < 0.85 < by_class.per_class["person"].ods_recall
    with pytest.raises(ValueError, match="thick truth"):
        evaluate_class_boundaries(folder / "maps", folder / "inst", protocol="sbd-raw")


def test_a_folder_for_each_class_and_a_subset(folder):
    maps = np.uint8(255 * noisy(0))
    for number, one in enumerate(maps, 1):
        write_image(folder / f"pictures/class_{number:03}/a.png", one)
    with pytest.raises(ValueError, match=r"b\.mat"):
        evaluate_class_boundaries(folder / "pictures", folder / "cls")
    scores = evaluate_class_boundaries(folder / "pictures", folder / "cls", subset=True)
    assert (scores.ods, scores.subset_of) == (evaluate_class_boundaries([maps], [LINES]).ods, 2)
    with pytest.raises(ValueError, match="class_001 to class_019"):
        evaluate_class_boundaries(folder / "pictures", folder / "cls", protocol="cityscapes")


def test_an_image_without_the_class_counts_except_before_seal(folder):
    empty = {"Boundaries": cells(LINES & False), "Segmentation": 0 * REGIONS}
    savemat(folder / "cls/b.mat", {"GTcls": empty})
    for protocol, counts in ("sbd", True), ("sbd-pre-seal", False):
        scores = evaluate_class_boundaries(folder / "maps", folder / "cls", protocol=protocol)
        assert scores.per_class["car"].counts[1].predicted.any() == counts


def test_cityscapes_halves_maps_of_full_size():
    full = LINES[:19].repeat(2, axis=1).repeat(2, axis=2)
    assert evaluate_class_boundaries([full], [LINES[:19]], protocol="cityscapes").ods > 0.95
