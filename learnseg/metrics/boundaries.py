"""The Berkeley boundary benchmark: ODS, OIS, AP and R50 from the images' counts.

Martin, Fowlkes and Malik, "Learning to detect natural image boundaries using local brightness,
color, and texture cues", 2004; Arbeláez et al., "Contour detection and hierarchical image
segmentation", 2011.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.io import atomic_write
from learnseg.labels import LabelOptions
from learnseg.metrics.counts import BoundaryCounts, count_matches, is_segmentation_list
from learnseg.metrics.inputs import (
    MapTraits,
    Source,
    as_soft_map,
    check_same_thresholds,
    line_up,
    look_thick,
    map_traits,
    warn_about_maps,
    warn_about_truth,
)
from learnseg.metrics.protocols import (
    Protocol,
    Thresholds,
    Tolerance,
    as_applied,
    implied_target,
    resolve_protocol,
)
from learnseg.metrics.suppression import map_crispness


def plain_scores(scores: Any) -> dict[str, Any]:
    """The numbers, curves and per-image scores of a result, in types that JSON can hold."""
    values = vars(scores).items()
    return {
        **{name: value for name, value in values if isinstance(value, float)},
        "curve": {name: v.tolist() for name, v in values if isinstance(v, np.ndarray)},
        "per_image": [
            {"name": name, **point._asdict()}
            for name, point in zip(scores.names, scores.per_image, strict=True)
        ],
    }


def write_tables(folder: str | PathLike[str], tables: Mapping[str, Any]) -> None:
    """Write each table of numbers into `folder`, under its name."""
    for name, rows in tables.items():
        with atomic_write(Path(folder) / name) as stream:
            np.savetxt(stream, rows, fmt="%10g")


# The Berkeley benchmark's grids: between two thresholds for the best F, and of recall for AP.
_BETWEEN_THRESHOLDS = np.linspace(0, 1, 100)
_RECALL_STEPS = 100


class OperatingPoint(NamedTuple):
    """A point on a precision-recall curve.

    Attributes
    ----------
    threshold, recall, precision, f : float

    Examples
    --------
    >>> best = evaluate_boundaries([np.eye(20)], [np.eye(20)]).per_image[0]
    >>> best.recall, best.precision
    (1.0, 1.0)
    """

    threshold: float
    recall: float
    precision: float
    f: float


@dataclass(frozen=True, eq=False)
class BoundaryScores:
    """The result of the Berkeley benchmark.

    Attributes
    ----------
    ods : float
        The best F with one threshold for all images, interpolated between thresholds.
    ois : float
        F of the summed counts, with each image at its own best threshold.
    ap : float
        The area under the curve, over the recalls that it reaches.
    r50 : float
        The highest recall with a precision of at least 0.5.
    ods_threshold, ods_recall, ods_precision, ois_recall, ois_precision : float
    protocol : Protocol
        As it was applied: with the suppression that was chosen, and any thinning of the truth.
    thresholds, recall, precision, f : arrays of float
        The curves, with one entry a threshold.
    names : tuple of str
        File stems, or positions in the sequence.
    per_image : tuple of OperatingPoint
        Each image's best point.
    counts : tuple of BoundaryCounts
        Each image's counts, from which `pool_counts` scores any subset.
    crispness : float or None
        Average crispness, if it was asked for: the mean share of a map's sum that survives
        non-maximum suppression.
    subset_of : int or None
        The number of images in the truth, if only a subset of them was scored.

    Examples
    --------
    >>> scores = evaluate_boundaries([np.eye(20)], [np.eye(20)])
    >>> scores.ods, scores.recall.shape
    (1.0, (99,))
    """

    ods: float
    ois: float
    ap: float
    r50: float
    ods_threshold: float
    protocol: Protocol
    ods_recall: float = field(repr=False)
    ods_precision: float = field(repr=False)
    ois_recall: float = field(repr=False)
    ois_precision: float = field(repr=False)
    thresholds: NDArray[np.float64] = field(repr=False)
    recall: NDArray[np.float64] = field(repr=False)
    precision: NDArray[np.float64] = field(repr=False)
    f: NDArray[np.float64] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    per_image: tuple[OperatingPoint, ...] = field(repr=False)
    counts: tuple[BoundaryCounts, ...] = field(repr=False)
    crispness: float | None = field(default=None, repr=False)
    subset_of: int | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the counts, in types that JSON can hold."""
        protocol = {**asdict(self.protocol), "thresholds": self.thresholds.tolist()}
        return {**plain_scores(self), "protocol": protocol, "subset_of": self.subset_of}

    def write_berkeley_files(self, folder: str | PathLike[str]) -> None:
        """Write `eval_bdry.txt`, `eval_bdry_thr.txt` and `eval_bdry_img.txt` into `folder`."""
        ods = self.ods_threshold, self.ods_recall, self.ods_precision, self.ods
        tables: dict[str, Any] = {
            "eval_bdry.txt": [(*ods, self.ois_recall, self.ois_precision, self.ois, self.ap)],
            "eval_bdry_thr.txt": np.c_[self.thresholds, self.recall, self.precision, self.f],
            "eval_bdry_img.txt": [(i, *point) for i, point in enumerate(self.per_image, 1)],
        }
        write_tables(folder, tables)


