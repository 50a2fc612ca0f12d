import base64
import csv
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

from learnseg.compare import published, summary
from learnseg.compare.benchmark import DataDigests
from learnseg.compare.published import BSDS500_TEST
from learnseg.compare.report import Report
from learnseg.compare.runs import Run
from learnseg.compare.tasks import TASKS
from learnseg.datasets import Dataset, load_dataset
from learnseg.metrics import PROTOCOLS

BSDS = {"target": "lines", "tolerance": 0.0075, "thresholds": list(PROTOCOLS["bsds"].thresholds)}
ODD_NAMES = ["_hidden", "$\\broken{$ & 5%", "<script>alert(1)</script>", "=1+1", "日本語 \udce9"]


def mask_run(name, overlaps, **changes):
    """A run whose objects have these IoUs."""
    counts = {kind: np.full(len(overlaps), 1000) for kind in TASKS["masks"].axes}
    counts["intersection"] = np.rint(1000 * np.array(overlaps)).astype(int)
    ids = [f"item_{index}" for index in range(len(overlaps))]
    return replace(Run(name=name, task="masks", dataset="toy", ids=ids, counts=counts), **changes)


def boundary_run(ids, **changes):
    counts = {kind: np.full((len(ids), 99), 50) for kind in TASKS["boundaries"].axes}
    counts["truth"] = np.full(len(ids), 100)
    where = {"task": "boundaries", "dataset": "bsds500", "split": "test", "protocol": BSDS}
    return replace(Run(name="ours", ids=ids, counts=counts, **where), **changes)


def legend(report, stem="curves"):
    axes = report.plot(stem, Figure().add_subplot())
    return [text.get_text() for text in axes.get_legend().get_texts()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def odd_folder(tmp_path_factory):
    runs = [
        mask_run(name, np.linspace(0.2, 0.9 - n / 10, 6), seconds=np.full(6, n + 0.5))
        for n, name in enumerate(ODD_NAMES)
    ]
    runs[0] = replace(runs[0], pretrained=True, credit="<i>A & B</i>", parameters={"<u>": "<s>"})
    return Report(runs).save(tmp_path_factory.mktemp("odd")).parent


def test_intervals_agree_with_scipy():
    overlaps = np.random.default_rng(0).beta(5, 2, 60).round(3)
    (row,) = Report([mask_run("a", overlaps)]).table()
    expected = stats.bootstrap([overlaps], np.mean, method="percentile", random_state=0)
    assert row["iou"] == pytest.approx(overlaps.mean())
    assert (row["iou_low"], row["iou_high"]) == pytest.approx(
        tuple(expected.confidence_interval), abs=0.005
    )


def test_differences_are_paired_and_seeded():
    overlaps = np.random.default_rng(0).uniform(0.1, 0.9, 20).round(3)
    runs = [mask_run("worse", overlaps - 0.01), mask_run("best", overlaps)]
    worse, best = table = Report(runs).table()
    assert worse["iou_high"] > best["iou_low"]
    assert [worse["difference_low"], worse["difference_high"]] == pytest.approx([-0.01, -0.01])
    assert best["difference"] is None
    assert table == json.loads(json.dumps(Report(runs).table())) != Report(runs, seed=1).table()
    assert [line.split()[0] for line in str(Report(runs)).splitlines()[3:5]] == ["best", "worse"]


def test_objects_of_one_photograph_are_drawn_together():
    overlaps = np.linspace(0.1, 0.9, 9)
    ids = [f"photo{photo}_{number}" for photo in range(9) for number in range(4)]
    run = mask_run("a", overlaps.repeat(4), ids=ids)
    alone, together, apart = (
        Report([one]).table()[0]["iou_low"]
        for one in (mask_run("a", overlaps), replace(run, dataset="pedestrians"), run)
    )
    assert together == pytest.approx(alone)
    assert apart > alone + 0.05


@pytest.mark.parametrize("name", ["pedestrians", "cars", "middlebury"])
def test_real_sets_are_grouped(name, data_root):
    data = load_dataset(name, "test", data_root)
    run = mask_run("a", np.ones(len(data)), dataset=data.name, ids=data.ids)
    assert 5 <= len(summary.independent_units(run)) < len(data)


def test_few_items_get_no_interval():
    report = Report([mask_run("a", [0.5, 0.7]), mask_run("b", [0.4, 0.4])])
    assert report.table()[1]["difference"] == pytest.approx(-0.2)
    assert report.table()[0]["iou_low"] is None
    assert "Intervals need at least 5 objects" in str(report)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "ours"}, "two runs are named"),
        ({"split": "val"}, "splits are 'test' and 'val'"),
        ({"ids": ["a", "c"]}, "the item 'b'"),
        ({"ids": ["b", "a"]}, "different orders"),
        ({"protocol": BSDS | {"tolerance": 0.011}}, "differ in 'tolerance'"),
        ({"protocol": BSDS | {"thresholds": [0.5]}}, "differ in 'thresholds'"),
        ({"data_digest": "y"}, "labels, ignore masks or windows differ"),
    ],
)
def test_unlike_runs_are_refused(changes, message):
    run = boundary_run(["a", "b"], data_digest="x")
    with pytest.raises(ValueError, match=message):
        Report([run, replace(run, **{"name": "other", **changes})])


