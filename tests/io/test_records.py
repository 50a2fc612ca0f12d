import numpy as np
import pytest

from learnseg.io import read_record, write_record


def test_numpy_values_and_the_environment_are_recorded(tmp_path):
    values = {"ods": np.float32(0.5), "curve": np.array([1, np.nan]), "by": {np.int64(3): (1, 2)}}
    write_record(tmp_path / "a.json", "scores", values)
    record = read_record(tmp_path / "a.json")
    assert [record[key] for key in ("kind", *values)] == ["scores", 0.5, [1, None], {"3": [1, 2]}]
    assert record["environment"]["versions"]["numpy"] == np.__version__
    assert record["environment"]["hardware"]["logical_cores"] >= 1
    with pytest.raises(ValueError, match="reserved"):
        write_record(tmp_path / "a.json", "scores", {"kind": "other"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1]", "not a learnseg record"),
        ('{"format": "learnseg-record", "format_version": 2}', "upgrade"),
        ('{"format": ', "Expecting"),
    ],
)
def test_other_files_are_refused(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.json.*{cause}"):
        read_record(tmp_path / "a.json")