def pool_counts(
    counts: Sequence[BoundaryCounts], *, names: Sequence[str] | None = None
) -> BoundaryScores:
    """Score a set of images from their counts.

    Parameters
    ----------
    counts : sequence of BoundaryCounts
        From `count_matches` or `BoundaryScores.counts`, all under the same protocol.
    names : sequence of str, optional
        The images' names; by default their positions.

    Returns
    -------
    BoundaryScores

    Examples
    --------
    >>> from learnseg.metrics import count_matches
    >>> line = np.eye(20)
    >>> pool_counts([count_matches(line, line)]).ods
    1.0
    """
    if not len(counts):
        raise ValueError("there are no images to score")
    names = tuple(map(str, range(len(counts)) if names is None else names))
    protocol, thresholds = counts[0].protocol, counts[0].thresholds
    for name, image in zip(names, counts, strict=True):
        if image.protocol != protocol:
            raise ValueError(
                f"images {names[0]} and {name} were counted under different protocols, which "
                f"differ in {differing_field(protocol, image.protocol)}"
            )
        check_same_thresholds(names[0], thresholds, name, image.thresholds)
    # Axes: kind of count, image, threshold.
    table = np.stack(
        [(c.matched_truth, c.truth, c.matched_predicted, c.predicted) for c in counts], axis=1
    )
    return BoundaryScores(
        **pool_table(table, thresholds),
        protocol=as_applied(protocol, protocol.thin_truth and any(c.thick_truth for c in counts)),
        thresholds=thresholds,
        names=names,
        per_image=best_points(table, thresholds),
        counts=tuple(counts),
    )


def differing_field(one: Protocol, other: Protocol) -> str:
    """The first setting in which two protocols differ, or else their name."""
    names = [entry.name for entry in fields(Protocol)[1:]]
    return next((name for name in names if getattr(one, name) != getattr(other, name)), "name")


def pool_table(table: NDArray, thresholds: NDArray) -> dict[str, Any]:
    """The pooled fields of `BoundaryScores`, from counts by kind, image and threshold."""
    recall, precision, f = rates(table.sum(axis=1))
    ods = best_point(thresholds, recall, precision)
    # Of equally good thresholds take the highest, which has the fewest false pixels.
    best = len(thresholds) - 1 - rates(table)[2][:, ::-1].argmax(axis=1)
    ois_recall, ois_precision, ois = rates(table[:, np.arange(len(best)), best].sum(axis=1))
    return {
        "ods": ods.f,
        "ois": float(ois),
        "ap": curve_area(recall, precision),
        "r50": _recall_at_half_precision(recall, precision),
        "ods_threshold": ods.threshold,
        "ods_recall": ods.recall,
        "ods_precision": ods.precision,
        "ois_recall": float(ois_recall),
        "ois_precision": float(ois_precision),
        "recall": recall,
        "precision": precision,
        "f": f,
    }


