"""Pooling the images' region curves into covering, PRI and VI."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learnseg.metrics.image_sets import check_same_thresholds
from learnseg.metrics.reports import plain_scores, write_tables


class RegionCurves(NamedTuple):
    """One image's scores, with one entry a threshold."""

    thresholds: NDArray
    covering: NDArray
    reverse_covering: NDArray
    pri: NDArray
    vi: NDArray
    covering_best: float
    weight: int  # Pixels times annotators.


class ImageRegionScores(NamedTuple):
    """One image's best scores. PRI and VI are each at their own best threshold."""

    threshold: float
    covering: float
    reverse_covering: float  # Of the prediction by the true regions, at `threshold`.
    pri: float
    vi: float


@dataclass(frozen=True, eq=False)
class RegionScores:
    """The result of the Berkeley region benchmark.

    ODS uses one threshold for all images, and OIS each image's best.

    Attributes
    ----------
    covering_ods, covering_ois : float
        Each true region's best IoU, weighted by area over all annotators and images.
    covering_best : float
        The same, with each true region at its own best threshold.
    pri_ods, pri_ois : float
        The probabilistic Rand index.
    vi_ods, vi_ois : float
        The variation of information in bits; lower is better.
    covering_threshold, pri_threshold, vi_threshold : float
        Where each ODS is reached.
    thresholds, covering, pri, vi : arrays of float
        The curves. For lists of segmentations, the thresholds are their numbers from 1.
    names : tuple of str
        File stems, or positions in the sequence.
    per_image : tuple of ImageRegionScores
    """

    covering_ods: float
    covering_ois: float
    covering_best: float
    pri_ods: float
    pri_ois: float
    vi_ods: float
    vi_ois: float
    covering_threshold: float
    pri_threshold: float = field(repr=False)
    vi_threshold: float = field(repr=False)
    thresholds: NDArray[np.float64] = field(repr=False)
    covering: NDArray[np.float64] = field(repr=False)
    pri: NDArray[np.float64] = field(repr=False)
    vi: NDArray[np.float64] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    per_image: tuple[ImageRegionScores, ...] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything, in types that JSON can hold."""
        return plain_scores(self)

    def write_berkeley_files(self, folder: str | PathLike[str]) -> None:
        """Write the three `eval_cover*.txt` and the two `eval_RI_VOI*.txt` into `folder`."""
        covering = self.covering_threshold, self.covering_ods, self.covering_ois, self.covering_best
        pri = self.pri_threshold, self.pri_ods, self.pri_ois
        tables = {
            "eval_cover.txt": [covering],
            "eval_cover_th.txt": np.c_[self.thresholds, self.covering],
            "eval_cover_img.txt": [(i, *best[:3]) for i, best in enumerate(self.per_image, 1)],
            "eval_RI_VOI.txt": [(*pri, self.vi_threshold, self.vi_ods, self.vi_ois)],
            "eval_RI_VOI_thr.txt": np.c_[self.thresholds, self.pri, self.vi],
        }
        write_tables(folder, tables)


def pool_curves(images: Sequence[RegionCurves], names: Sequence[str]) -> RegionScores:
    """Score a set of images. Covering pools their pixels; PRI and VI are means over images."""
    thresholds = images[0].thresholds
    for name, image in zip(names, images, strict=True):
        check_same_thresholds(names[0], thresholds, name, image.thresholds)
    columns = RegionCurves._make(map(np.array, zip(*images, strict=True)))._asdict()
    pooled = pool_columns(columns)
    return RegionScores(
        **pooled,
        covering_threshold=float(thresholds[pooled["covering"].argmax()]),
        pri_threshold=float(thresholds[pooled["pri"].argmax()]),
        vi_threshold=float(thresholds[pooled["vi"].argmin()]),
        thresholds=thresholds,
        names=tuple(names),
        per_image=tuple(map(_best_scores, images)),
    )


def pool_columns(images: Mapping[str, NDArray]) -> dict[str, Any]:
    """The scores and curves of `RegionScores`, from `RegionCurves` fields stacked by image."""
    weights = images["weight"]
    covering = np.average(images["covering"], axis=0, weights=weights)
    pri, vi = images["pri"].mean(axis=0), images["vi"].mean(axis=0)
    return {
        "covering_ods": float(covering.max()),
        "covering_ois": float(np.average(images["covering"].max(axis=1), weights=weights)),
        "covering_best": float(np.average(images["covering_best"], weights=weights)),
        "pri_ods": float(pri.max()),
        "pri_ois": float(images["pri"].max(axis=1).mean()),
        "vi_ods": float(vi.min()),
        "vi_ois": float(images["vi"].min(axis=1).mean()),
        "covering": covering,
        "pri": pri,
        "vi": vi,
    }


def _best_scores(image: RegionCurves) -> ImageRegionScores:
    best = image.covering.argmax()
    at_best = image.thresholds[best], image.covering[best], image.reverse_covering[best]
    return ImageRegionScores(*map(float, (*at_best, image.pri.max(), image.vi.min())))
