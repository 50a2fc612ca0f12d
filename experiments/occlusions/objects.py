"""What occlusion boundaries do for segmentation and for object proposals.

`segments` also draws each clip's steps into work/occlusion-objects/.
"""

from collections import defaultdict

import numpy as np
from PIL import Image
from skimage.color import label2rgb

import learnseg as ls
from experiments.measuring import timed
from experiments.running import main
from learnseg import grouping
from learnseg.datasets import make_layered_clips
from learnseg.metrics.masks import mask_iou


def best_segment(labels, truth):
    """The mean over true objects of the best IoU that any one segment has with it."""
    segments = [labels == label for label in range(1, labels.max() + 1)]
    objects = [truth == label for label in np.unique(truth[truth > 0])]
    return np.mean([max((mask_iou(s, o) for s in segments), default=0) for o in objects])


def segmentations(image, found):
    """Yield each method's name, labels and seconds; and the tri-map, with no time."""
    edges, lines, front = ls.Canny().detect(image), found.boundaries, found.front
    for name, attracting in ("Canny", edges), ("occlusions", lines):
        for suffix, repelling in ("", None), (", with repulsion", lines):
            labels, seconds = timed(grouping.normalized_cuts, attracting, occlusions=repelling)
            yield f"Normalized cuts: {name}{suffix}", labels, seconds
    trimap, start = timed(grouping.make_trimap, lines, front)
    yield "Tri-map", trimap + 1, None
    labels, seconds = timed(grouping.cut_out, image, trimap, lines)
    yield "Tri-map, then graph cut", labels, start + seconds
    labels, seconds = timed(grouping.patch_crf, image, trimap, lines, front)
    yield "Tri-map, then patch CRF", labels, start + seconds


def draw(path, image, maps, results):
    """The frame, its edges and occlusion boundaries, then each segmentation."""
    panels = [image / 255, *(np.dstack([one / (one.max() or 1)] * 3) for one in maps)]
    panels += [label2rgb(labels, image, alpha=0.5) for labels in results]
    sheet = np.vstack([np.hstack(panels[:5]), np.hstack(panels[5:])])
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((sheet * 255).astype(np.uint8)).reduce(2).save(path)


def davis(run):
    data = run.data("davis", "test", quick=1)
    return zip(data.ids, data.clips, data.masks, strict=True)


def segments(run):
    detector, size = run.load("occlusions"), 64 if run.quick else 160
    scenes = make_layered_clips(1 if run.quick else 12, size=size, random_state=100)
    generated = [(f"generated-{n}", one.clip, one.layers) for n, one in enumerate(scenes)]
    scores = defaultdict(lambda: defaultdict(list))
    for title, items in ("Generated", generated), ("DAVIS", davis(run)):
        for name, clip, truth in items:
            image, found = clip.frames[clip.reference], detector.analyze(clip)
            results = list(segmentations(image, found))
            maps = [ls.Canny().detect(image), found.boundaries]
            path = run.work / "occlusion-objects" / f"{name}.png"
            draw(path, image, maps, [labels for _, labels, _ in results])
            for method, labels, seconds in results:
                if seconds:
                    scores[method][f"{title}, IoU"].append(best_segment(labels, truth))
                    scores[method]["Seconds on DAVIS"] += [seconds] * (title == "DAVIS")
    columns = "Generated, IoU", "DAVIS, IoU", "Seconds on DAVIS"
    rows = {m: {c: float(np.mean(row[c])) for c in columns} for m, row in scores.items()}
    run.record("occlusions/segments", rows)


def proposals(run):
    detector, edges = run.load("occlusions"), run.load("edges-fast")
    scores = defaultdict(list)
    for _, clip, truth in davis(run):
        image, found = clip.frames[clip.reference], detector.analyze(clip)
        for name, lines, front, flow in [
            ("edges-fast", edges.detect(image), None, None),
            ("Occlusion boundaries", found.boundaries, None, None),
            ("With their front sides", found.boundaries, found.front, None),
            ("With flow too (discover_objects)", found.boundaries, found.front, found.flow),
        ]:
            objects, seconds = timed(grouping.propose_objects, image, lines, front, flow=flow)
            overlaps = [float(mask_iou(one.mask, truth)) for one in objects] or [0.0]
            scores[name].append((overlaps[0], max(overlaps), seconds))
    rows = {}
    for name, values in scores.items():
        top, best, seconds = np.transpose(values)
        rows[name] = {
            "Top IoU": top.mean(),
            "Best of 10": best.mean(),
            "Seconds": np.median(seconds),
        }
    run.record("occlusions/proposals", rows, per_clip=scores)


if __name__ == "__main__":
    main(__doc__, {"segments": segments, "proposals": proposals})
