import json
import os
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.base import BaseEstimator

from learnseg import BEL, Canny, evaluate_boundaries, evaluate_regions, segment_regions
from learnseg._lazy import LazySequence
from learnseg.compare import ComparisonError, Report, Run, compare_methods, sweep
from learnseg.compare.benchmark import DataDigests, Scoring
from learnseg.compare.resume import estimator_key
from learnseg.datasets import Dataset, make_shapes
from learnseg.io.clips import Clip
from learnseg.io.digests import digest
from learnseg.metrics import evaluate_areas, evaluate_masks
from learnseg.registry import METHODS, list_methods, load

pytestmark = pytest.mark.filterwarnings("ignore::learnseg.metrics.BoundaryMapWarning")


def shapes(count, seed):
    images, labels = make_shapes(count, 48, random_state=seed)
    return Dataset("shapes", [f"s{i}" for i in range(count)], images, labels, "lines")


TEST, TRAIN = shapes(5, 0), shapes(2, 1)


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    """Drawing is the slow part, and has tests of its own."""
    monkeypatch.setattr(Report, "save", lambda self, folder, **_options: None)


@pytest.fixture
def compare(tmp_path):
    return lambda methods, data=TEST, **options: compare_methods(
        methods, data, output=tmp_path / "out", **options
    )


@pytest.fixture(autouse=True)
def fresh_calls(monkeypatch):
    """The count of calls is in the environment, where it is no part of a method's state."""
    monkeypatch.setenv("CALLS", "0")


def calls():
    return int(os.environ["CALLS"])


def add_call():
    os.environ["CALLS"] = str(calls() + 1)
    if os.environ["CALLS"] == os.getenv("INTERRUPT_AT"):
        raise KeyboardInterrupt


def calls_of(action):
    before = calls()
    action()
    return calls() - before


def counted(image, sigma=2):
    add_call()
    return Canny(sigma).detect(image)


class Learner(BaseEstimator):
    def __init__(self, sigma=2):
        self.sigma = sigma

    def fit(self, images, labels):
        add_call()
        self.seen_ = len(images)
        return self

    def predict(self, images):
        return Canny(self.sigma).predict(images)


def write_maps(folder, ids, maps):
    folder.mkdir(exist_ok=True)
    for name, values in zip(ids, maps, strict=True):
        Image.fromarray(np.uint8(values * 255)).save(folder / f"{name}.png")
    return folder


@pytest.mark.parametrize(
    "options",
    [{}, {"tolerance": 0.03, "thresholds": 7, "suppress": True}, {"protocol": "nyud"}],
)
def test_scores_equal_the_benchmarks(options):
    ignore = [None, *[np.tri(48, dtype=bool)] * 4]
    [run] = compare_methods("canny", TEST, ignore=ignore, **options).runs
    maps = Canny().predict(TEST.images)
    expected = evaluate_boundaries(maps, TEST.labels, ignore=ignore, **options)
    assert run.scores == {name: getattr(expected, name) for name in ("ods", "ois", "ap", "r50")}
    assert run.seconds.shape == (5,)


def test_region_scores_equal_the_benchmarks():
    regions = [np.arange(48 * 48).reshape(48, 48) // 700 + 1] * 5
    [run] = compare_methods("canny", replace(TEST, segmentations=regions), regions=True).runs
    expected = evaluate_regions([*map(segment_regions, Canny().predict(TEST.images))], regions)
    scores = [run.scores[name] for name in ("covering", "pri", "vi")]
    assert scores == [expected.covering_ods, expected.pri_ods, expected.vi_ods]


def test_segmenters_get_windows_and_occlusion_detectors_clips():
    def box(pair):
        mask = np.zeros((48, 48), bool)
        mask[pair[1][1] : pair[1][3], pair[1][0] : pair[1][2]] = True
        return mask

    truths = [box((None, (10, 10, 30, 30)))] * 5
    windows = [(10, 10, 20 + i, 30) for i in range(5)]
    data = replace(TEST, labels=truths, target="outline", task="masks", windows=windows)
    found = [*map(box, data.inputs)]
    scores = compare_methods(box, data).runs[0].scores
    assert scores["iou"] == pytest.approx(0.6)
    assert scores["boundary_f"] == evaluate_masks(found, truths).boundary_f
    areas = compare_methods(box, data, task="areas").runs[0].scores
    assert areas["f1"] == evaluate_areas(found, truths).f1
    with pytest.raises(ValueError, match="finds lines"):
        compare_methods("canny", data)
    with pytest.raises(ValueError, match="suppress does not apply"):
        compare_methods(box, data, suppress=True)

    video = replace(TEST, clips=[Clip([image, image], 1) for image in TEST.images])
    runs = compare_methods(["canny", lambda clip: Canny().detect(clip.frames[1])], video).runs
    assert runs[0].scores == runs[1].scores


def test_names_and_records_do_not_collide(compare, tmp_path):
    methods = [Canny(1), Canny(2), {"canny": Canny(3), "../x": Canny(4)}]
    runs = compare([*methods, sweep("canny", {"sigma": [1, 2]})]).runs
    names = ["Canny", "Canny (2)", "canny", "../x", "canny sigma=1", "canny sigma=2"]
    assert [run.name for run in runs] == names
    assert runs[0].scores == runs[4].scores != runs[5].scores
    stored = [Run.load(path).name for path in (tmp_path / "out/runs").iterdir()]
    assert sorted(stored) == sorted(names)


@pytest.fixture
def work(monkeypatch):
    """Run an action; return how often Canny predicted and how many items were matched."""
    done = Counter()

    def spy(owner, name):
        original = getattr(owner, name)

        def call(*arguments):
            done[name] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, call)

    spy(Canny, "predict")
    spy(Scoring, "count")

    def work(action, *arguments, **options):
        done.clear()
        action(*arguments, n_jobs=1, **options)
        return done["predict"], done["count"]

    return work


