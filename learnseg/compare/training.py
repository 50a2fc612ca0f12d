"""Training the estimators of a comparison, never on what is scored."""

import copy
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from learnseg._lazy import LazySequence
from learnseg.compare.benchmark import Benchmark, DataDigests, with_options, with_target
from learnseg.compare.methods import (
    NamedMethod,
    has_learned,
    is_built_in,
    is_built_in_detector,
    is_estimator,
)
from learnseg.compare.resume import ResumeFolder, Trained, estimator_key
from learnseg.compare.workers import Workers
from learnseg.datasets import DATASETS, Dataset, load_dataset
from learnseg.datasets.dataset import for_label_task
from learnseg.features.geometry import mask_box
from learnseg.fingerprints import Fingerprints
from learnseg.labels.objects import read_objects

logger = logging.getLogger("learnseg")


class TrainingData(NamedTuple):
    """The items to train on, a digest of their content, and their fingerprints."""

    data: Dataset
    digest: str
    fingerprints: Fingerprints


def train_methods(
    methods: list[NamedMethod], training: TrainingData, workers: Workers, resume: ResumeFolder
) -> Iterator[tuple[str, Trained | Exception]]:
    """Yield each method's name and its model: one kept from earlier, or a clone trained now."""
    data, waiting = training.data, {}
    keys = {method.name: estimator_key(method.source, training.digest) for method in methods}
    for name, source, _ in methods:
        if kept := resume.find_model(keys[name]):
            logger.info("%s: using the model that was trained earlier.", name)
            yield name, kept
        else:
            waiting[name] = source
    if not waiting:
        return
    if workers.remote:  # Workers need no access to our files.
        read = ("images", "labels", "ignore", "windows", "clips")
        columns: dict[str, Any] = {k: list(v) for k in read if (v := getattr(data, k)) is not None}
        data = Dataset(data.name, data.ids, target=data.target, **columns)

    def start(name: str) -> Any:
        logger.info("Training %s on %d items of %s.", name, len(data), data.name)
        source, n_jobs = waiting[name], 1 if workers.remote else workers.n_jobs
        return with_threads(source, n_jobs) if is_built_in(source) else source

    # On one machine they take turns, each with all the threads and all the memory.
    results = workers.map(partial(_train, data), start, list(waiting), thread_safe=False)
    try:
        for name, result in results:
            if isinstance(result, Trained):
                result = resume.keep_model(keys[name], result)
            del waiting[name]
            yield name, result
    except Exception as error:  # Such as a cluster whose workers run out of memory.
        yield from ((name, error) for name in waiting)


def needs_training(source: Any) -> bool:
    """Whether this is an estimator that learns, and has not learned yet."""
    if not (is_estimator(source) and hasattr(source, "fit")):
        return False
    if hasattr(source, "__sklearn_is_fitted__"):
        return not source.__sklearn_is_fitted__()
    stateless = isinstance(source, BaseEstimator) and not get_tags(source).requires_fit
    return not (stateless or has_learned(source))


def open_training_data(
    name: str, dataset: Any, train: str | Dataset | None, scored: Benchmark
) -> TrainingData:
    """Open what to train the method `name` on, and refuse it if it has an image that is scored."""
    data = (
        with_options(train, scored.label_options)
        if isinstance(train, Dataset)
        else _training_split(name, dataset, train, scored)
    )
    if scored.scoring.task == "detections":
        data = _one_item_an_object(data)
    else:
        data = with_target(data, scored.scoring.target, scored.scoring.task)
    data = replace(data, segmentations=None)
    fingerprints = Fingerprints.of(data.images, scored.n_jobs)
    scored.check_unseen(f"{name} would be", fingerprints.contain(scored.fingerprints).tolist())
    return TrainingData(data, DataDigests(data, scored.n_jobs).whole, fingerprints)


def inputs_for(method: Any, data: Dataset) -> Any:
    """A detector of boundaries in still images is given the image of a clip or a window."""
    return data.images if is_built_in_detector(method) else data.inputs


def with_threads(estimator: Any, n_jobs: int | None) -> Any:
    """A shallow copy with this many threads, if the estimator has such a setting."""
    if not hasattr(estimator, "get_params") or "n_jobs" not in estimator.get_params(deep=False):
        return estimator
    estimator = copy.copy(estimator)
    estimator.set_params(n_jobs=n_jobs)
    return estimator


def _one_item_an_object(data: Dataset) -> Dataset:
    """What a segmenter learns from: each object with its image and its tight window."""
    if data.windows is not None:
        return data
    data = for_label_task(data, "detections")
    maps = read_objects(data.labels, data.ignore, "objects", data.ids)[0]
    objects = [
        (item, number, mask_box(ids == number))
        for item, ids in enumerate(maps)
        for number in np.unique(ids[ids > 0])
    ]
    return Dataset(
        data.name,
        [f"{data.ids[item]}_{number}" for item, number, _ in objects],
        LazySequence(lambda one: data.images[one[0]], objects),
        LazySequence(lambda one: maps[one[0]] == one[1], objects),
        windows=[window for *_, window in objects],
    )


def _training_split(name: str, dataset: Any, train: str | None, scored: Benchmark) -> Dataset:
    if isinstance(dataset, Dataset):
        raise ValueError(f"{name} is not trained: fit it, or pass a Dataset as `train`")
    try:
        if scored.data.split is None:
            raise ValueError(f"{dataset} is not divided into train/ and test/")
        # Where "val" is carved out of "train", "fit" is the rest.
        public = DATASETS.get(scored.data.name) if scored.data.credit else None
        carved = scored.data.split == "val" and public is not None and public.validation
        split = train or ("fit" if carved else "train")
        return load_dataset(
            dataset, split, windows=scored.scoring.windows, label_options=scored.label_options
        )
    except (OSError, ValueError) as error:
        raise ValueError(f"{name} must be trained first, but {error}") from error


def _train(data: Dataset, source: Any) -> Trained | Exception:
    try:
        estimator = clone(source, safe=False)
        if is_built_in(estimator) and estimator.get_params().get("target") == "auto":
            estimator.set_params(target=data.target)
        extras = {}
        if data.ignore is not None and has_fit_parameter(estimator, "ignore"):
            extras["ignore"] = data.ignore
        elif data.ignore is not None:
            logger.warning("%s.fit takes no `ignore`, so it sees all pixels", type(source).__name__)
        inputs, labels = inputs_for(estimator, data), data.labels
        if not is_built_in(estimator):  # Plain lists, which it may change as it likes.
            inputs, labels = (list(map(copy.deepcopy, items)) for items in (inputs, labels))
        start = time.perf_counter()
        estimator.fit(inputs, labels, **extras)
        return Trained(estimator, time.perf_counter() - start)
    except Exception as error:
        failure = ValueError(f"training failed: {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure
