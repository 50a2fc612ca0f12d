"""Semantic boundaries, class by class, as papers score them on SBD and Cityscapes.

Hariharan et al., "Semantic contours from inverse detectors", 2011; Yu et al., "CASENet: deep
category-aware semantic edge detection", 2017; Yu et al., "Simultaneous edge alignment and learning"
(SEAL), 2018. Each class is one Berkeley benchmark with one annotator, and the classes are averaged.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.features.thinning import thin
from learnseg.io.class_boundaries import ClassTruth, open_class_folders, read_class_truth
from learnseg.metrics.boundaries import BoundaryScores, pool_counts
from learnseg.metrics.counts import BoundaryCounts, check_shapes, map_levels, sweep_levels
from learnseg.metrics.inputs import Source, as_soft_map
from learnseg.metrics.protocols import PROTOCOLS, Protocol, Thresholds, Tolerance, resolve_protocol

SBD_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("dining table", "dog", "horse", "motorbike", "person", "potted plant", "sheep", "sofa"),
    *("train", "tv monitor"),
)
CITYSCAPES_CLASSES = (
    *("road", "sidewalk", "building", "wall", "fence", "pole", "traffic light", "traffic sign"),
    *("vegetation", "terrain", "sky", "person", "rider", "car", "truck", "bus", "train"),
    *("motorcycle", "bicycle"),
)


class _Rules(NamedTuple):
    classes: tuple[str, ...]
    tolerance: float
    margin: int = 0  # Pixels that are cut from each side of the image.
    thin: bool = True  # Whether each thresholded map is thinned.
    lenient: bool = False  # Nothing counts deep inside the class, or in an image without it.
    half_size: bool = False  # Whether the truth may have half the size of the maps.


CLASS_PROTOCOLS = {
    "sbd": _Rules(SBD_CLASSES, 0.02, margin=5),
    "sbd-raw": _Rules(SBD_CLASSES, 0.02, margin=5, thin=False),
    "sbd-pre-seal": _Rules(SBD_CLASSES, 0.02, margin=5, lenient=True),
    "cityscapes": _Rules(CITYSCAPES_CLASSES, 0.0035, half_size=True),
    "cityscapes-raw": _Rules(CITYSCAPES_CLASSES, 0.0035, thin=False, half_size=True),
    "cityscapes-pre-seal": _Rules(CITYSCAPES_CLASSES, 0.02, lenient=True, half_size=True),
}


@dataclass(frozen=True, eq=False)
class ClassBoundaryScores:
    """Means over the classes that the truth has, and each class's own scores.

    Attributes
    ----------
    ods : float
        The mean of the classes' ODS, which papers call MF.
    ois, ap : float
    protocol : Protocol
        Its name starts with that of the class protocol, even if settings were changed.
    per_class : dict of BoundaryScores
    absent : tuple of str
        The classes that no image has, and so are in no mean.
    names : tuple of str
        The images' file stems, or positions in the sequence.
    subset_of : int or None
        The number of images in the truth, if only a subset of them was scored.

    Examples
    --------
    >>> lines = np.array([np.eye(40, dtype=bool), np.zeros((40, 40), bool)])
    >>> evaluate_class_boundaries([lines], [lines], classes=["road", "river"]).absent
    ('river',)
    """

    ods: float
    ois: float
    ap: float
    protocol: Protocol
    per_class: dict[str, BoundaryScores] = field(repr=False)
    absent: tuple[str, ...] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    subset_of: int | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the counts and the scores of single images, as JSON values."""
        classes = {name: scores.to_dict() for name, scores in self.per_class.items()}
        protocol = next(iter(classes.values()))["protocol"] | {"name": self.protocol.name}
        left_out = "protocol", "per_image", "subset_of"
        return {
            **{name: getattr(self, name) for name in ("ods", "ois", "ap", "subset_of")},
            "protocol": protocol | {"thin_truth": self.protocol.thin_truth},
            "images": len(self.names),
            "absent": list(self.absent),
            "per_class": {
                name: {key: value for key, value in scores.items() if key not in left_out}
                for name, scores in classes.items()
            },
        }


