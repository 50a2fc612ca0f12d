"""Each kind of model as a function of one image, which a cluster's workers can run too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from learnseg import finding, segmenters
from learnseg._checks import is_lazy
from learnseg.cli.options import Format
from learnseg.cli.windows import window_error
from learnseg.grouping import segment_regions
from learnseg.grouping.hierarchy import FULL_SIZE
from learnseg.io.coco import coco_result, encode_mask
from learnseg.io.orientation import as_stored
from learnseg.io.outputs import Row
from learnseg.io.windows import Detection
from learnseg.labels import AREA_TARGETS

if TYPE_CHECKING:
    from learnseg.segmenters import Patch


@dataclass
class Prediction:
    """What a model found in one image.

    Attributes
    ----------
    map : (H, W) array
        Strengths from 0 to 1, a mask, instance ids, or indices of classes.
    probabilities : (H, W) or (H, W, K) float32 array, if they were asked for
    ucm2 : (2H + 1, 2W + 1) array, if it was asked for
    entries : list of dict, or None
        COCO results, if they cannot be told from the map.
    categories : dict
        The class of each instance that has one.
    empty : list of str
        The windows in which there is nothing.
    errors : list of str
        Why windows were left out.
    """

    map: np.ndarray
    probabilities: np.ndarray | None = None
    ucm2: np.ndarray | None = None
    entries: list[Row] | None = None
    categories: dict[int, str] = field(default_factory=dict)
    empty: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Predictor:
    """A model, and whether its probabilities are wanted."""

    model: Any
    probabilities: bool

    @property
    def links(self) -> bool:
        """Whether each slice of a stack numbers its instances afresh."""
        return False

    @property
    def classes(self) -> Any:
        """The `Classes` that the map holds indices of, or None."""
        return None

    def __call__(self, image: np.ndarray, source: Path, windows: Sequence[Detection]) -> Prediction:
        raise NotImplementedError


@dataclass(frozen=True)
class Strengths(Predictor):
    """A detector of boundaries or of areas."""

    CUT_FORMATS = frozenset({Format.MASK, Format.OVERLAY, Format.COCO, Format.CSV})

    thin: bool
    regions: bool
    threshold: float

    @property
    def finds_areas(self) -> bool:
        return getattr(self.model, "target_", "lines") in AREA_TARGETS

    def __call__(self, image: np.ndarray, source: Path, windows: Sequence[Detection]) -> Prediction:
        found = self.model.detect(image, thin=self.thin and not self.regions)
        if not self.regions:
            return Prediction(found, found)
        hierarchy = segment_regions(found, FULL_SIZE / self.model.working_zoom(found.shape) ** 2)
        return Prediction(hierarchy.boundaries, hierarchy.boundaries, hierarchy.ucm2)


class ClassMaps(Predictor):
    """A model that gives each pixel a class."""

    @property
    def classes(self) -> Any:
        return self.model.legend_

    def __call__(self, image: np.ndarray, source: Path, windows: Sequence[Detection]) -> Prediction:
        if self.probabilities or is_lazy(image) or self.classes.values.ndim == 2:
            probabilities = self.model.segment_proba(image)
            indices = probabilities.argmax(axis=2).astype(np.int16)
            return Prediction(indices, probabilities if self.probabilities else None)
        indices = np.searchsorted(self.classes.values, self.model.segment(image))
        return Prediction(indices.astype(np.int16))


class InstanceMaps(Predictor):
    """A model that finds every object with no windows."""

    @property
    def links(self) -> bool:
        return True

    def __call__(self, image: np.ndarray, source: Path, windows: Sequence[Detection]) -> Prediction:
        probabilities = self.model.segment_proba(image) if self.probabilities else None
        return Prediction(self.model.segment(image), probabilities)


@dataclass(frozen=True)
class WindowMasks(Predictor):
    """A model of the object in a window. Maps are `numbered` by window, or else are masks."""

    numbered: bool
    coco: bool
    renumbered: bool

    @property
    def links(self) -> bool:
        return self.renumbered

    def __call__(self, image: np.ndarray, source: Path, windows: Sequence[Detection]) -> Prediction:
        errors = [window_error(one, image.shape) for one in windows]
        good = {k: one for k, one in enumerate(windows, 1) if errors[k - 1] is None}
        asked: list[Any] = [one.window for one in good.values()]
        if not windows and not self.numbered:
            good, asked = {1: Detection("", "", segmenters.check_window(None, image.shape))}, [None]
        entries, empty = [], []
        surest = np.zeros(image.shape[:2], np.float32) if self.probabilities else None

        def patches() -> Iterator["Patch"]:
            found = self.model.segment_patches(image, asked)
            for (number, detection), patch in zip(good.items(), found, strict=True):
                if self.coco:
                    entries.append(_coco_entry(detection, patch, source, image.shape))
                if surest is not None:
                    np.maximum(surest[patch.place], patch.values, out=surest[patch.place])
                if self.numbered and not patch.mask.any():
                    empty.append(f"window {number} of {source.name}")
                yield patch

        boxes = [segmenters.check_window(window, image.shape) for window in asked]
        scores = [1.0 if one.score is None else one.score for one in good.values()]
        # A bad window keeps its number, so that the others' still match the file.
        numbers = np.array([0, *good], np.min_scalar_type(max(good, default=0)))
        ids = numbers[segmenters.base.instance_map(patches(), boxes, scores, image.shape)]
        named = {k: one.category or one.category_id for k, one in good.items() if one.category_keys}
        return Prediction(
            ids if self.numbered else ids > 0,
            surest,
            entries=entries,
            categories={number: str(name) for number, name in named.items()},
            empty=empty,
            errors=[error for error in errors if error],
        )


@dataclass(frozen=True)
class FoundObjects(Predictor):
    """A model that finds the objects of its class. Maps number them from the best.

    `listed` gives the images' ids in an annotation file, and `plain` stands for any other image.
    """

    min_score: float | None
    listed: Mapping[Path, Detection]
    plain: Detection

    @property
    def links(self) -> bool:
        return True

    def __call__(self, image: np.ndarray, source: Path, windows: Sequence[Detection]) -> Prediction:
        entry = replace(
            self.listed.get(source, self.plain), window=segmenters.check_window(None, image.shape)
        )
        if error := window_error(entry, image.shape):
            raise ValueError(error)
        found = self.model.find(image, self.min_score)
        ids, entries = np.zeros(image.shape[:2], np.min_scalar_type(len(found))), []
        for number, one in enumerate(found, 1):
            ids[one.patch.place][one.patch.mask] = number
            scored = replace(entry, window=one.window, score=round(one.score, 6))
            entries.append(
                _coco_entry(scored, one.patch, source, ids.shape) | {"instance_id": number}
            )
        probabilities = (
            finding.segmenter.joint_probabilities(found, ids.shape) if self.probabilities else None
        )
        return Prediction(ids, probabilities, entries=entries)


def _coco_entry(detection: Detection, patch: "Patch", source: Path, shape: tuple[int, ...]) -> Row:
    if detection.turned is None:
        return coco_result(detection, source, encode_mask(patch.mask, patch.top, patch.left, shape))
    # COCO's tools compare results with the annotation file, so these go the same way up.
    orientation, listed = detection.turned
    mask = as_stored(patch.whole_mask(shape), orientation)
    return coco_result(listed, source, encode_mask(mask, 0, 0, mask.shape))