def test_published_figures_need_their_own_conditions(monkeypatch, tmp_path):
    monkeypatch.setenv("LEARNSEG_DATA", str(tmp_path))
    monkeypatch.setattr(published, "_BSDS500_TEST_IDS", hashlib.sha256(b"a\nb").hexdigest())
    report = Report([boundary_run(["b", "a"])])
    assert re.search(r"HED† \(published \[2\]\) +0.788", str(report))
    assert len(report.table()) == 1
    assert all(row["source"].startswith("published: ") for row in report.table(published=True)[1:])
    assert legend(report) == [
        "ODS",
        "0.667  ours",
        "Published",
        "0.803  Humans",
    ]
    for other in (
        boundary_run(["a"]),
        boundary_run(["a", "b"], split="val"),
        boundary_run(["a", "b"], dataset="mine"),
        boundary_run(["a", "b"], data_digest="of labels under ignore masks"),
        boundary_run(["a", "b"], protocol=BSDS | {"tolerance": 0.011}),
        boundary_run(["a", "b"], protocol=BSDS | {"thresholds": [0.5]}),
        boundary_run(["a", "b"], protocol=BSDS | {"target": "regions"}),
    ):
        assert "published" not in str(Report([other]))


def test_published_figures_match_their_files(data_root):
    data = replace(load_dataset("bsds500", "test", data_root), segmentations=None)
    report = Report([boundary_run(data.ids, data_digest=DataDigests(data, -1).truth)])
    with_curves = [one for one in BSDS500_TEST if one.key]
    assert len(legend(report)) == len(with_curves) + 5
    for one in with_curves:
        stored = np.loadtxt(next(data_root.glob(f"*/{one.key}_bdry.txt")))[[-5, -2, -1]]
        ours = [float(one.scores[name]) for name in ("ods", "ois", "ap")]
        if one.key == "gPb-UCM":  # Its figures have another source than its curve.
            assert ours[0] == pytest.approx(stored[0], abs=0.004)
        else:
            assert ours == pytest.approx(stored, abs=0.00051), one.name


def test_names_stay_text_and_the_page_stands_alone(odd_folder):
    page = Page((odd_folder / "report.html").read_text("utf-8"))
    assert all(text in page.text for text in [*ODD_NAMES[:4], "日本語", "<i>A & B</i>", "<u><s>"])
    assert "_hidden†" in page.text
    assert not {"script", "i", "u", "s"} & {tag for tag, _ in page.tags}
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    assert len(links) == 4  # The icon and three plots, but no gallery.
    assert all(link.startswith("data:") for link in links)
    rows = list(csv.DictReader((odd_folder / "scores.csv").read_text("utf-8-sig").splitlines()))
    assert [row["method"] for row in rows[:4]] == [*ODD_NAMES[:3], "'=1+1"]
    report = Report([mask_run("_a", [0.5]), mask_run("<b>", [0.4])])
    assert legend(report) == ["Mean IoU", "0.500  _a", "0.400  <b>"]
    assert "&lt;b&gt;" in report._repr_html_()