def evaluate_class_boundaries(
    predictions: Source,
    truths: Source,
    *,
    protocol: str = "sbd",
    classes: Sequence[str] | None = None,
    tolerance: Tolerance | None = None,
    thresholds: Thresholds | None = None,
    suppress: bool | str = False,
    subset: bool = False,
    n_jobs: int | None = -1,
) -> ClassBoundaryScores:
    """Score one boundary map for each class, as on SBD and Cityscapes.

    Parameters
    ----------
    predictions : sequence or folder
        For each image (K, H, W) maps. A folder holds such ``.npy`` files, or a subfolder of grey
        images for each class: ``class_001`` and so on.
    truths : sequence or folder
        For each image (K, H, W) lines, or the path of a ``GTcls`` or ``GTinst`` file. A folder
        holds such files, paired with the predictions by stem.
    protocol : str, default "sbd"
        "sbd" and "cityscapes" are SEAL's Thin protocol. With "-raw" after them, the thresholded
        maps are not thinned. With "-pre-seal", nothing counts against a class deep inside its own
        regions or in an image without it, which needs ``GTcls`` or ``GTinst`` files.
    classes : sequence of str, optional
        The K names; by default those of the protocol's data set.
    tolerance, thresholds, subset, n_jobs
        As in `evaluate_boundaries`.
    suppress : {"standard", "rcf", "hessian", "none"} or bool, default False
        These protocols have no non-maximum suppression of their own.

    Returns
    -------
    ClassBoundaryScores

    References
    ----------
    Hariharan, Arbeláez, Bourdev, Maji and Malik, "Semantic contours from inverse detectors", ICCV,
    2011.

    Yu et al., "Simultaneous edge alignment and learning", ECCV, 2018.

    Examples
    --------
    >>> truth = np.zeros((2, 60, 60), bool)
    >>> truth[0, 20] = truth[1, 40] = True
    >>> confused = 0.9 * truth[[0, 0]]
    >>> scores = evaluate_class_boundaries([confused], [truth], classes=["road", "river"])
    >>> scores.ods, scores.per_class["river"].ods
    (0.5, 0.0)
    """
    if (rules := CLASS_PROTOCOLS.get(protocol)) is None:
        raise ValueError(f"unknown protocol {protocol!r}; choose from {', '.join(CLASS_PROTOCOLS)}")
    if suppress == "auto":
        raise ValueError("these protocols score thick maps too, so name a suppression or give none")
    base = replace(PROTOCOLS["bsds"], name=protocol, tolerance=rules.tolerance)
    settings = resolve_protocol(base, tolerance=tolerance, thresholds=thresholds, suppress=suppress)
    settings = replace(settings, name=protocol + "-custom" * (settings.name != protocol))
    classes = list(rules.classes if classes is None else classes)
    if len(set(classes)) < len(classes):
        raise ValueError("the classes' names must differ")
    names, maps, labels, subset_of = _line_up(predictions, truths, len(classes), subset)

    def count(index: int) -> list[BoundaryCounts]:
        try:
            truth = _as_truth(labels[index], len(classes))
            return _count_image(maps[index], truth, settings, rules)
        except ValueError as error:
            raise ValueError(f"image {names[index]}: {error}") from error

    work = thread_map(count, range(len(names)), n_jobs)
    by_class = zip(*track(work, "Matching boundaries", len(names)), strict=True)
    per_class = {
        name: pool_counts(counts, names=names)
        for name, counts in zip(classes, by_class, strict=True)
        if any(one.truth[0] for one in counts)
    }
    if not per_class:
        raise ValueError("the truth marks no boundary in any image, so there is no recall")
    scores = per_class.values()
    ods, ois, ap = np.mean([(one.ods, one.ois, one.ap) for one in scores], axis=0).tolist()
    applied = max((one.protocol for one in scores), key=lambda one: one.thin_truth)
    absent = tuple(name for name in classes if name not in per_class)
    return ClassBoundaryScores(ods, ois, ap, applied, per_class, absent, tuple(names), subset_of)