def test_an_interrupted_run_resumes(compare, work, tmp_path, monkeypatch):
    monkeypatch.setenv("INTERRUPT_AT", "5")  # The warm-up, three items, and the fourth.
    with pytest.raises(KeyboardInterrupt):
        compare(counted)
    [journal] = (tmp_path / "out").glob(".*/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])  # A kill cuts the third short.
    assert work(compare, counted)[1] == 3
    assert work(compare, counted)[1] == 0
    assert calls_of(lambda: compare(counted)) == 6
    assert compare(counted).runs[0].scores == compare_methods("canny", TEST).runs[0].scores


def test_our_own_estimator_runs_again_only_after_a_change(compare, work, monkeypatch):
    assert work(compare, Canny()) == (6, 5)
    assert work(compare, Canny(n_jobs=2)) == (1, 0)  # The warm-up alone.
    assert work(compare, Canny(1)) == (6, 5)
    for change in (
        {"data": replace(TEST, labels=[*TEST.labels[:4], TEST.labels[0]])},
        {"data": replace(TEST, images=[*TEST.images[:4], TEST.images[0]])},
        {"ignore": [None] * 4 + [np.tri(48)]},
        {"tolerance": 0.05},
    ):
        assert work(compare, Canny(), **change) == (6, 5)
    monkeypatch.setattr("learnseg.compare.scoring.software_digest", lambda: "newer")
    assert work(compare, Canny()) == (6, 5)


SHIFT = 0


def helper(lines):
    return lines


@pytest.mark.parametrize("changed", ["global", "helper", "file"])
def test_a_change_that_spares_the_first_item_gives_fresh_scores(
    compare, tmp_path, monkeypatch, changed
):
    def network(image):
        index = next(i for i, one in enumerate(TEST.images) if np.array_equal(one, image))
        stored = np.load(f"{tmp_path}/{index}.npy")
        return helper(np.roll(stored, SHIFT, axis=0)) if index else stored

    for index, label in enumerate(TEST.labels):
        np.save(tmp_path / f"{index}.npy", label)
    assert compare(network).runs[0].scores["ods"] == 1
    if changed == "file":
        np.save(tmp_path / "3.npy", TEST.labels[0])
    else:
        name, value = {"global": ("SHIFT", 9), "helper": ("helper", np.transpose)}[changed]
        monkeypatch.setitem(globals(), name, value)
    scores = compare(network).runs[0].scores
    assert scores == compare_methods(network, TEST).runs[0].scores
    assert scores["ods"] < 1


def test_an_estimator_has_a_key_only_if_it_is_ours_throughout():
    class Mine(Canny):
        pass

    for name in list_methods(ready=True):
        if "-deep" not in name:
            assert estimator_key(load(name)) == estimator_key(load(name)) is not None, name
    assert all(estimator_key(METHODS[n].make_untrained()) for n in list_methods(trainable=True))
    refitted = load("pb")
    refitted.weights_ = refitted.weights_ * 2
    assert estimator_key(refitted) != estimator_key(load("pb"))
    for method in counted, Mine(), BEL(views=("grey", counted)), BEL(booster=Learner()):
        assert estimator_key(method) is None


def test_our_own_trained_model_is_kept(compare, work):
    def objects(data):
        masks = [image[..., 0] > image[..., 0].mean() for image in data.images]
        return replace(data, labels=masks, target="areas", task="masks")

    first, second, third = (
        compare("mean-mask", objects(TEST), train=objects(train)).runs[0]
        for train in (TRAIN, TRAIN, shapes(2, 2))
    )
    assert first.training_seconds == second.training_seconds != third.training_seconds
    assert work(compare, "mean-mask", objects(TEST), train=objects(TRAIN)) == (0, 0)


def test_a_lazy_clip_is_told_by_its_frames():
    def whole(frames):
        clips = [Clip(LazySequence(frames.__getitem__, range(2)), 0)] * 5
        return DataDigests(replace(TEST, clips=clips), 1).whole

    assert whole(TEST.images[:2]) == whole(list(TEST.images[:2])) != whole(TEST.images[1:3])


def test_the_digest_in_records_is_stable():
    assert digest([np.eye(2, dtype=np.uint8)], None, (1, 2))[:12] == "c9c98c52b1ec"


def test_folders_are_scored_by_their_contents(compare, tmp_path):
    folder = write_maps(tmp_path / "theirs", [*TEST.ids, "s4_2"], [*TEST.labels, TEST.labels[0]])
    [run] = compare(folder).runs
    assert (run.name, run.seconds, run.scores["ods"]) == ("theirs", None, 1)
    write_maps(folder, ["s4"], TEST.labels[:1])
    assert compare(folder).runs[0].scores["ods"] < 1
    (folder / "s1.png").unlink()
    with pytest.raises(ValueError, match="no prediction for s1"):
        compare(folder)


def test_a_users_estimator_is_cloned_and_trained_on_every_run(compare):
    learner = Learner()
    assert [calls_of(lambda: compare(learner, train=TRAIN)) for _ in range(2)] == [1, 1]
    assert not hasattr(learner, "seen_")
    fitted = learner.fit([], [])
    assert calls_of(lambda: compare(fitted)) == 0
    with pytest.raises(ValueError, match="trained already"):
        sweep(fitted, {"sigma": [1]})


def test_nothing_is_trained_on_what_is_scored(compare):
    with pytest.raises(ValueError, match="is not trained"):
        compare(Learner())
    with pytest.raises(ValueError, match=r"would be trained on what is scored.* such as s3"):
        compare(Learner(), train=replace(TEST.subset([3]), ids=["copy"]))
    assert calls() == 0


def test_a_failure_leaves_the_other_methods(compare, tmp_path):
    methods = {"broken": lambda image: 1 / 0, "small": lambda image: np.eye(3), "canny": "canny"}
    with pytest.raises(ComparisonError, match=r"broken: s0: ZeroDivision.*small: s0: ") as caught:
        compare({**methods, "untrainable": Learner(-1)}, train=TRAIN)
    assert list(caught.value.failures) == ["broken", "small", "untrainable"]
    assert [run.name for run in caught.value.report.runs] == ["canny"]
    assert [path.name for path in (tmp_path / "out/runs").iterdir()] == ["canny.json"]


def test_a_function_stays_on_the_calling_thread_and_cannot_harm_the_data():
    threads, before = set(), np.array(TEST.images)

    def vandal(image):
        threads.add(threading.current_thread())
        image[:] = 0
        return np.eye(48)

    compare_methods(vandal, TEST, n_jobs=2)
    assert threads == {threading.current_thread()}
    assert np.array_equal(TEST.images, before)


def test_records_stand_beside_new_runs_only_if_comparable(compare, tmp_path):
    [run] = compare("canny").runs
    record = tmp_path / "out/runs/canny.json"
    stored = record.read_bytes()
    assert compare([{"canny": Canny(1)}, record]).runs[1].scores == run.scores
    assert record.read_bytes() == stored
    assert compare_methods([record]).runs[0].hardware == run.hardware
    with pytest.raises(ValueError, match="in its protocol"):
        compare(record, thresholds=5)
    with pytest.raises(ValueError, match="in its labels"):
        compare(record, replace(TEST, labels=TEST.labels[::-1]))


@pytest.mark.parametrize("name", ["runs/counted.json", "scores.csv"])
def test_other_files_are_never_replaced(compare, tmp_path, name):
    (tmp_path / "out/runs").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("{}")
    with pytest.raises(FileExistsError):
        compare(counted)
    assert ((tmp_path / "out" / name).read_text(), calls()) == ("{}", 0)


def test_a_record_names_no_folder_of_this_machine(compare, tmp_path):
    def network(image, weights, seed):
        return np.eye(48)

    compare(sweep(network, {"weights": [tmp_path / "net.pt"], "seed": [7]}))
    [text] = [path.read_text() for path in (tmp_path / "out/runs").iterdir()]
    assert tmp_path.name not in text
    assert json.loads(text)["parameters"] == {"weights": "net.pt", "seed": 7}
    assert json.loads(text)["seed"] == 7


def test_a_changed_predict_is_scored_again_though_the_trained_state_is_equal(compare, monkeypatch):
    before = compare(Learner(), train=TRAIN).runs[0].scores
    first, original = TEST.images[0], Learner.predict

    def predict(self, images):
        return original(self, images) if np.array_equal(images[0], first) else [np.eye(48)]

    monkeypatch.setattr(Learner, "predict", predict)
    assert compare(Learner(), train=TRAIN).runs[0].scores != before
