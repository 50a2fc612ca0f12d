"""Score `object` and `object-deep` on ECSSD beside GrabCut and SAM, and time them on one thread."""

import time
from copy import copy
from functools import partial

import numpy as np

from experiments.measuring import ratio, timed
from experiments.running import main
from learnseg.metrics.masks import mask_iou

SAM = "facebook/sam2.1-hiera-tiny"


def cases(run):
    """Each test image, its tight and its loose window, and its mask."""
    tight, loose = (run.data("ecssd", "test", quick=1, windows=kind) for kind in ("tight", "loose"))
    return list(zip(tight.images, tight.windows, loose.windows, tight.labels, strict=True))


def each_window(model, image, windows):
    """A model's masks, and its processor seconds for a window."""
    masks, seconds = timed(model.predict, [(image, w) for w in windows], clock=time.process_time)
    return masks, seconds / len(windows)


def measured(examples, *methods):
    """For each (segment, step), a row for every `step`-th example: its two IoUs and milliseconds.

    The methods take turns, so that all see the same machine.
    """
    tables = [[] for _ in methods]
    for index, (image, *windows, truth) in enumerate(examples):
        for rows, (segment, step) in zip(tables, methods, strict=True):
            if index % step == 0:
                masks, seconds = segment(image, windows)
                rows.append([*(mask_iou(mask, truth) for mask in masks), 1000 * seconds])
    return list(map(np.array, tables))


def summary(rows):
    tight, loose, milliseconds = rows.mean(axis=0).tolist()
    return {"IoU, tight": tight, "IoU, loose": loose, "One thread, ms": milliseconds}


def warmed(model, examples):
    model.segment(*examples[0][:2])
    return partial(each_window, model)


def beside(name, ours, peer, theirs, step):
    """The rows of a model, and of a slower peer that had only every `step`-th image."""
    rows = {name: summary(ours), f"{name}, 1 image in {step}": summary(ours[::step])}
    rows[f"{peer}, 1 image in {step}"] = summary(theirs)
    speed = ratio(theirs[:, 2].mean(), ours[::step, 2].mean())
    rows[f"{name}, 1 image in {step}"]["Times as fast as the peer"] = speed
    return rows


def plain(run):
    run.one_thread()
    examples, model = cases(run), run.load("object")
    methods = (model, 1), (run.load("grabcut"), 3), (copy(model).set_params(look_again=False), 1)
    ours, theirs, once = measured(examples, *((warmed(m, examples), n) for m, n in methods))
    rows = beside("object", ours, "GrabCut", theirs, 3)
    run.record("objects/ecssd", rows | {"object, look_again=False": summary(once)})


def open_sam():
    """SAM's time for a window includes its encoding of the image, which both windows share."""
    import torch
    from torch.nn.functional import interpolate
    from transformers import Sam2Model

    from learnseg.backbones.pretrained import _dtype

    torch.set_num_threads(1)
    dtype = _dtype("auto", torch.device("cpu"))  # As our backbone runs.
    model = Sam2Model.from_pretrained(SAM).eval().to(dtype)
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]

    @torch.inference_mode()
    def segment(image, windows):
        started, shape = time.process_time(), image.shape[:2]
        rgb = torch.tensor(np.atleast_3d(image)).permute(2, 0, 1)[None] / 255
        pixels = (interpolate(rgb, (1024, 1024), mode="bilinear") - mean) / spread
        boxes = torch.tensor(np.multiply(windows, 1024 / np.tile(shape[::-1], 2))).float()
        found = model(pixels.to(dtype), input_boxes=boxes[None], multimask_output=False)
        masks = interpolate(found.pred_masks[0].float(), shape, mode="bilinear")[:, 0] > 0
        return masks.numpy(), time.process_time() - started

    return segment


def deep(run):
    run.need("deep")
    run.one_thread()
    examples = cases(run)
    segment = warmed(run.load("object-deep"), examples)
    ours, theirs = measured(examples, (segment, 1), (open_sam(), 12))
    run.record("objects/deep", beside("object-deep †", ours, "SAM 2.1 †", theirs, 12))


if __name__ == "__main__":
    main(__doc__, {"plain": plain, "deep": deep})
