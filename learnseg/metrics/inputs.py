"""Pairing predictions with truths and ignore masks, and checking them before they are scored."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg.io import (
    list_files,
    read_prediction,
    read_regions,
)
from learnseg.io.label_folders import open_labels, prediction_canvases, read_area_prediction
from learnseg.io.matlab import is_matlab
from learnseg.io.predictions import as_soft_map as as_soft_map
from learnseg.labels import (
    AREA_TARGETS,
    LabelOptions,
    interpret_labels,
)
from learnseg.labels.predictions import area_maps
from learnseg.labels.sets import cleaned_set, survey_labels
from learnseg.metrics.protocols import THINNED, Protocol

_STRONG = 0.25  # Of the map's peak: fainter pixels say little about a line's width.
# The share of strong pixels that start a solid 2×2 block is about 1 − 1/width for wide lines.
_SOLID_SHARE = 0.4
_FAINT_PEAK = 0.1


class BoundaryMapWarning(UserWarning):
    """The maps can be scored, but probably are not what the benchmark expects."""


class MapTraits(NamedTuple):
    """What the warnings need to know about one map."""

    peak: float
    stretched: bool  # Integers 0 and 1, read as absent and certain.
    inverted: bool
    thick: bool


def map_traits(prediction: ArrayLike, soft_map: NDArray) -> MapTraits:
    """Describe `soft_map`, which `as_soft_map` made from `prediction`."""
    stored = np.asarray(prediction)
    peak = float(soft_map.max())
    strong = soft_map > _STRONG * peak
    solid = strong[1:] & strong[:-1]
    solid = solid[:, 1:] & solid[:, :-1]
    return MapTraits(
        peak=peak,
        stretched=stored.dtype.kind in "ui" and stored.max() == 1,
        inverted=bool(np.count_nonzero(soft_map > 0.5) > soft_map.size / 2),
        thick=bool(np.count_nonzero(solid) > _SOLID_SHARE * np.count_nonzero(strong)),
    )


def look_thick(traits: Iterable[MapTraits]) -> bool:
    """Whether most of a method's maps are thick, leaving the blank ones aside."""
    votes = [trait.thick and not trait.inverted for trait in traits if trait.peak > 0]
    return sum(votes) > len(votes) / 2


def warn_about_truth(protocol: Protocol, thick: bool) -> None:
    """Warn if thick truth was scored as stored."""
    if thick and not protocol.thin_truth:
        warnings.warn(
            "the truth has thick lines, which a named protocol scores as stored, so thin maps "
            f"cannot reach full recall; to thin them, add {THINNED} to the protocol's name",
            BoundaryMapWarning,
            stacklevel=4,
        )


def warn_about_maps(traits: dict[str, MapTraits]) -> None:
    """Warn once for each kind of likely mistake in a set of maps, given by name."""

    def warn(names: Sequence[str], message: str) -> None:
        which = f"{len(names)} of {len(traits)} maps (first: {names[0]})"
        warnings.warn(f"{which} {message}", BoundaryMapWarning, stacklevel=5)

    marked = [name for name, trait in traits.items() if trait.peak > 0]
    inverted = [name for name in marked if traits[name].inverted]
    stretched = [name for name in marked if traits[name].stretched]
    peak = max((trait.peak for trait in traits.values()), default=0)
    if inverted:
        warn(inverted, "look inverted: boundaries must be bright on a dark background")
    if 0 < len(stretched) < len(marked):
        warn(stretched, "hold only the integers 0 and 1, so 1 was read as full strength there")
    if traits and not marked:
        warn(list(traits), "are blank")
    if 0 < peak < _FAINT_PEAK:
        warn(marked, f"are faint, at most {peak:.3g} of full strength: scale them to their range")