def _line_up(
    predictions: Any, truths: Any, n_classes: int, subset: bool
) -> tuple[list[str], Sequence[Any], Sequence[Any], int | None]:
    if isinstance(predictions, str | os.PathLike):
        return open_class_folders(Path(predictions), Path(truths), n_classes, subset)
    if subset:
        raise ValueError("subset applies to folders; of sequences, pass the items to be scored")
    maps, labels = check_sequence(predictions, "predictions"), check_sequence(truths, "truths")
    if len(maps) != len(labels):
        raise ValueError(f"there are {len(maps)} predictions but {len(labels)} truths")
    return list(map(str, range(len(maps)))), maps, labels, None


def _as_truth(label: Any, n_classes: int) -> ClassTruth:
    if isinstance(label, str | os.PathLike):
        return read_class_truth(Path(label), n_classes)
    if len(label) != n_classes or np.ndim(label[0]) != 2:
        raise ValueError(
            f"the truth must be {n_classes} maps, one for each class, as (K, H, W); "
            "for other classes, give their names"
        )
    return ClassTruth(LazySequence(lambda lines: np.asarray(lines) != 0, label))


def _count_image(
    maps: Sequence[Any], truth: ClassTruth, protocol: Protocol, rules: _Rules
) -> list[BoundaryCounts]:
    if len(maps) != len(truth.lines):
        raise ValueError(f"there are {len(truth.lines)} classes, but {len(maps)} maps as (K, H, W)")
    if rules.lenient and truth.regions is None:
        raise ValueError(f"{protocol.name} needs the segmentation of a GTcls or GTinst file")
    if truth.joined and not rules.thin:
        raise ValueError(f"{protocol.name} needs the thick truth that SEAL's scripts make")
    protocol = replace(protocol, thin_truth=rules.thin)
    thresholds, counts = np.array(protocol.thresholds), []
    for index, stored in enumerate(truth.lines):
        # Where two objects of a class touch, their outlines lie side by side.
        lines = thin(stored) if truth.joined and stored.any() else stored
        found = np.zeros((3, len(thresholds)), np.int64)
        crop = tuple(slice(rules.margin, side - rules.margin) for side in lines.shape)
        if lines[crop].any() or not rules.lenient:
            levels = map_levels(_at_size(maps[index], lines.shape, rules), protocol)
            check_shapes(levels, lines)
            ignored = None
            if rules.lenient and truth.regions is not None:
                check_shapes(truth.regions, lines)
                ignored = _deep_inside(truth.regions[crop] == index + 1, lines[crop], protocol)
            found = sweep_levels(
                levels[crop], len(thresholds), [lines[crop]], ignored, protocol, thin=rules.thin
            )
        pairs, sizes, matched = found
        true = np.full(len(thresholds), np.count_nonzero(lines[crop]))
        thinned = lines is not stored and bool((lines != stored).any())
        counts.append(BoundaryCounts(protocol, thresholds, pairs, true, matched, sizes, thinned))
    return counts


def _at_size(prediction: Any, shape: tuple[int, ...], rules: _Rules) -> Any:
    """Halve a map of twice the truth's size with a bicubic filter, as SEAL's benchmark does."""
    if not rules.half_size or np.shape(prediction) != (2 * shape[0], 2 * shape[1]):
        return prediction
    picture = Image.fromarray(as_soft_map(prediction).astype(np.float32))
    return np.asarray(picture.resize((shape[1], shape[0]), Image.Resampling.BICUBIC)).clip(0, 1)


def _deep_inside(region: NDArray, lines: NDArray, protocol: Protocol) -> NDArray:
    """The pixels of a class that are further from its boundary than the tolerance."""
    distance = cv2.distanceTransform((~lines).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return region & (distance > protocol.radius(lines.shape))
