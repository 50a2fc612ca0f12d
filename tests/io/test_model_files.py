import h5py
import numpy as np
import pytest

from learnseg.io import read_model, write_model

PARAMETERS = {"depth": 3, "scales": [1.0, 2.0], "name": "é", "seed": None}
STATE = {
    "tree": {"split": np.arange(60, dtype=np.int16).reshape(6, 10).T, "leaf": np.ones(3, bool)},
    "stages": [{"weight": np.array(0.5, np.float32)}, {"weight": np.zeros((0, 4))}],
    "count": np.int64(7),
}


@pytest.fixture
def path(tmp_path):
    write_model(tmp_path / "model.h5", "BEL", PARAMETERS, STATE)
    return tmp_path / "model.h5"


def test_round_trip_keeps_values_shapes_and_dtypes(path):
    kind, parameters, state = read_model(path)
    np.testing.assert_equal((kind, parameters, state), ("BEL", PARAMETERS, STATE))
    assert state["tree"]["split"].dtype == np.int16
    assert [stage["weight"].shape for stage in state["stages"]] == [(), (0, 4)]


def test_the_same_model_gives_the_same_bytes(path, tmp_path):
    write_model(tmp_path / "again.h5", *read_model(path))
    assert (tmp_path / "again.h5").read_bytes() == path.read_bytes()
    with h5py.File(path) as file:
        assert {h5py.h5o.get_info(item.id).ctime for item in (file, *file.values())} == {0}


def test_objects_are_refused_and_the_old_file_stays(path):
    with pytest.raises(TypeError, match="not object"):
        write_model(path, "other", {}, {"a": np.array([print])})
    assert read_model(path)[0] == "BEL"


def test_truncated_foreign_and_newer_files_are_refused(path):
    whole = path.read_bytes()
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(ValueError, match=r"model\.h5.*upgrade"):
        read_model(path)
    path.write_bytes(whole[:-20])
    with pytest.raises(ValueError, match=r"model\.h5.*truncated"):
        read_model(path)
    h5py.File(path, "w").close()
    with pytest.raises(ValueError, match=r"model\.h5.*not a learnseg model"):
        read_model(path)
    path.write_text("text")
    with pytest.raises(ValueError, match=r"model\.h5.*not a learnseg model"):
        read_model(path)


def test_a_flipped_byte_is_refused_or_harmless(path):
    whole, refused = path.read_bytes(), 0
    for position in range(0, len(whole), 17):
        damaged = bytearray(whole)
        damaged[position] ^= 0x55
        path.write_bytes(damaged)
        try:
            contents = read_model(path)
        except ValueError:
            refused += 1
        else:
            np.testing.assert_equal(contents, ("BEL", PARAMETERS, STATE))
    assert refused > 50
