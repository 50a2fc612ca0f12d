from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import loadmat, matlab

from learnseg.io import read_labels, read_prediction, read_segmentations, read_ucm
from learnseg.io.matlab import read_variables

IDS = np.arange(35, dtype=np.uint16).reshape(5, 7) // 9
LINES = np.uint8(IDS == 1)


def store(group, name, value):
    """Lay out a matrix, a structure (dict) or a cell array (list) as MATLAB does."""
    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        for field, item in value.items():
            store(node, field, item)
    elif isinstance(value, list):
        pool = group.file.require_group("#refs#")
        references = [[store(pool, str(len(pool)), item).ref] for item in value]
        node, kind = group.create_dataset(name, data=references, dtype=h5py.ref_dtype), "cell"
    else:
        node, kind = group.create_dataset(name, data=value.T), value.dtype.name
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def save(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as root:
        for name, value in variables.items():
            store(root, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def test_ground_truth_in_cells_and_in_structures(tmp_path):
    people = [{"Segmentation": IDS + k, "Boundaries": LINES} for k in range(2)]
    path = save(tmp_path / "a.mat", groundTruth=people)
    np.testing.assert_array_equal(read_labels(path), [LINES] * 2)
    np.testing.assert_array_equal(read_segmentations(path), [IDS, IDS + 1])
    np.testing.assert_array_equal(read_labels(save(path, groundTruth=people[0])), [LINES])
    save(path, groundTruth={"Boundaries": [LINES, 1 - LINES]})
    with h5py.File(path, "r+") as root:
        del root["groundTruth/Boundaries"].attrs["MATLAB_class"]
    np.testing.assert_array_equal(read_labels(path), [LINES, 1 - LINES])
    with pytest.raises(ValueError, match=r"a\.mat.*field Segmentation"):
        read_segmentations(path)


def test_predictions_and_single_matrices(tmp_path):
    path = tmp_path / "a.mat"
    assert (read_ucm(save(path, ucm2=IDS / 4)) == IDS / 4).all()
    np.testing.assert_array_equal(read_prediction(save(path, segs=[IDS, LINES])), [IDS, LINES])
    np.testing.assert_array_equal(read_labels(save(path, mask=LINES)), LINES, strict=True)


def test_a_file_that_matlab_wrote_reads_as_its_older_twin():
    folder = Path(matlab.__file__).parent / "tests/data"
    if not folder.is_dir():
        pytest.skip("SciPy is installed without its tests")
    older = loadmat(folder / "testdouble_7.4_GLNX86.mat")["testdouble"]
    newer = read_variables(folder / "testhdf5_7.4_GLNX86.mat")["testdouble"]
    np.testing.assert_array_equal(newer, older, strict=True)
