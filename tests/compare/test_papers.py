"""From networks' maps to a paper's table and figure."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import ndimage

from learnseg import compare_methods, evaluate_boundaries
from learnseg.compare import Report, Run, baselines, plot_precision_recall
from learnseg.compare.published import read_published
from learnseg.datasets import Dataset, load_dataset, make_shapes
from learnseg.labels import LabelOptions

IMAGES, TRUTHS = make_shapes(3, 64, random_state=0)
DATA = Dataset("shapes", list("abc"), IMAGES, TRUTHS, "lines")
THICK = [np.clip(3 * ndimage.gaussian_filter(1.0 * (one > 0), 1.5), 0, 1) for one in TRUTHS]


@pytest.fixture
def maps(tmp_path):
    (folder := tmp_path / "theirs").mkdir()
    for name, one in zip("abc", THICK, strict=True):
        np.save(folder / f"{name}.npy", one)
    return folder


def test_suppression_is_chosen_and_shown_method_by_method(maps, tmp_path):
    np.save(maps / "a.npy", TRUTHS[0] > 0)  # The first map does not speak for the rest.
    report = compare_methods(["canny", maps], DATA, output=tmp_path / "out", crispness=True)
    assert [row["suppression"] for row in report.table()] == ["none", "standard"]
    alone = evaluate_boundaries([TRUTHS[0] > 0, *THICK[1:]], TRUTHS, crispness=True)
    stored = Run.load(tmp_path / "out/runs/theirs.json")
    assert (stored.scores["ap"], stored.scores["crispness"]) == pytest.approx(
        (alone.ap, alone.crispness)
    )
    for name in "report.html", "scores.md", "scores.tex", "differences.tex", "scores.csv":
        assert "standard" in (tmp_path / "out" / name).read_text("utf-8")
    named = compare_methods(["canny", maps], DATA, suppress={"theirs": "rcf"})
    assert [run.suppression for run in named.runs] == ["none", "rcf"]
    assert replace(stored, protocol={"suppress": True}).suppression == "hessian"


def test_a_subset_is_stated_and_marked(maps):
    (maps / "b.npy").unlink()
    with pytest.raises(ValueError, match="--subset"):
        compare_methods([maps], DATA)
    report = compare_methods(["canny", maps], DATA, subset=True)
    assert report.runs[0].ids == ["a", "c"] and "a subset: 2 of 3 images" in str(report)


def test_baselines_join_and_a_mismatch_is_named(maps, tmp_path, monkeypatch):
    [canny] = compare_methods(["canny"], DATA).runs
    canny.save(tmp_path / "records/paper/shapes/canny.json")
    monkeypatch.setattr(baselines, "RECORDS", tmp_path / "records")
    joined = compare_methods([maps], replace(DATA, name="my copy"), baselines=True, limit=2)
    assert joined.runs[1].scores == compare_methods(["canny"], DATA, limit=2).runs[0].scores
    namesake = compare_methods({"canny": maps}, DATA, baselines=True)
    assert [run.name for run in namesake.runs] == ["canny", "canny (2)"]
    assert len(compare_methods(["canny"], DATA, baselines=True).runs) == 1
    with pytest.raises(ValueError, match=r"'tolerance' \(0.0075 against 0.011\)"):
        compare_methods([maps], DATA, baselines=True, protocol="nyud")
    with pytest.raises(ValueError, match="labels"):
        compare_methods([maps], replace(DATA, labels=TRUTHS[::-1]), baselines=True)


def test_the_committed_baselines_fit_bsds500(data_root):
    data = load_dataset("bsds500", "test", data_root)
    report = compare_methods({"again": "canny"}, data, baselines=["canny"], limit=2)
    np.testing.assert_equal(report.runs[0].counts, report.runs[1].counts)


def test_truth_that_only_one_run_thinned_is_a_mismatch():
    data = replace(DATA, labels=[ndimage.binary_dilation(one) for one in TRUTHS])
    [thinned] = compare_methods({"thinned": "sobel"}, data).runs
    assert thinned.protocol["name"] == "bsds+thinned-truth"
    with pytest.warns(UserWarning, match="as stored"):
        [stored] = compare_methods(["sobel"], data, protocol="bsds").runs
    with pytest.raises(ValueError, match="thin_truth"):
        Report([thinned, stored])


def test_a_time_column_has_one_clock():
    ours, own = compare_methods(["sobel", lambda image: TRUTHS[0] > 0], DATA).runs
    old = replace(ours, name="old", clock="", elapsed_seconds=None)
    assert Report([ours]).table()[0]["seconds"] == np.median(ours.seconds)
    report = Report([ours, own, old])
    expected = [np.median(ours.elapsed_seconds), np.median(own.seconds), None]
    assert [row["seconds"] for row in report.table()] == expected
    assert "median elapsed seconds" in str(report) and "another clock" in str(report)


def test_anyones_curve_is_a_published_row_with_its_own_style(tmp_path):
    scores = evaluate_boundaries(THICK, TRUTHS, tolerance="1px")
    scores.write_berkeley_files(tmp_path / "Theirs")
    rows = np.c_[scores.recall, scores.precision, scores.f]
    np.savetxt(tmp_path / "Bare_bdry_thr.txt", rows[::-1], newline="\r\n", encoding="utf-16")
    files = tmp_path / "Theirs/eval_bdry_thr.txt", tmp_path / "Bare_bdry_thr.txt"
    report = compare_methods(["canny", *files], DATA)
    found = {row["method"]: row for row in report.table(published=True)[1:]}
    assert [found["Theirs"][name] for name in ("ods", "ois", "ap")] == pytest.approx(
        [scores.ods, scores.ois, scores.ap], abs=0.0006
    )
    assert (found["Bare"]["ap"], found["Bare"]["ois"]) == (found["Theirs"]["ap"], None)
    ax = Figure().add_subplot()
    assert report.plot(ax=ax) is ax
    methods = {"a": files[0], "b": files[1], "$ours_": scores}
    legend = plot_precision_recall(methods, Figure().add_subplot(), humans=True).get_legend()
    looks = [(line.get_color(), line.get_marker()) for line in legend.legend_handles]
    assert len(set(looks)) == 5  # The headings' blank, three curves and the humans.
    files[1].write_text("0.5 0.5 0.9\n")
    with pytest.raises(ValueError, match="expected rows of recall"):
        read_published(files[1])


@pytest.mark.parametrize(
    ("task", "option"),
    [("classes", {"void": 2}), ("instances", {"background": 2}), ("instances", {"void": "none"})],
)
def test_other_label_options_are_other_labels_to_a_rerun_and_a_record(task, option, tmp_path):
    bands = np.uint8([0, 1, 2, 255]).repeat(16)[:, None].repeat(64, axis=1)
    data, method = Dataset("bands", ["a"], IMAGES[:1], [bands]), {"m": lambda image: bands % 255}
    [first] = compare_methods(method, data, task=task, output=tmp_path).runs
    options = {"task": task, "label_options": LabelOptions(**option)}
    [resumed] = compare_methods(method, data, output=tmp_path, **options).runs
    assert resumed.scores == compare_methods(method, data, **options).runs[0].scores != first.scores
    with pytest.raises(ValueError, match="differ"):
        compare_methods([first, method], data, **options)


def test_a_curve_may_share_its_name_with_a_measured_method(maps, tmp_path):
    evaluate_boundaries(THICK, TRUTHS).write_berkeley_files(tmp_path / "curves/theirs")
    report = compare_methods([maps, tmp_path / "curves/theirs/eval_bdry_thr.txt"], DATA)
    assert [row["method"] for row in report.table(published=True)] == ["theirs", "theirs"]


def test_compare_reads_a_protocol_as_eval_does_and_prints_it(maps):
    thick = [ndimage.binary_dilation(one) for one in TRUTHS]
    report = compare_methods(
        [maps], replace(DATA, labels=thick, target="auto"), protocol="biped+thinned-truth"
    )
    assert "Protocol: biped+thinned-truth, labels as lines" in str(report)
    settings = {"protocol": "nyud", "thresholds": 9, "suppress": "rcf"}
    assert compare_methods([maps], DATA, **settings).runs[0].suppression == "rcf-nyud"
    assert evaluate_boundaries(THICK, TRUTHS, **settings).protocol.suppress == "rcf-nyud"


def test_a_set_of_ones_own_is_not_grouped_as_the_public_one_of_its_name():
    data = replace(DATA, name="cars", ids=["IMG_1", "IMG_2", "IMG_3"])
    assert compare_methods(["sobel"], data).runs[0].groups == [0, 1, 2]


def test_baselines_that_fit_are_offered_and_keep_their_times(tmp_path, monkeypatch, caplog):
    data = replace(DATA, credit="Someone")
    [canny] = compare_methods(["canny"], data).runs
    replace(canny, clock="", elapsed_seconds=None).save(tmp_path / "paper/shapes/canny.json")
    monkeypatch.setattr(baselines, "RECORDS", tmp_path)
    with caplog.at_level("INFO", "learnseg"):
        compare_methods(["sobel"], data, protocol="nyud")
        joined = compare_methods(["sobel"], data, baselines=True)
        assert "--baselines" not in caplog.text
        compare_methods(["sobel"], data, limit=2)
    assert "canny" in caplog.text and "--baselines" in caplog.text
    assert joined.table()[1]["seconds"] == np.median(canny.seconds)


def test_finding_nothing_in_truth_without_objects_is_no_perfect_score():
    blank = np.zeros((64, 64), np.uint8)
    with pytest.raises(ValueError, match="no object"):
        compare_methods(
            [lambda image: blank], Dataset("own", ["a"], IMAGES[:1], [blank]), task="instances"
        )
