import io
import json
import logging
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import color, data
from sklearn.pipeline import Pipeline

import learnseg as ls
from learnseg.cli import main
from learnseg.compare import Report, Run
from learnseg.compare.summary import independent_units
from learnseg.datasets import (
    DATASETS,
    Dataset,
    load_dataset,
    make_gestalt,
    make_layered_clips,
    make_shapes,
    make_walkers,
)
from learnseg.datasets.manifest import find_folder
from learnseg.edges import training
from learnseg.fingerprints import Fingerprints, seen_by, series_name
from learnseg.io import read_model, write_image
from learnseg.registry import METHODS

IMAGES, LABELS = make_shapes(10, 64, random_state=0)
QUICK = {"n_stages": 1, "augment": 0, "n_jobs": 1, "booster_params": {"n_trees": 10}}


def jpeg(image, quality=75):
    Image.fromarray(image).save(stream := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(stream))


def zoom(factor, interpolation=cv2.INTER_AREA):
    return partial(cv2.resize, dsize=None, fx=factor, fy=factor, interpolation=interpolation)


def slices(seed, count=4, depth=2):
    """Structures that change slowly with depth, under a camera's noise."""
    rng = np.random.default_rng(seed)
    volume = ndimage.gaussian_filter(rng.normal(size=(count, 128, 128)), (depth, 3, 3))
    return list(1000 + 300 * volume / volume.std() + rng.normal(0, 30, volume.shape))


@pytest.fixture(scope="module")
def bel():
    return ls.BEL.fast(**QUICK).fit(IMAGES[:2], LABELS[:2])


@pytest.mark.parametrize(
    "copy",
    [
        jpeg,
        color.rgb2gray,
        lambda image: image.mean(axis=2),
        lambda image: image.astype(np.uint16) * 16 + 500,
        lambda image: np.dstack([image, np.full(image.shape[:2], 255, np.uint8)]),
        lambda image: jpeg(cv2.resize(image, (200, 150), interpolation=cv2.INTER_AREA)),
        zoom(0.5),
        zoom(0.7, cv2.INTER_NEAREST),
        zoom(3, cv2.INTER_CUBIC),
    ],
)
def test_a_copy_is_recognised_in_either_direction(copy):
    images = [data.coffee(), data.astronaut(), *make_shapes(2, 128, 0)[0]]
    originals, copies = Fingerprints.of(images), Fingerprints.of([*map(copy, images)])
    assert originals.contain(copies).all() and copies.contain(originals).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: slices(0, 12, depth=3)[4:8],
        lambda: [(one / 9).astype(np.uint8) for one in slices(0, 12, depth=1.5)[4:8]],
        lambda: make_shapes(40, 48, 1)[0],
        lambda: [one.image for one in make_gestalt("modal", 12)],
        lambda: make_walkers(1, n_frames=4)[0].frames,
        lambda: [np.full((50, 70), level, np.uint8) for level in (0, 0, 77, 77)],
        lambda: [np.pad(np.ones((3, 3)), [(k, 60 - k), (9, 50)]) for k in range(5, 50, 4)],
    ],
)
def test_similar_images_are_not_copies(make):
    images = make()
    assert not Fingerprints.of(images[::2]).contain(Fingerprints.of(images[1::2])).any()


def test_neighbouring_slices_form_a_series():
    series = Fingerprints.of([*slices(0), *slices(1), *IMAGES[:2]]).series()
    assert [series.index(one) for one in series] == [0] * 4 + [4] * 4 + [8, 9]


def test_a_file_holds_a_few_bytes_an_image_whose_meaning_is_fixed(bel, tmp_path):
    bel.save(tmp_path / "model.h5")
    assert read_model(tmp_path / "model.h5")[2]["seen_"]["hashes"].nbytes == 2 * 320
    assert seen_by(ls.load(tmp_path / "model.h5"), IMAGES[:3]).tolist() == [True, True, False]
    # The shipped model learned from these generated frames, and its file is never written anew.
    frame = make_layered_clips(1, (150, 200), n_frames=7)[0].frames[3]
    assert seen_by(ls.load("occlusions"), [frame]).all()


def test_every_estimator_keeps_them():
    walker, other = make_walkers(2, n_frames=4)
    image, mask = walker.frames[0], walker.masks[0]
    scene = make_layered_clips(1, size=64, random_state=5)[0]
    models = [
        ls.MeanMask().fit([image], [mask]),
        ls.NICRF.paper(n_cells=256, n_samples=20, n_rounds=3).fit([image], [mask]),
        ls.ObjCut.paper(shapes="exemplars").fit([image], [mask]),
        ls.ObjCut.paper(shapes="exemplars", n_copies=16).fit_video([walker.frames]),
        ls.MultiscalePb(target="outline").fit([image], [mask]),
        ls.InstanceSegmenter(effort=0.02).fit([image], [mask]),  # Through its SemanticSegmenter.
    ]
    for model in models:
        assert seen_by(model, [image, other.frames[0]]).tolist() == [True, False], model
    moving = ls.OcclusionDetector.paper(n_trees=3).fit([scene.clip], [scene.boundaries])
    assert seen_by(moving, [*scene.frames, image]).tolist() == [True] * len(scene.frames) + [False]


