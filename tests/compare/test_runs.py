import json

import numpy as np
import pytest

from learnseg.compare import TASKS, Run

# Every release must open this.
FORMAT_1 = """{"format": "learnseg-record", "format_version": 1, "kind": "run", "name": "mine",
"task": "boundaries", "dataset": "set", "split": "test", "credit": "", "ids": ["a", "b"],
"counts": {"matched_truth": [[4,2],[2,0]], "truth": [4,4], "matched_predicted": [[4,2],[2,0]],
"predicted": [[4,2],[4,0]]}, "seconds": [0.1,0.2], "training_seconds": null, "parameters": {},
"seed": 0, "protocol": {"target": "lines"}, "pretrained": false, "data_digest": "",
"environment": {"versions": {"learnseg": "0.1.0"}, "hardware": {}}}"""


def test_format_1_opens_and_keeps_its_environment(tmp_path):
    path = tmp_path / "run.json"
    path.write_text(FORMAT_1)
    Run.load(path).save(path)
    run = Run.load(path)
    assert run.versions == {"learnseg": "0.1.0"}
    assert run.scores["ods"] == 0.75
    assert TASKS[run.task].item_scores(run.counts).tolist() == [1, 0.5]
    assert np.array_equal(TASKS[run.task].curve(run.counts).recall, [0.75, 0.25])


@pytest.mark.parametrize(
    "damage",
    [
        {"kind": "speed"},
        {"task": "depth"},
        {"name": 3},
        {"ids": ["a"]},
        {"seconds": [0.1, None]},
        {"environment": None},
        {"truth": [4, -4]},
        {"predicted": [[4, 2], [4]]},
        {"predicted": [[4], [4]]},
    ],
)
def test_a_damaged_record_is_refused_by_name(tmp_path, damage):
    record = json.loads(FORMAT_1)
    (record if damage.keys() <= record.keys() else record["counts"]).update(damage)
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match=r"run\.json: "):
        Run.load(tmp_path / "run.json")
