import pytest

from learnseg.io import list_files, pair_files


def touch(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def paired_names(tmp_path, images, labels):
    pairs = pair_files(touch(tmp_path / "images", images), touch(tmp_path / "labels", labels))
    return [" ".join(str(p.relative_to(tmp_path / "labels")) for p in files) for _, files in pairs]


def test_listing_is_natural_and_skips_clutter(tmp_path):
    touch(tmp_path, "a10.png a2.JPG B1.mat Thumbs.db .DS_Store ._a2.JPG notes.txt sub.png/c.png")
    assert [path.name for path in list_files(tmp_path)] == ["a2.JPG", "a10.png", "B1.mat"]


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        ("a.jpg b.jpg", "A.PNG b.mat", ["A.PNG", "b.mat"]),
        ("a.jpg b.jpg", "a_mask.png b-gt.png", ["a_mask.png", "b-gt.png"]),
        ("a.jpg", "a_10.png a_2.png", ["a_2.png a_10.png"]),
        ("a.jpg", "a_gt1.png a_gt2.png", ["a_gt1.png a_gt2.png"]),
        ("a.jpg a_1.jpg", "a.png a_1.png", ["a.png", "a_1.png"]),
        ("a_1.jpg a_2.jpg", "a_1_1.png a_1_2.png a_2_1.png", ["a_1_1.png a_1_2.png", "a_2_1.png"]),
        ("a.jpg b.jpg", "x/a.png y/a.png y/b_gt.png", ["x/a.png y/a.png", "y/b_gt.png"]),
        (
            "21_training.tif 2_training.tif",
            "21_manual1.gif 2_manual1.gif",
            ["2_manual1.gif", "21_manual1.gif"],
        ),
        ("ISIC_1.jpg", "ISIC_1_segmentation.png", ["ISIC_1_segmentation.png"]),
        (
            "u_1_leftImg8bit.png",
            "u_1_gtFine_labelIds.png u_1_gtFine_polygons.json",
            ["u_1_gtFine_labelIds.png"],
        ),
        ("a.jpg b.jpg", "a.jpg.png b.jpg.json.png", ["a.jpg.png", "b.jpg.json.png"]),
        ("image_01.jpg image_02.jpg", "mask_01.png mask_02.png", ["mask_01.png", "mask_02.png"]),
        (
            "t000.tif t001.tif",
            "man_seg000.tif man_seg001.tif",
            ["man_seg000.tif", "man_seg001.tif"],
        ),
        ("a.jpg", "a.txt classes.txt", ["a.txt"]),
        ("\u00e9.jpg", "e\u0301.png", ["e\u0301.png"]),
    ],
)
def test_pairing(tmp_path, images, labels, expected):
    assert paired_names(tmp_path, images, labels) == expected


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        ("a.jpg b.jpg", "a.png", r"b\.jpg has no file"),
        ("a.jpg", "a.png b.png", r"b\.png has no file"),
        ("a.jpg a.png", "a.png", r"a\.jpg and .*a\.png have the same stem"),
        ("a.jpg", "a.png a_mask.png", r"a\.png and .*a_mask\.png both match"),
        ("a.jpg", "a.png a_1.png", "both match"),
        (
            "u_leftImg8bit.png",
            "u_gtFine_color.png u_gtFine_labelIds.png",
            "--ending gtfine_labelids.png",
        ),
        ("cat_1.jpg cat_2.jpg", "dog_1.png dog_2.png", "has no file"),
        ("s_t01.jpg", "s_t02.png", "has no file"),
        ("a1.jpg", "a10.png", "has no file"),
        ("notes.txt", "a.png", "holds no images"),
    ],
)
def test_missing_and_ambiguous_partners_are_named(tmp_path, images, labels, cause):
    with pytest.raises(ValueError, match=cause):
        paired_names(tmp_path, images, labels)


def test_labels_may_lie_beside_their_images(tmp_path):
    touch(tmp_path, "a.png a_mask.png")
    assert pair_files(tmp_path, tmp_path) == [(tmp_path / "a.png", [tmp_path / "a_mask.png"])]


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        ("a.png b.png", "a/f3.png a/e7.png b/d1.png", ["a/e7.png a/f3.png", "b/d1.png"]),
        ("1.png 2.png", "1/1.png 1/2.png 2/1.png", ["1/1.png 1/2.png", "2/1.png"]),
        ("1.png 2.png", "1/1.png 1/2.png 2/1.png 2/2.png", ["1/1.png 2/1.png", "1/2.png 2/2.png"]),
        (
            "jena/jena_1_leftImg8bit.png ulm/ulm_1_leftImg8bit.png",
            "jena/jena_1_gtFine.png ulm/ulm_1_gtFine.png",
            ["jena/jena_1_gtFine.png", "ulm/ulm_1_gtFine.png"],
        ),
    ],
)
def test_subfolders_by_image_annotator_or_city(tmp_path, images, labels, expected):
    assert paired_names(tmp_path, images, labels) == expected


@pytest.mark.parametrize("names", ["train/a.png test/b.png", "a/images/a.png a/masks/f3.png"])
def test_other_subfolders_are_named_as_the_cause(tmp_path, names):
    with pytest.raises(ValueError, match="only subfolders such as"):
        paired_names(tmp_path, names, names)