def test_a_model_is_found_inside_another(bel):
    for holder in bel.detect, partial(bel.detect, thin=False), Pipeline([("bel", bel)]):
        assert seen_by(holder, IMAGES[1:3]).tolist() == [True, False]
    assert seen_by(ls.BEL(views=["grey", bel.detect]), IMAGES[:1]).all()


def test_score_warns_of_a_training_score_and_refuses_a_shipped_models(bel, caplog, monkeypatch):
    bel.score(IMAGES[2:4], LABELS[2:4])
    assert not caplog.text
    expected = bel.score(IMAGES[1:3], LABELS[1:3])
    assert "training score: the model learned from 1 of these 2" in caplog.text
    monkeypatch.setattr(bel, "seen_", replace(bel.seen_, shipped_as="edges"))
    with pytest.raises(ValueError, match=r"shipped model edges.* 1 of these 2"):
        bel.score(IMAGES[1:3], LABELS[1:3])
    assert bel.score(IMAGES[1:3], LABELS[1:3], allow_seen=True) == expected


def test_compare_refuses_seen_images_or_marks_them_everywhere(bel, tmp_path):
    scored = Dataset("shapes", ["a", "b"], [*map(jpeg, IMAGES[1:3])], LABELS[1:3], "lines")
    methods, options = {"mine": bel, "sobel": "sobel"}, {"thresholds": 3, "output": tmp_path}
    with pytest.raises(ValueError, match=r"mine was trained on .* 1 of the 2 items, such as a\."):
        ls.compare_methods(methods, scored, **options)
    report = ls.compare_methods(methods, scored, allow_seen=True, **options)
    assert [row["seen"] for row in report.table()] == [1, 0]
    assert "mine‡" in str(Report([Run.load(tmp_path / "runs/mine.json")]))
    for name in "scores.md", "report.html", "scores.tex", "differences.tex":
        text = (tmp_path / name).read_text("utf-8").replace(r"$^\ddagger$", "‡")
        assert "mine‡" in text and "sobel‡" not in text and "was trained on 1 of these 2" in text


def test_compare_checks_the_training_split_of_anyones_estimator():
    class Diagonal:
        def fit(self, images, labels):
            self.ready_ = True

        def predict(self, images):
            return [np.eye(64) * np.linspace(0, 1, 64) for _ in images]

    scored = Dataset("shapes", ["a", "b"], IMAGES[:2], LABELS[:2], "lines")
    train = Dataset("copies", ["c"], [jpeg(IMAGES[1])], LABELS[1:2], "lines")
    with pytest.raises(ValueError, match="such as b"):
        ls.compare_methods([Diagonal], scored, train=train)
    assert ls.compare_methods([Diagonal], scored, train=train, allow_seen=True).runs[0].seen == [
        "b"
    ]


