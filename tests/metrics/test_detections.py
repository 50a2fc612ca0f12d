import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from learnseg.io import write_image
from learnseg.labels import LabelOptions
from learnseg.metrics import evaluate_detections


def rectangle(box):
    mask = np.zeros((40, 50), bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


def runs(mask):
    encoded = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(4))
def test_mask_ap_is_that_of_pycocotools(seed, tmp_path):
    """With overlapping objects, crowds, tied scores, empty images and over 100 masks in one."""
    rng, annotations, results = np.random.default_rng(seed), [], []
    for image in range(1, 12):
        corners = rng.integers(4, 24, (rng.integers(5), 2))
        for box in np.hstack([corners, corners + rng.integers(8, 20, corners.shape)]):
            about = {"image_id": image, "category_id": int(rng.choice([3, 3, 3, 5]))}
            truth = {"id": len(annotations) + 1, "iscrowd": int(rng.random() < 0.2), "area": 99}
            annotations.append(about | truth | {"segmentation": runs(rectangle(box))})
            for _ in range(60 if image == 5 else rng.integers(4)):
                mask, score = rectangle(box + rng.integers(-3, 4, 4)), round(rng.random(), 1)
                results.append(about | {"segmentation": runs(mask), "score": score})
    images = [{"id": k, "file_name": f"{k}.jpg", "height": 40, "width": 50} for k in range(1, 12)]
    categories = [{"id": 3, "name": "car"}, {"id": 5, "name": "bus"}]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    files = tmp_path / "found.json", tmp_path / "truth.json"
    for file, value in zip(files, (results, content), strict=True):
        file.write_text(json.dumps(value))

    oracle = COCOeval(truth := COCO(files[1]), truth.loadRes(str(files[0])), "segm")
    oracle.params.catIds = [3]
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    scores = evaluate_detections(*files, label_options=LabelOptions(categories="Car"))
    assert [scores.ap, scores.ap50, scores.ap75] == pytest.approx(oracle.stats[:3], abs=1e-12)
    assert 0 < scores.ap75 < scores.ap50 < 1
    with pytest.raises(ValueError, match="one category at a time"):
        evaluate_detections(*files)


def test_a_mask_on_ignored_pixels_counts_neither_way():
    one, other = rectangle((0, 0, 10, 10)), rectangle((20, 20, 30, 30))
    found = [[(0.9, other), (0.8, one)]]
    plain, spared = (evaluate_detections(found, [one], ignore=i) for i in (None, [other]))
    assert (plain.ap, plain.union_iou, spared.ap, spared.union_iou) == (0.5, 0.5, 1, 1)
    assert evaluate_detections([[]], [one]).ap == 0


def test_results_pair_with_a_folder_of_labels_and_mistakes_are_named(tmp_path):
    mask, file = rectangle((0, 0, 10, 10)), tmp_path / "segments.json"
    for stem in "ab":
        write_image(tmp_path / "truth" / f"{stem}_mask.png", mask)
        write_image(tmp_path / f"{stem}.png", mask)
    entry = {"image_id": "a", "score": 0.7, "segmentation": runs(mask)}
    file.write_text(json.dumps([entry]))
    assert evaluate_detections(tmp_path, tmp_path / "truth").recall == 0.5
    for change, message in [
        ({"image_id": "c"}, "image c, which has no truth"),
        ({"score": None}, 'lacks its "image_id" or its "score"'),
        ({"segmentation": runs(mask[:20])}, "50×20 but the truth is 50×40"),
    ]:
        file.write_text(json.dumps([entry | change]))
        with pytest.raises(ValueError, match=message):
            evaluate_detections(tmp_path, tmp_path / "truth")
    with pytest.raises(ValueError, match="give --images"):
        evaluate_detections(file, tmp_path / "truth")
