"""Touching nuclei, and cells from membranes: InstanceSegmenter beside peers with a watershed."""

import time
from functools import partial
from itertools import product

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.segmentation import watershed

import learnseg as ls
from experiments.few_labels.peers import trained_forest, trained_unet
from experiments.measuring import peak_gigabytes, timed
from experiments.running import main
from learnseg._lazy import LazySequence
from learnseg.datasets import make_cells
from learnseg.features.filters import blur
from learnseg.grouping.watershed import basins, merge_regions
from learnseg.instances.zones import BACKGROUND, CONTACT
from learnseg.metrics import evaluate_instances

COLUMNS = {"f1": "F1", "average_precision": "AP", "rand_f": "Rand F", "vi": "VI"}
processor_timed = partial(timed, clock=time.process_time)


def distance_watersheds(nucleus):
    """The usual split of a mask, at each setting: seeds at the peaks of depth, and no specks."""

    def split(setting):
        mask = nucleus > setting[0]
        depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask), 1)
        peaks = peak_local_max(depth, setting[1], labels=1 * mask, exclude_border=False)
        seeds = np.zeros(mask.shape, np.int32)
        seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
        ids = watershed(-depth, seeds, mask=mask)
        return ids * (np.bincount(ids.ravel()) >= 15)[ids]

    return LazySequence(split, list(product((0.3, 0.5, 0.7), (3, 5, 7, 10))))


def agglomerations(membrane):
    """A watershed's basins, merged by the mean of their borders up to each threshold."""
    membrane = np.ascontiguousarray(membrane, np.float32)
    pieces, count = basins(blur(membrane, 1.5))
    tree = merge_regions(pieces, count, membrane)
    counts = [np.count_nonzero(tree.levels <= threshold) for threshold in np.arange(1, 20) / 20]
    return LazySequence(lambda n_merges: 1 + tree.cut(n_merges)[pieces], counts)


# For each task: the usual separation, the score that chooses its setting, and our map for it.
TASKS = {
    "nuclei": (distance_watersheds, "f1", lambda zones: 1 - zones[..., BACKGROUND]),
    "membranes": (agglomerations, "rand_f", lambda zones: zones[..., CONTACT]),
}


def tuned_separation(run, task, marked):
    """Return a function from an image to ids, at the setting that is best on the validation split.

    `marked` gives an image's probability of nucleus or membrane.
    """
    separate, headline, _ = TASKS[task]
    val = run.data(f"few-{task}", "val")
    settings = zip(*(separate(marked(image)) for image in val.images), strict=True)
    best = np.argmax([getattr(evaluate_instances(s, val.instances), headline) for s in settings])
    return lambda image: separate(marked(image))[best]


def trained(run, task):
    train = run.data(f"few-{task}", "train")
    model = ls.InstanceSegmenter(effort=0.01 if run.quick else 1, n_jobs=run.jobs)
    return model.fit(train.images, train.instances)


def peers(run, task):
    """The forest and the U-Net, each followed by its best separation."""
    for name, train in ("Forest", trained_forest), ("U-Net", trained_unet):
        model = train(run, f"few-{task}")
        yield name, tuned_separation(run, task, lambda one, m=model: m.segment_proba(one)[..., 1])


def row(maps, data):
    scores = evaluate_instances(maps, data.instances)
    return {title: getattr(scores, name) for name, title in COLUMNS.items()}


def ours(task, run):
    run.one_thread()
    ls.InstanceSegmenter(effort=0.01, n_jobs=1).fit(*make_cells(2, 48, random_state=0))  # Kernels.
    model, fit_seconds = processor_timed(trained, run, task)
    test = run.data(f"few-{task}", "test")
    maps, seconds = processor_timed(model.predict, list(test.images))
    costs = {"Seconds to fit": fit_seconds}
    costs["Seconds a megapixel"] = 1e6 * seconds / sum(one.size for one in maps)
    usual = tuned_separation(run, task, lambda image: TASKS[task][2](model.segment_proba(image)))
    rows = {
        "InstanceSegmenter": row(maps, test) | costs,
        "Its maps, with the usual separation": row(list(map(usual, test.images)), test),
    }
    val = run.data(f"few-{task}", "val")
    run.record(f"few_labels/{task}.ours", rows, val=row(model.predict(val.images), val))


def theirs(run):
    run.one_thread()
    for task in TASKS:
        test = run.data(f"few-{task}", "test")
        rows = {name: row(list(map(one, test.images)), test) for name, one in peers(run, task)}
        run.record(f"few_labels/{task}.peers", rows)


def sizes(run):
    """A validation image, mirrored outwards until it is large. The peak is the process's."""
    run.one_thread()
    rows, train = {}, {task: run.data(f"few-{task}", "train") for task in TASKS}
    models = {
        task: ls.InstanceSegmenter(effort=0.05, n_jobs=1).fit(data.images, data.instances)
        for task, data in train.items()
    }
    for side in (100,) if run.quick else (1500, 4480):
        for task, model in models.items():
            image = run.data(f"few-{task}", "val").images[1]
            image = np.pad(image, [(0, side - length) for length in image.shape], "symmetric")
            count, seconds = processor_timed(lambda m=model, i=image: int(m.segment(i).max()))
            megapixels = image.size / 1e6
            rows[f"{task}, {megapixels:.0f} megapixels"] = {
                "Objects a megapixel": count / megapixels,
                "Seconds a megapixel": seconds / megapixels,
                "Peak GB so far": peak_gigabytes(),
            }
    run.record("few_labels/instance-sizes", rows)


if __name__ == "__main__":
    main(__doc__, {**{t: partial(ours, t) for t in TASKS}, "peers": theirs, "sizes": sizes})