@pytest.mark.parametrize("task", TASKS)
def test_the_gallery_shows_the_best_and_the_worst(task, tmp_path):
    truth = np.zeros((40, 60), bool)
    truth[10:30, 10 : 11 if task == "boundaries" else 30] = True
    maps = [np.roll(truth, shift, axis=0) for shift in (3, 0, 12, 1, 2, 4, 5, 6)]
    ids = [f"<{index}>" for index in range(8)]
    target = "lines" if task == "boundaries" else "areas"
    data = Dataset("toy", ids, [truth * np.uint16(4000)] * 8, [truth] * 8, target, task=task)
    rows = [TASKS[task].count(one, truth) for one in maps]
    counts = {kind: np.array([row[kind] for row in rows]) for kind in TASKS[task].axes}
    run = Run(name="a", task=task, dataset="toy", ids=ids, counts=counts)
    page = Page(Report([run], data, lambda _, i: maps[i]).save(tmp_path).read_text("utf-8"))
    # An instance is found or missed, so most of those tie.
    order = "013276" if task in ("instances", "detections") else "134276"
    assert re.findall(r"<(\d)> ·", page.text) == list(order)
    photograph = next(tag["src"] for _, tag in page.tags if tag.get("alt") == "Image of <1>")
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(photograph.split(",")[1]))))
    assert np.array_equal(pixels > 127, truth)
    with pytest.raises(ValueError, match="not those that the runs scored"):
        Report([run], data.subset([0]))


def test_a_run_without_predictions_is_left_out_of_the_gallery(tmp_path):
    data = Dataset("toy", ["item_0"], [np.eye(4)], [np.eye(4)], "areas")
    runs = [mask_run("live", [0.5]), mask_run("stored", [0.4])]
    report = Report(runs, data, lambda run, _: np.eye(4) if run.name == "live" else None)
    text = Page(report.save(tmp_path).read_text("utf-8")).text
    assert text.count("item_0 ·") == text.count("predictions were not at hand") == 1


def test_figures_repeat_whatever_the_users_style(tmp_path):
    runs = [mask_run("a", [0.5, 0.7], seconds=np.ones(2)), mask_run("b", [0, 0])]
    Report(runs).save_figures(tmp_path / "one")
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        Report(runs).save_figures(tmp_path / "two")
        assert matplotlib.rcParams["font.size"] == 30
    files = contents(tmp_path / "one")
    assert files == contents(tmp_path / "two")
    assert len(files) == 10
    assert sum(map(len, files.values())) < 200_000
    Report(runs[1:]).save_figures(tmp_path / "one")
    assert [path.name for path in (tmp_path / "one").glob("*.png")] == ["curves.png"]


@pytest.mark.parametrize("name", ["report.html", "scores.csv", "scores.md", "time.png"])
def test_a_users_file_is_never_replaced(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        Report([mask_run("a", [0.5])]).save(tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_a_failure_leaves_the_earlier_report(odd_folder, tmp_path):
    shutil.copytree(odd_folder, tmp_path, dirs_exist_ok=True)
    data = Dataset("toy", ["item_0"], [np.eye(4)], [np.eye(4)], "areas")
    with pytest.raises(ZeroDivisionError):
        Report([mask_run("a", [0.5])], data, lambda *_: 1 / 0).save(tmp_path)
    assert contents(tmp_path) == contents(odd_folder)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_browser_fits_the_page_to_a_phone(odd_folder, tmp_path):
    # Chromium's windows cannot be this narrow, so the page goes in a frame.
    (tmp_path / "phone.html").write_text(
        f'<iframe width="360" src="{(odd_folder / "report.html").as_uri()}" onload="'
        "const page = this.contentDocument, root = page.documentElement;"
        "document.title = [root.scrollWidth - root.clientWidth,"
        '[...page.images].filter(image => image.naturalWidth).length]"></iframe>'
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "phone.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "<title>0,3</title>" in done.stdout, done.stderr