def best_points(table: NDArray, thresholds: NDArray) -> tuple[OperatingPoint, ...]:
    """Each image's best point, from counts by kind, image and threshold."""
    return tuple(best_point(thresholds, *curve) for curve in zip(*rates(table)[:2], strict=True))


def _ratio(numerator: NDArray, denominator: NDArray) -> NDArray:
    return numerator / np.where(denominator == 0, 1, denominator)


def _f_measure(recall: NDArray, precision: NDArray) -> NDArray:
    return _ratio(2 * recall * precision, recall + precision)


def rates(counts: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Recall, precision and F, from the four kinds of count along the first axis."""
    recall, precision = _ratio(counts[0], counts[1]), _ratio(counts[2], counts[3])
    return recall, precision, _f_measure(recall, precision)


def best_point(thresholds: NDArray, recall: NDArray, precision: NDArray) -> OperatingPoint:
    """The point of highest F, interpolated between thresholds."""
    curve = np.array([thresholds, recall, precision])
    steps = np.diff(curve, append=curve[:, -1:])
    fine = (curve[..., None] + steps[..., None] * _BETWEEN_THRESHOLDS).reshape(3, -1)
    f = _f_measure(fine[1], fine[2])
    return OperatingPoint._make([*fine[:, f.argmax()].tolist(), float(f.max())])


def curve_area(recall: NDArray, precision: NDArray) -> float:
    """AP, from a curve that runs from the lowest threshold up."""
    # Of thresholds with equal recall, the highest stands for all.
    recalls, kept = np.unique(recall[::-1], return_index=True)
    if len(recalls) < 2:
        return 0.0
    grid = np.arange(_RECALL_STEPS + 1) / _RECALL_STEPS
    heights = np.interp(grid, recalls, precision[::-1][kept], left=0, right=0)
    return float(heights.sum() / _RECALL_STEPS)


def _recall_at_half_precision(recall: NDArray, precision: NDArray) -> float:
    enough = precision >= 0.5
    before = np.flatnonzero(enough[:-1] != enough[1:])
    share = (0.5 - precision[before]) / np.diff(precision)[before]
    crossings = recall[before] + share * np.diff(recall)[before]
    return float(np.concatenate([recall[enough], crossings]).max(initial=0))


def evaluate_boundaries(
    predictions: Source,
    truths: Source,
    *,
    protocol: str | Protocol | None = None,
    tolerance: Tolerance | None = None,
    thresholds: Thresholds | None = None,
    ignore: Source | None = None,
    suppress: bool | str = "auto",
    target: str = "auto",
    crispness: bool = False,
    subset: bool = False,
    n_jobs: int | None = -1,
    label_options: LabelOptions | None = None,
) -> BoundaryScores:
    """Score boundary maps with the Berkeley benchmark.

    Parameters
    ----------
    predictions : sequence or folder
        For each image a map (floats in [0, 1], bool, uint8 or uint16) or a list of segmentations.
        A folder holds grey images, ``.npy`` files, or ``ucm2`` or ``segs`` files.
    truths : sequence or folder
        For each image a label, or a list with one an annotator. A folder holds images or
        ``groundTruth`` files, paired with the predictions by stem.
    protocol : str or Protocol, optional
        "bsds", "nyud", "biped", "multicue", "brind" or "uded", which give the tolerance and the 99
        thresholds, and score the truth as stored. The default is "bsds" with thick truth thinned,
        and then the result's protocol is called "bsds+thinned-truth".
    tolerance : float or str, optional
        The greatest distance between matched pixels: a share of the image's diagonal, or pixels
        as in "2px".
    thresholds : int or sequence of float, optional
        A count N stands for k / (N + 1), k = 1, ..., N.
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels that count neither as predicted nor as true.
    suppress : {"auto", "standard", "rcf", "hessian", "none"} or bool, default "auto"
        The non-maximum suppression to apply first. "auto" is "standard" if most of the maps are
        thick, and otherwise "none". True is "standard", and False is "none".
    target : {"auto", "lines", "outline", "regions"}
        What the truth shows: lines; masks; or segmentations. "auto"
        is "lines", but refuses truth that looks like anything else.
    crispness : bool, default False
        Also measure the maps' average crispness.
    subset : bool, default False
        Let the folder of predictions cover only some of the truth. The result's `subset_of` then
        says of how many images.
    n_jobs : int
        The number of threads; -1 for every core. It does not change the result.
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

    Returns
    -------
    BoundaryScores

    Warns
    -----
    BoundaryMapWarning
        If the maps look inverted or wrongly scaled, or thick truth is scored as stored.

    References
    ----------
    Martin, Fowlkes and Malik, "Learning to detect natural image boundaries using local brightness,
    color, and texture cues", IEEE TPAMI, 2004.

    Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation",
    IEEE TPAMI, 2011.

    Examples
    --------
    >>> import numpy as np
    >>> truth = np.zeros((200, 200), bool)
    >>> truth[100] = True
    >>> prediction = np.zeros((200, 200))
    >>> prediction[101, :100] = 0.9  # Half of the line, one pixel off.
    >>> scores = evaluate_boundaries([prediction], [truth])
    >>> scores.ods_recall, scores.ods_precision, round(scores.ods, 3)
    (0.5, 1.0, 0.667)
    """
    settings = resolve_protocol(
        protocol, tolerance=tolerance, thresholds=thresholds, suppress=suppress
    )
    target = implied_target(protocol, target)
    images = line_up(predictions, truths, ignore, target, subset=subset, options=label_options)
    total = len(images.names)

    def count_all(protocol: Protocol) -> list[CountedImage]:
        count = partial(count_image, protocol=protocol, target=images.target, crispness=crispness)
        work = thread_map(partial(images.apply, count), range(total), n_jobs)
        return list(track(work, "Matching boundaries", total))

    if suppress == "auto" and not settings.suppress:
        # The first map nearly always speaks for the rest. If it does not, all are counted again.
        guess = look_thick(filter(None, [images.apply(_traits, 0)]))
        counted = count_all(replace(settings, suppress=guess))
        if look_thick(image.traits for image in counted if image.traits) != guess:
            counted = count_all(replace(settings, suppress=not guess))
    else:
        counted = count_all(settings)
    if thresholds is not None and counted[0].traits is None:
        raise ValueError("segmentations take the place of thresholds, so give no thresholds")
    scores = pool_images(counted, images.names, images.origins)
    return replace(scores, subset_of=images.subset_of)


class CountedImage(NamedTuple):
    """One image's counts, with what else was seen of its map."""

    counts: BoundaryCounts
    traits: MapTraits | None
    crispness: float | None


def _traits(stored: Any, truth: Any, ignore: Any) -> MapTraits | None:
    return None if is_segmentation_list(stored) else map_traits(stored, as_soft_map(stored))


def count_image(stored: Any, truth: Any, *, crispness: bool, **settings: Any) -> CountedImage:
    """`count_matches`, the map's traits and, if it is wanted, its crispness."""
    if is_segmentation_list(stored):
        if crispness:
            raise ValueError("crispness applies to soft maps, not to segmentations")
        return CountedImage(count_matches(stored, truth, **settings), None, None)
    soft_map = as_soft_map(stored)
    return CountedImage(
        count_matches(stored, truth, **settings),
        map_traits(stored, soft_map),
        map_crispness(soft_map) if crispness else None,
    )


def pool_images(
    images: Sequence[CountedImage], names: Sequence[str], origins: Sequence[str]
) -> BoundaryScores:
    """`pool_counts`, with the mean crispness and the warnings about maps and truth."""
    counts = [image.counts for image in images]
    if not any(one.truth.any() for one in counts):
        raise ValueError("the truth marks no boundary in any image, so there is no recall")
    named = zip(origins, images, strict=True)
    warn_about_maps({origin: image.traits for origin, image in named if image.traits})
    warn_about_truth(counts[0].protocol, any(one.thick_truth for one in counts))
    crispness = [image.crispness for image in images if image.crispness is not None]
    scores = pool_counts(counts, names=names)
    return replace(scores, crispness=float(np.mean(crispness))) if crispness else scores