Source = Iterable[Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class ImageSet:
    """Sequences of equal length, which may load lazily."""

    names: list[str]
    origins: list[str]  # What a message calls each image.
    predictions: Sequence[Any]
    truths: Sequence[Any]
    ignore: Sequence[Any]
    target: str
    subset_of: int | None = None  # The number of truths, if some have no prediction.

    def apply(self, count: Callable[..., Any], index: int) -> Any:
        """Call `count(prediction, truth, ignore=...)` on one image, which an error then names."""
        prediction, truth, ignore = self.predictions[index], self.truths[index], self.ignore[index]
        try:
            return count(prediction, truth, ignore=ignore)
        except ValueError as error:
            raise ValueError(f"{self.origins[index]}: {error}") from error

    def count_each(self, count: Callable[[Any, Any], Any], truths: Sequence[Any]) -> list[Any]:
        """Call `count(prediction, truth)` on every image, with truths that mark their own void."""
        images = replace(self, truths=truths, ignore=[None] * len(truths))
        return [images.apply(lambda *pair, ignore: count(*pair), i) for i in range(len(truths))]


def line_up(
    predictions: Source,
    truths: Source,
    ignore: Source | None,
    target: str | None,
    read: Callable[[Any], Any] = read_prediction,
    subset: bool = False,
    options: LabelOptions | None = None,
) -> ImageSet:
    """Pair folders by their files' names, or sequences by position, and interpret the truth.

    `read` reads a prediction's file. With no `target`, the truth is left for the caller to read.
    """
    options, is_berkeley = options or LabelOptions(), False
    if isinstance(predictions, str | os.PathLike):
        if not (
            isinstance(truths, str | os.PathLike) and isinstance(ignore, str | os.PathLike | None)
        ):
            raise TypeError(
                "the predictions are a folder, so truths and ignore must be folders too"
            )
        read = read_area_prediction if target in AREA_TARGETS else read
        images, is_berkeley = _from_folders(predictions, truths, ignore, read, subset, options)
    elif subset:
        raise ValueError("subset applies to folders; of sequences, pass the items to be scored")
    else:
        images = _from_sequences(predictions, options.apply(truths), ignore)  # type: ignore[arg-type]
    # Berkeley truth is known to be lines of 0 and 1, and is slow to read twice.
    if target is None or (is_berkeley and target == "auto"):
        return replace(images, target="lines" if target else "")
    if read is read_regions:
        found = cleaned_set(survey_labels(images.truths, images.ignore, "segments", images.origins))
    else:
        found = interpret_labels(images.truths, images.ignore, target, images.origins, scoring=True)
    if target == "auto" and found.target != "lines":
        raise ValueError(
            'the truth looks like filled areas; set the target to "outline" to score their '
            'outlines, or to "lines" to thin them; to score maps of areas pixel by pixel, use '
            "--target areas, or evaluate_areas"
        )
    return replace(
        images,
        predictions=area_maps(images.predictions) if target in AREA_TARGETS else images.predictions,
        truths=found.labels,
        ignore=found.ignore or images.ignore,
        target="lines" if target == "auto" else target,
    )


def holds_matlab_truth(truths: Path) -> bool:
    """Whether this file or folder is MATLAB's, whose truth has lines as well as segmentations."""
    return any(map(is_matlab, list_files(truths) if truths.is_dir() else [truths]))


def check_same_thresholds(name: str, values: np.ndarray, other: str, others: np.ndarray) -> None:
    """Refuse to pool two images whose curves do not line up."""
    if not np.array_equal(values, others):
        raise ValueError(
            f"images {name} and {other} differ in their thresholds or segmentations "
            f"({len(values)} and {len(others)} of them)"
        )


def _from_sequences(predictions: Any, truths: Any, ignore: Any) -> ImageSet:
    maps, labels = check_sequence(predictions, "predictions"), check_sequence(truths, "truths")
    masks = [None] * len(maps) if ignore is None else check_sequence(ignore, "ignore")
    for what, items in (("truths", labels), ("ignore masks", masks)):
        if len(items) != len(maps):
            raise ValueError(f"there are {len(maps)} predictions but {len(items)} {what}")
    names = [str(index) for index in range(len(maps))]
    return ImageSet(names, [f"image {name}" for name in names], maps, labels, masks, "")


def _from_folders(
    predictions: Any, truths: Any, ignore: Any, read: Any, subset: bool, options: LabelOptions
) -> tuple[ImageSet, bool]:
    """The images, and whether their truth is all in MATLAB files."""
    canvas = prediction_canvases(Path(predictions), options.images)
    found = open_labels(predictions, truths, ignore, options, canvas, subset)
    if options.drawn_on == "stored" and not any(canvas(file).is_checked for file in found.files):
        raise ValueError(
            f"{predictions} records no rotated photograph; to turn the labels, give the "
            "photographs with --images (in Python, LabelOptions(images=...))"
        )
    # eval_bdry_img.txt numbers the images in plain alphabetical order.
    order = sorted(range(len(found.files)), key=lambda index: found.files[index].name)
    files = [found.files[index] for index in order]
    images = ImageSet(
        names=[file.stem for file in files],
        origins=[str(file) for file in files],
        predictions=LazySequence(read, files),
        truths=LazySequence(found.labels.__getitem__, order),
        ignore=[None] * len(files)
        if found.ignore is None
        else LazySequence(found.ignore.__getitem__, order),
        target="",
        subset_of=found.subset_of,
    )
    return images, found.are_matlab