def test_the_record_of_a_folder_of_maps_tells_eval_and_compare(bel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bel.save("mine.h5")
    for number in 1, 2:
        write_image(f"data/images/{number}.png", IMAGES[number])
        write_image(f"data/labels/{number}.png", LABELS[number])
    assert main(["edges", "data/images", "-o", "maps", "--model", "mine.h5"]) == 0
    for command in "eval maps data/labels", "compare maps --dataset data":
        assert main(command.split()) == 1
        assert "1 of the 2 items, such as 1." in capsys.readouterr().err
    assert main(["eval", "maps", "data/labels", "--allow-seen", "-o", "scores"]) == 0
    assert "‡" in capsys.readouterr().out
    assert json.loads((tmp_path / "scores/scores.json").read_bytes())["seen"] == ["1"]
    (tmp_path / "data/labels/1.png").unlink()
    assert main(["eval", "maps", "data/labels", "--skip-unlabelled"]) == 0
    assert "‡" not in capsys.readouterr().out


@pytest.mark.parametrize("form", ["tiff", "png"])
def test_only_the_seen_slices_of_a_stack_are_marked(bel, form, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bel.save("mine.h5")
    tifffile.imwrite("stack.tif", np.array([IMAGES[2], IMAGES[1], IMAGES[3]]), photometric="rgb")
    for page, number in enumerate([2, 1, 3], 1):
        write_image(f"labels/stack_page00{page}.png", LABELS[number])
    assert main(["edges", "stack.tif", "-o", "maps", "--model", "mine.h5", "--format", form]) == 0
    assert main(["eval", "maps", "labels"]) == 1
    assert "1 of the 3 items, such as stack_page002." in capsys.readouterr().err


def test_the_held_out_score_is_of_whole_unseen_images_and_costs_no_label(monkeypatch, caplog):
    images, labels = [*IMAGES, *map(jpeg, IMAGES)], [*LABELS, *LABELS]
    score, calls = ls.BEL.score, []

    def spy(model, images, *rest, **options):
        calls.append((seen_by(model, images), [image.shape for image in images]))
        return score(model, images, *rest, **options)

    monkeypatch.setattr(ls.BEL, "score", spy)
    with caplog.at_level(logging.INFO, "learnseg"):
        model = ls.BEL.fast(**QUICK).fit(images, labels)
    [(seen, shapes)] = calls
    assert not seen.any() and shapes == [IMAGES[0].shape] * 4
    assert f"Held-out ODS on 4 images: {model.holdout_score_:.3f}" in caplog.text
    assert model.holdout_score_ > 0.2 and len(model.seen_) == 20
    whole = ls.BEL.fast(holdout=0, **QUICK).fit(images, labels)
    np.testing.assert_array_equal(model.detect(IMAGES[0]), whole.detect(IMAGES[0]))


@pytest.mark.parametrize("images", [IMAGES[:7], slices(0, 10)], ids=["few", "one stack"])
def test_there_is_no_held_out_score_without_unrelated_images(images):
    masks = [np.atleast_3d(image)[..., 0] > np.median(image) for image in images]
    labelled = training.LabelledImages.of(images, masks, None, "areas")
    assert training.holdout_score(pytest.fail, labelled, 0.1, 0, 1) is None


def test_only_the_numbers_of_slices_and_frames_join_names():
    names = ["a_page001", "a_page002", "b_t1_z03", "b_t2_z04", "c-frame_7", "c-frame_8"]
    names += ["IMG_1", "IMG_2", "cat1", "cat2", "a"]
    series = [*map(series_name, names)]
    assert [series.index(one) for one in series] == [0, 0, 2, 2, 4, 4, 6, 7, 8, 9, 10]


def test_intervals_resample_related_items_together(tmp_path):
    # Three objects in each of five photographs, with ids that do not tell.
    masks = [np.pad(np.ones((20 + 2 * k, 20), bool), [(9, 35 - 2 * k), (9, 35)]) for k in range(5)]
    images, masks = ([one for one in column[:5] for _ in range(3)] for column in (IMAGES, masks))
    objects = Dataset("own", [*map(str, range(15))], images, masks, "areas", task="masks")
    method = {"fixed": lambda image: masks[0]}
    thrice = ls.compare_methods(method, objects)
    [once] = ls.compare_methods(method, objects.subset(slice(0, None, 3))).table()
    thrice.runs[0].save(tmp_path / "run.json")
    [row] = Report([Run.load(tmp_path / "run.json")]).table()
    assert (row["iou_low"], row["iou_high"]) == pytest.approx((once["iou_low"], once["iou_high"]))
    stated = ls.compare_methods(method, replace(objects, groups=["a"] * 8 + ["b"] * 7))
    assert stated.table()[0]["iou_low"] is None


def test_the_ids_of_a_record_without_groups_tell_its_stacks(tmp_path):
    ids = [f"{stack}_page00{page}" for stack in "ab" for page in (1, 2, 3)]
    counts = dict.fromkeys(("hits", "predicted", "truth"), np.ones(6, int))
    Run(name="old", task="areas", dataset="own", ids=ids, counts=counts).save(tmp_path / "run.json")
    record = json.loads((tmp_path / "run.json").read_bytes())
    del record["groups"], record["seen"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    units = independent_units(Run.load(tmp_path / "run.json"))
    assert [unit.tolist() for unit in units] == [[0, 1, 2], [3, 4, 5]]


def test_every_shipped_model_has_fingerprints():
    for name in (name for name, method in METHODS.items() if method.shipped):
        seen = read_model(ls.edges.shipped.SHIPPED / f"{name}.h5")[2]["seen_"]
        assert seen["shipped_as"] == name


@pytest.mark.usefixtures("data_root")
def test_the_shipped_models_know_their_data():
    with pytest.raises(ValueError, match="edges was trained on what is scored: 3 of the 3"):
        ls.compare_methods(["edges"], "bsds300", limit=3)
    embedded = load_dataset("bsds300", "test").images[0]
    for name, dataset in {"car": "cars", "horse": "horses", "occlusions": "davis"}.items():
        train, test = (load_dataset(dataset, split).images[0] for split in ("train", "test"))
        assert seen_by(ls.load(name), [train, embedded, test]).tolist() == [True, True, False]


@pytest.mark.parametrize("name", [name for name in DATASETS if "train" in DATASETS[name].sizes])
def test_no_public_test_image_is_taken_for_a_training_image(name, data_root):
    if find_folder(DATASETS[name], data_root) is None:
        pytest.skip(f"{name} is not on this machine")
    train, test = (Fingerprints.of(load_dataset(name, one).images) for one in ("train", "test"))
    assert not train.contain(test).any()


@pytest.mark.usefixtures("data_root")
def test_a_loaded_data_set_keeps_its_loose_windows_in_the_record():
    loose = load_dataset("cars", "test", windows="loose").subset([0])
    [run] = ls.compare_methods([lambda item: np.zeros(item[0].shape[:2], bool)], loose).runs
    assert run.protocol["windows"] == "loose"
