"""What occlusion boundaries do for segmentation, mattes, object proposals and objects in video.

All but `video` run with both detectors.
`segments` also draws each clip's steps into work/occlusion-objects/.
"""

import time
from collections import defaultdict

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.color import label2rgb

import learnseg as ls
from experiments.measuring import timed
from experiments.occlusions.train import DETECTORS
from experiments.running import main
from learnseg import grouping
from learnseg.datasets import make_layered_clips
from learnseg.features.filters import blur
from learnseg.metrics.masks import mask_iou
from learnseg.occlusion.discovery import candidates_from
from learnseg.occlusion.tracking import follow

_DEFOCUS = 1.2  # The σ that makes the outlines of generated layers translucent.


def best_segment(labels, truth):
    """The mean over true objects of the best IoU that any one segment has with it."""
    segments = [labels == label for label in range(1, labels.max() + 1)]
    objects = [truth == label for label in np.unique(truth[truth > 0])]
    return np.mean([max((mask_iou(s, o) for s in segments), default=0) for o in objects])


def segmentations(image, found):
    """Return each method's labels, and the tri-map."""
    edges, lines, front = ls.Canny().detect(image), found.boundaries, found.front
    results = {}
    for name, attracting in ("Canny", edges), ("occlusions", lines):
        for suffix, repelling in ("", None), (", with repulsion", lines):
            labels = grouping.normalized_cuts(attracting, occlusions=repelling)
            results[f"Normalized cuts: {name}{suffix}"] = labels
    trimap = grouping.make_trimap(lines, front)
    results["Tri-map, then graph cut"] = grouping.cut_out(image, trimap, lines)
    results["Tri-map, then patch CRF"] = grouping.patch_crf(image, trimap, lines, front)
    return results, trimap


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


def generated(run):
    return make_layered_clips(*(1, 48) if run.quick else (12, 160), random_state=100)


def segments(run):
    scenes = [(f"generated-{n}", one.clip, one.layers) for n, one in enumerate(generated(run))]
    scores = defaultdict(lambda: defaultdict(list))
    for model in DETECTORS:
        detector = run.load(model)
        for title, items in ("Generated", scenes), ("DAVIS", davis(run)):
            for name, clip, truth in items:
                image, found = clip.frames[clip.reference], detector.analyze(clip)
                results, trimap = segmentations(image, found)
                maps = [ls.Canny().detect(image), found.boundaries]
                path = run.work / "occlusion-objects" / model / f"{name}.png"
                draw(path, image, maps, [trimap + 1, *results.values()])
                for method, labels in results.items():
                    scores[method][f"{title}, {model}"].append(best_segment(labels, truth))
    rows = {m: {c: float(np.mean(row[c])) for c in sorted(row)} for m, row in scores.items()}
    run.record("occlusions/segments", rows)


def opacity_errors(found, truths):
    """Yield each true object's mean error near its outline and in all, by its best opacity."""
    for truth in truths:
        errors = min((np.abs(one - truth) for one in (*found, 0)), key=np.sum)
        near = ndimage.morphological_gradient(np.uint8(truth > 0.5), 9) > 0
        yield errors[near].mean(), errors.sum() / truth.sum()


def mattes(run):
    run.need("matting")
    detectors, scores = {name: run.load(name) for name in DETECTORS}, defaultdict(list)
    for scene in generated(run):
        frames = [blur(frame, _DEFOCUS) for frame in scene.frames]
        image, cut_outs = frames[scene.reference], {"True masks": scene.layers}
        objects = (scene.layers == number for number in range(1, scene.layers.max() + 1))
        truths = [one for mask in objects if (one := blur(np.float32(mask), _DEFOCUS)).max() > 0.5]
        for name, detector in detectors.items():
            found = detector.analyze(frames, scene.reference)
            trimap = grouping.make_trimap(found.boundaries, found.front)
            cut_outs[name] = grouping.cut_out(image, trimap, found.boundaries)
        for name, labels in cut_outs.items():
            masks = [labels == number for number in range(1, labels.max() + 1)]
            scores[f"{name}: mask"] += opacity_errors(masks, truths)
            if not run.quick:  # Compiling pymatting would take a minute.
                scores[f"{name}: matte"] += opacity_errors(
                    grouping.soft_mattes(image, labels), truths
                )
    columns = "Near the outline", "Share of the object's area"
    rows = {
        name: dict(zip(columns, np.mean(one, axis=0), strict=True)) for name, one in scores.items()
    }
    run.record("occlusions/mattes", rows)


def proposals(run):
    detectors, edges = {name: run.load(name) for name in DETECTORS}, run.load("edges-fast")
    scores = defaultdict(list)
    for _, clip, truth in davis(run):
        image = clip.frames[clip.reference]
        inputs = {"edges-fast": {"boundaries": edges.detect(image)}}
        for name, detector in detectors.items():
            found = vars(detector.analyze(clip))
            for title, keys in {
                "boundaries": ["boundaries"],
                "with their front sides": ["boundaries", "front"],
                "with all that it gives": ["boundaries", "front", "flow", "figure"],
            }.items():
                inputs[f"{name}: {title}"] = {key: found[key] for key in keys}
        for name, given in inputs.items():
            objects, seconds = timed(
                grouping.propose_objects, image, **given, clock=time.process_time
            )
            overlaps = [float(mask_iou(one.mask, truth)) for one in objects] or [0.0]
            scores[name].append((overlaps[0], max(overlaps), seconds))
    rows = {}
    for name, values in scores.items():
        top, best, seconds = np.transpose(values)
        rows[name] = {
            "Top IoU": top.mean(),
            "Best of 10": best.mean(),
            "CPU seconds": np.median(seconds),
        }
    run.record("occlusions/proposals", rows, per_clip=scores)


def overlaps_in_time(numbers, truths):
    """Return the IoU in each frame of the one number that is best over the whole video."""
    pairs = list(zip(numbers, truths, strict=True))
    series = [
        [float(mask_iou(found == number, truth)) for found, truth in pairs]
        for number in range(1, max(1, *(one.max() for one in numbers)) + 1)
    ]
    return max(series, key=sum)


def video(run):
    rows, details = {}, {}
    detector = run.load("occlusions")
    for title, split in ("cows", "cows"), ("Test clips", "test"):
        data = run.data("davis", split, quick=1)
        series = defaultdict(list)
        for clip, truths in zip(data.clips, data.clip_masks, strict=True):
            count = 3 if run.quick else None
            frames, truths = list(clip.frames[:count]), list(truths[:count])
            found = [candidates_from(detector.analyze(frames, n), f) for n, f in enumerate(frames)]
            alone = [next(follow([one], 10)) for one in found]
            series["each frame alone"].append(overlaps_in_time(alone, truths))
            series["followed"].append(overlaps_in_time(list(follow(found, 10)), truths))
        for way, clips in series.items():
            steps = np.abs(np.concatenate([np.diff(one) for one in clips]))
            details[label := f"{title}, {way}"] = np.round(clips, 3).tolist()
            rows[label] = {
                "Mean IoU": np.mean(clips),
                "Least IoU": np.min(clips),
                "Mean step": steps.mean(),
                "Greatest step": steps.max(),
            }
    run.record("occlusions/video", rows, per_frame=details)


if __name__ == "__main__":
    main(__doc__, {one.__name__: one for one in (segments, mattes, proposals, video)})
