"""Score `object` and `object-deep` on ECSSD beside GrabCut and SAM, and time them on one thread."""

import time
from copy import copy
from functools import partial

import numpy as np

from experiments.measuring import ratio, timed
from experiments.running import main
from learnseg.metrics.masks import mask_iou

SAM = "facebook/sam2.1-hiera-tiny"


def cases(run, step=1):
    """Each test image, its tight and its loose window, and its mask."""
    tight, loose = (
        run.data("ecssd", "test", quick=1, windows=kind).subset(slice(None, None, step))
        for kind in ("tight", "loose")
    )
    return list(zip(tight.images, tight.windows, loose.windows, tight.labels, strict=True))


def each_window(model, image, windows):
    """A model's masks, and its processor seconds for a window."""
    masks, seconds = timed(model.predict, [(image, w) for w in windows], clock=time.process_time)
    return masks, seconds / len(windows)


def measured(segment, examples):
    """A row for each example: IoU in the tight window and in the loose one, and milliseconds."""
    rows = []
    for image, *windows, truth in examples:
        masks, seconds = segment(image, windows)
        rows.append([*(mask_iou(mask, truth) for mask in masks), 1000 * seconds])
    return np.array(rows)


def summary(rows):
    tight, loose, milliseconds = rows.mean(axis=0).tolist()
    return {"IoU, tight": tight, "IoU, loose": loose, "One thread, ms": milliseconds}


def warmed(model, examples):
    model.segment(*examples[0][:2])
    return partial(each_window, model)


def plain(run):
    run.one_thread()
    examples, model = cases(run), run.load("object")
    models = {"object": model, "object, classifier alone": copy(model).set_params(n_iterations=0)}
    models["grabcut"] = run.load("grabcut")
    rows = {name: summary(measured(warmed(m, examples), examples)) for name, m in models.items()}
    for row in rows.values():
        row["Times as fast as GrabCut"] = ratio(
            *(r["One thread, ms"] for r in (rows["grabcut"], row))
        )
    run.record("objects/ecssd", rows)


def open_sam():
    """SAM's time for a window includes its encoding of the image, which both windows share."""
    import torch
    from torch.nn.functional import interpolate
    from transformers import Sam2Model

    torch.set_num_threads(1)
    model = Sam2Model.from_pretrained(SAM).eval()
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    @torch.inference_mode()
    def segment(image, windows):
        started, shape = time.process_time(), image.shape[:2]
        rgb = torch.tensor(np.atleast_3d(image)).permute(2, 0, 1)[None] / 255
        pixels = (interpolate(rgb, (1024, 1024), mode="bilinear") - mean) / spread
        boxes = torch.tensor(np.multiply(windows, 1024 / np.tile(shape[::-1], 2))).float()
        found = model(pixel_values=pixels, input_boxes=boxes[None], multimask_output=False)
        masks = interpolate(found.pred_masks[0], shape, mode="bilinear")[:, 0] > 0
        return masks.numpy(), time.process_time() - started

    return segment


def deep(run):
    run.need("deep")
    run.one_thread()
    examples = cases(run)
    ours = measured(warmed(run.load("object-deep"), examples), examples)
    rows = {"object-deep †": summary(ours), "object-deep †, every sixth image": summary(ours[::6])}
    rows["SAM 2.1 †, every sixth image"] = sam = summary(measured(open_sam(), examples[::6]))
    for row in rows.values():
        row["Times as fast as SAM"] = ratio(sam["One thread, ms"], row["One thread, ms"])
    run.record("objects/deep", rows)


if __name__ == "__main__":
    main(__doc__, {"plain": plain, "deep": deep})
