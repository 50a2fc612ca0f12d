"""Annotation tools' files, as labels and as windows."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

from learnseg.cli import main
from learnseg.cli.windows import WindowSource, window_error
from learnseg.datasets import load_folders
from learnseg.io import list_files, read_labels, write_image
from learnseg.io.windows import upright_detections
from learnseg.labels import LabelOptions, read_classes, read_instances
from learnseg.metrics import evaluate_areas, evaluate_classes

BOXES = {"car": (8, 10, 28, 30), "bus": (40, 20, 72, 36)}
IDS = np.zeros((40, 80), np.uint8)
for number, (x0, y0, x1, y1) in enumerate(BOXES.values(), 1):
    IDS[y0:y1, x0:x1] = number


def corners(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def runs(mask):
    found = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return {"size": found["size"], "counts": found["counts"].decode()}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def coco(folder, segmentations=None, **extra):
    polygons = [[np.ravel(corners(*box)).tolist()] for box in BOXES.values()]
    content = {
        "images": [{"id": 4, "file_name": "x/a.jpg", "width": 80, "height": 40}],
        "categories": [{"id": 3, "name": "car"}, {"id": 6, "name": "bus"}],
        "annotations": [
            {"image_id": 4, "category_id": 3 * number, "segmentation": one, **extra}
            for number, one in enumerate(segmentations or polygons, 1)
        ],
    }
    return put(folder / "set.json", content)


def coco_runs(folder):
    flat = (IDS == 2).ravel("F")
    counts = np.diff(np.flatnonzero(np.diff(flat)) + 1, prepend=0, append=flat.size).tolist()
    return coco(folder, [runs(IDS == 1), {"size": [40, 80], "counts": counts}])


def labelme(folder, inside=1):
    (a, b, c, d), (x0, y0, x1, y1) = BOXES.values()
    shapes = [
        {"label": "car", "shape_type": "polygon", "points": corners(a, b, c - inside, d - inside)},
        {
            "label": "bus",
            "shape_type": "rectangle",
            "points": [[x1 - inside, y1 - inside], [x0, y0]],
        },
    ]
    return put(folder / "a.json", {"shapes": shapes, "imageHeight": 40, "imageWidth": 80}).parent


def yolo(folder, points=corners):
    put(folder.parent / "data.yaml", "names: [car, bus]")
    rows = [(np.reshape(points(*box), (-1, 2)) / [80, 40]).ravel() for box in BOXES.values()]
    text = "".join(f"{k} {' '.join(map('{:.6f}'.format, row))}\n" for k, row in enumerate(rows))
    return put(folder / "a.txt", text).parent


def yolo_boxes(folder):
    return yolo(folder, lambda a, b, c, d: [(a + c) / 2, (b + d) / 2, c - a, d - b])


def voc(folder, width=80):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{a + 1}</xmin><ymin>{b + 1}</ymin>"
        f"<xmax>{c}</xmax><ymax>{d}</ymax></bndbox></object>"
        for name, (a, b, c, d) in BOXES.items()
    )
    size = f"<size><width>{width}</width><height>40</height></size>"
    return put(folder / "a.xml", f"<annotation>{size}{objects}</annotation>").parent


def cvat_masks(folder):
    put(
        folder.parent / "labelmap.txt",
        "# label:color\nbackground:0,0,0::\nbus:0,0,255::\ncar:250,50,83::",
    )
    write_image(folder / "a.png", np.uint8([[0, 0, 0], [250, 50, 83], [0, 0, 255]])[IDS])
    return folder


def table(header, row):
    lines = [f"a.png,{name},{row(*box)}" for name, box in BOXES.items()]
    return lambda folder: put(folder / "w.csv", "\n".join([f"image,class,{header}", *lines]))


@pytest.fixture
def images(tmp_path):
    write_image(tmp_path / "images/a.png", IDS * 100)
    return tmp_path / "images"


@pytest.mark.parametrize("write", [coco, coco_runs, labelme, yolo, cvat_masks])
def test_labels_give_their_objects_and_their_classes_names(tmp_path, images, write):
    source = write(tmp_path / "labels")
    labels = load_folders(images, source).labels
    classes, (indices,) = read_classes(labels)
    assert (np.array(classes.names)[indices] == np.array(["background", *BOXES])[IDS]).all()
    objects = read_instances(labels)[0]
    assert len(np.unique(objects + 3 * IDS)) == len(np.unique(objects)) == 3
    write_image(tmp_path / "found/a.png", IDS == 2)
    options = LabelOptions(categories="bus")
    assert evaluate_areas(tmp_path / "found", source, label_options=options).f1 == 1


@pytest.mark.parametrize("write", [coco, labelme, yolo])
def test_labels_may_lie_among_their_images(images, write):
    write(images)
    assert ((load_folders(images, images).labels[0] > 0) == (IDS > 0)).all()


def test_coco_keeps_its_ids_and_leaves_crowds_out(tmp_path, images):
    assert read_classes(load_folders(images, coco(tmp_path)).labels)[0].values.tolist() == [0, 3, 6]
    crowds = read_labels(coco(tmp_path / "crowds", iscrowd=1), images / "a.png")
    assert ((read_instances([crowds])[0] == -1) == (IDS > 0)).all()


def test_numpy_labels(tmp_path, images):
    np.save(images / "a_mask.npy", IDS.astype(np.int64))
    assert (load_folders(images, images).labels[0] == IDS).all()


@pytest.mark.parametrize(
    "write",
    [
        coco,
        coco_runs,
        voc,
        yolo,
        yolo_boxes,
        lambda folder: labelme(folder, 0),
        lambda folder: voc(folder) / "a.xml",
        lambda folder: yolo_boxes(folder) / "a.txt",
        table("x,y,w,h", lambda a, b, c, d: f"{a},{b},{c - a},{d - b}"),
        table(
            "cx,cy,width,height", lambda a, b, c, d: f"{(a + c) / 2},{(b + d) / 2},{c - a},{d - b}"
        ),
        table("xmin,ymin,xmax,ymax,width,height", lambda *box: "{},{},{},{},80,40".format(*box)),
        table("x0,y0,x1,y1,width,height", lambda a, b, c, d: f"{a},{b},{c},{d},{c - a},{d - b}"),
    ],
)
def test_windows(tmp_path, images, write):
    image = images / "a.png"
    found, errors = WindowSource(write(tmp_path / "boxes"), None, None, None).read([image])
    windows = upright_detections(found[image], image, IDS.shape)
    assert {one.category: one.window for one in windows} == BOXES
    assert not errors and not any(window_error(one, IDS.shape) for one in windows)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: voc(folder, width=160),
        table("xmin,ymin,xmax,ymax,width,height", lambda *box: "{},{},{},{},160,40".format(*box)),
    ],
)
def test_windows_for_another_size_are_refused(tmp_path, images, write, capsys):
    source = str(write(tmp_path / "boxes"))
    arguments = [
        str(images),
        "-o",
        str(tmp_path / "out"),
        "--model",
        "grabcut",
        "--windows",
        source,
    ]
    assert main(["segment", *arguments]) == 1
    assert "says 160×40, but the image is 80×40" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.nii.gz", "x", r"does not read \.gz files"),
        ("a_Simple Segmentation.h5", "x", r"does not read \.h5 files"),
        ("a.xcf", "x", "does not read layered drawing files"),
        ("a.json", {"objects": []}, "does not read this kind of JSON"),
        ("a.xml", "<annotations/>", "does not read this kind of XML"),
        ("export.xml", "<annotations/>", "does not read this kind of XML"),
        ("export.json", [{"id": 1}], "does not read this kind of JSON"),
        ("a.txt", "0 0.5 0.5 0.2 0.2", "is a box.*--windows"),
        ("a.txt", "car 10 10 30 30", "line 1 is 'car 10 10 30 30'"),
    ],
)
def test_unread_formats_are_named(tmp_path, images, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        load_folders(images, put(tmp_path / "labels" / name, content).parent).labels[0]


def test_images_without_labels_are_left_out_on_request(tmp_path, images, caplog):
    write_image(images / "b.png", IDS)
    with pytest.raises(ValueError, match=r"b\.png has no file.*--skip-unlabelled"):
        load_folders(images, coco(tmp_path))
    options = LabelOptions(skip_unlabelled=True)
    assert load_folders(images, coco(tmp_path), label_options=options).ids == ["a"]
    assert "1 of 2 images have no label" in caplog.text


def test_no_image_is_skipped_without_a_word(tmp_path, caplog):
    for name in "a.tga", "b.jpe", "c.j2k", "d.czi", "e.xyz", "notes.txt":
        (tmp_path / name).touch()
    assert len(list_files(tmp_path)) == 3
    assert "d.czi and 1 more: learnseg does not read .czi, .xyz files" in caplog.text


@pytest.mark.parametrize("orientation", [3, 6])
def test_eval_lays_labels_on_rotated_photographs(tmp_path, monkeypatch, capsys, orientation):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[274] = orientation
    write_image("truth/a.png", IDS == 1)
    Image.fromarray(np.uint8(200) * (IDS == 1)).save("a.png", exif=exif)
    main(["edges", "a.png", "-o", "ours", "--model", "canny"])
    write_image("theirs/a.png", read_labels("ours/a.png"))
    for arguments in ["ours"], ["theirs", "--images", "."]:
        command = ["eval", *arguments, "truth", "--target", "outline", "--tolerance", "0.03"]
        assert main(command) == (orientation == 3)
        assert ("--drawn-on stored" in capsys.readouterr().err) == (orientation == 3)
        assert main([*command, "--drawn-on", "stored", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["ods"] > 0.9


def test_every_command_takes_the_options(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_image("set/images/a.png", IDS * 100)
    write_image("set/labels/a.png", IDS == 0)
    write_image("found/a.png", IDS)
    for command in (
        "eval found set/labels --target areas",
        "compare found --dataset set --target areas",
        "train mean-mask --dataset set -o a.h5",
    ):
        assert main(command.split()) == 1
        assert "--background 255" in capsys.readouterr().err
        assert main([*command.split(), "--background", "white"]) == 0
        assert "1.000" in capsys.readouterr().out or "train" in command


def test_classes_match_by_name_where_splits_number_them_otherwise(tmp_path, images):
    classes, (indices,) = read_classes(load_folders(images, labelme(tmp_path / "train")).labels)
    content = json.loads((tmp_path / "train/a.json").read_text())
    content["shapes"].pop()  # Without the bus, the car is class 1 and not 2.
    truth = load_folders(images, put(tmp_path / "test/a.json", content).parent).labels
    scores = evaluate_classes([classes.with_names(classes.paint(indices))], truth)
    assert scores.class_names == ("background", "car")
    assert scores.class_iou[1] == 1


def test_a_file_s_ending_is_its_class_in_whole_words(tmp_path):
    write_image(tmp_path / "images/1_image.png", IDS)
    for name, number in ("iris", 1), ("lens_2", 2):
        write_image(tmp_path / f"labels/1_{name}.png", np.equal(IDS, number))
    folders, options = (tmp_path / "images", tmp_path / "labels"), LabelOptions(several="parts")
    classes, indices = read_classes(load_folders(*folders, label_options=options).labels)
    assert classes.names == ("background", "iris", "lens")
    np.testing.assert_array_equal(indices[0], IDS)


def test_an_image_s_subfolder_holds_its_objects(tmp_path):
    for stem in "ab":
        write_image(tmp_path / f"images/{stem}.png", IDS)
        for number in 1, 2:
            write_image(tmp_path / f"labels/{stem}/{stem}_{number}.png", np.equal(IDS, number))
    folders, options = (tmp_path / "images", tmp_path / "labels"), LabelOptions(several="parts")
    np.testing.assert_array_equal(read_instances(load_folders(*folders).labels)[1], IDS)
    classes, _ = read_classes(load_folders(*folders, label_options=options).labels)
    assert classes.names == ("background", "object")


def drawn_beside(folder, stem):
    write_image(folder / f"{stem}.png", np.eye(40, 80))
    shapes = [
        {"label": name, "points": corners(x0, y0, x1 - 1, y1 - 1)}
        for name, (x0, y0, x1, y1) in BOXES.items()
    ]
    put(folder / f"{stem}.json", {"shapes": shapes, "imagePath": f"{stem}.png"})


def test_the_photographs_beside_annotations_are_not_the_truth(tmp_path):
    write_image(tmp_path / "maps/a.png", IDS > 0)
    drawn_beside(tmp_path / "labelme", "a")
    write_image(tmp_path / "coco/a.png", np.eye(40, 80))
    content = {
        "images": [{"id": 1, "file_name": "a.png", "height": 40, "width": 80}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "segmentation": runs(IDS > 0)}],
    }
    put(tmp_path / "coco/_annotations.coco.json", content)
    for truth in "labelme", "coco":
        assert evaluate_areas(tmp_path / "maps", tmp_path / truth).f1 == 1


def test_shapes_without_a_prediction_are_not_passed_over(tmp_path):
    write_image(tmp_path / "maps/a.png", IDS > 0)
    for stem in "ab":
        drawn_beside(tmp_path / "truth", stem)
    with pytest.raises(ValueError, match=r"b\.json has no file with a matching name"):
        evaluate_areas(tmp_path / "maps", tmp_path / "truth")
