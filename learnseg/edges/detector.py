"""What every boundary detector offers, given its soft map of one image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import cv2
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import check_image, check_sequence, is_lazy, require
from learnseg._parallel import thread_count, thread_map
from learnseg._progress import track
from learnseg.edges.training import LabelledImages
from learnseg.features import normal_orientation, suppress
from learnseg.features.enlarging import enlarge_lines
from learnseg.features.geometry import budget_zoom, enlarge_and_snap, zoomed
from learnseg.fingerprints import check_score
from learnseg.labels import AREA_TARGETS, TARGETS
from learnseg.metrics import evaluate_areas, evaluate_boundaries
from learnseg.persistence import Saveable
from learnseg.pixels.blocks import for_blocks, map_whole
from learnseg.pixels.input_format import InputFormat

# An image that would shrink by less than this is near enough to the working size.
_LEAST_REDUCTION = 0.75
_LEAST_SIZE = 4096  # Under this, a side was surely meant.


class Detector(BaseEstimator, ABC):
    """The base of every boundary detector, and of your own.

    Write `soft_map`, and get `detect`, `analyze`, `predict` and `score`. Override `thin_map` to
    thin in another way, and `fit` to learn. As in scikit-learn, `fit` returns the detector and
    keeps what it learned in attributes that end in an underscore. `score` reads labels as
    `target_` says, if there is one.

    Examples
    --------
    >>> from skimage import data, filters
    >>> class Scharr(Detector):
    ...     def soft_map(self, image, n_jobs):
    ...         return filters.scharr(image)
    >>> Scharr().detect(data.camera()).shape
    (512, 512)
    """

    n_jobs: int | None = None

    @abstractmethod
    def soft_map(self, image: Any, n_jobs: int | None) -> np.ndarray:
        """Return the boundary strength of each pixel, before thinning.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
            As the caller passed it.
        n_jobs : int or None
            The threads that this one image may use.

        Returns
        -------
        (H, W) array in [0, 1]
        """

    def thin_map(self, image: Any, soft: np.ndarray) -> np.ndarray:
        """Keep only the crests of a soft map, by non-maximum suppression.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        soft : (H, W) float32 array
            The image's `soft_map`.

        Returns
        -------
        (H, W) float32 array in [0, 1]
        """
        return suppress(soft, fade=2)

    def fit(
        self, images: Sequence[Any], labels: Any = None, ignore: Sequence[Any] | None = None
    ) -> Self:
        """Return the detector as it is: it has nothing to learn."""
        return self

    def detect(self, image: Any, thin: bool = True) -> np.ndarray:
        """Return the boundary strength of each pixel of one image.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        thin : bool, default True
            Keep only the crest of each line. A model of areas is never thinned.

        Returns
        -------
        (H, W) float32 array in [0, 1]
            For a Dask array, a lazy Dask array.
        """
        if is_lazy(image):
            return for_blocks(self, image)._lazy_map(image, thin)
        return self._maps(image, self.n_jobs, "thin" if thin else "soft")[0]

    def analyze(self, image: Any) -> "BoundaryAnalysis":
        """Return the thin map, the soft map and the orientation of one image.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array

        Returns
        -------
        BoundaryAnalysis
        """
        return BoundaryAnalysis(*self._maps(image, self.n_jobs, "thin", "soft", "orientation"))

    def predict(self, images: Sequence[Any]) -> list[np.ndarray]:
        """Return `detect` of each image.

        Parameters
        ----------
        images : sequence of (H, W) or (H, W, C) arrays
            It may load lazily.

        Returns
        -------
        list of (H, W) float32 arrays
        """

        def detect(image: Any, n_jobs: int | None) -> np.ndarray:
            return self._maps(image, n_jobs, "thin")[0]

        return detect_each(detect, check_sequence(images, "images"), self.n_jobs)

    def score(
        self,
        images: Sequence[Any],
        labels: Sequence[Any],
        ignore: Sequence[Any] | None = None,
        *,
        allow_seen: bool = False,
    ) -> float:
        """Return the Berkeley benchmark's ODS, or pixel F1 at 0.5 for a model of areas.

        Parameters
        ----------
        images : sequence of (H, W) or (H, W, C) arrays
        labels : sequence
            For each image an `(H, W)` array, or a list with one for each annotator.
        ignore : sequence, optional
            For each image None, or a mask of the pixels to leave out.
        allow_seen : bool, default False
            Give a score, with no warning, on images that the model learned from. Otherwise one on
            a shipped model's training images is refused.

        Returns
        -------
        float
        """
        images = check_sequence(images, "images")
        maps, target = self.predict(images), getattr(self, "target_", "auto")
        check_score(self, images, allow_seen)
        if target in AREA_TARGETS:
            return evaluate_areas(maps, labels, ignore=ignore, target=target).f1
        return evaluate_boundaries(
            maps, labels, ignore=ignore, target=target, n_jobs=self.n_jobs
        ).ods

    def working_zoom(self, shape: tuple[int, ...]) -> float:
        """Return the zoom, at most 1, at which an image of `shape` is detected."""
        return 1.0

    def __sklearn_is_fitted__(self) -> bool:
        return type(self).fit is Detector.fit or any(name.endswith("_") for name in vars(self))

    def _maps(self, image: Any, n_jobs: int | None, *names: str) -> list[np.ndarray]:
        """Return those of the maps "thin", "soft" and "orientation" that are named."""
        soft = self._checked_soft_map(image, n_jobs)
        makers = {
            "thin": lambda: self.thin_map(image, soft),
            "soft": lambda: soft,
            "orientation": lambda: normal_orientation(soft),
        }
        return [makers[name]() for name in names]

    def _lazy_map(self, image: Any, thin: bool, reason: str = "") -> Any:
        reason = reason or f"{type(self).__name__} needs it whole; use BEL or SemanticSegmenter"
        return map_whole(lambda whole: self.detect(whole, thin), image, reason)

    def _checked_soft_map(self, image: Any, n_jobs: int | None) -> np.ndarray:
        soft = np.asarray(self.soft_map(image, n_jobs), np.float32)
        hook = f"{type(self).__name__}.soft_map"
        require(soft.ndim == 2, f"{hook} must return an (H, W) map, not shape {soft.shape}")
        require(0 <= soft.min() <= soft.max() <= 1, f"{hook} must return values from 0 to 1")
        return soft


class LearnedDetector(Detector, Saveable):
    """A detector that learns from labelled images, and never ignores a change made since."""

    working_size: int | str | None = "auto"
    # Set only where the training images are known to be whole photographs of that size.
    working_size_: int | None = None

    def working_zoom(self, shape: tuple[int, ...]) -> float:
        """Return the zoom, at most 1, at which an image of `shape` is detected."""
        size = self.working_size_ if self.working_size == "auto" else self.working_size
        if not isinstance(size, Integral):
            return 1.0
        # A panorama is several photographs side by side, not one that is finer.
        short, long = sorted(shape[:2])
        zoom = budget_zoom((short, min(long, 2 * short)), int(size))
        return zoom if zoom < _LEAST_REDUCTION else 1.0

    def _maps(self, image: Any, n_jobs: int | None, *names: str) -> list[np.ndarray]:
        checked = check_image(image)
        if (zoom := self.working_zoom(checked.shape)) == 1:
            return super()._maps(checked if np.ma.is_masked(image) else image, n_jobs, *names)
        pixels = self._prepare(checked)
        # A model with a range of its own must get the values in their own units.
        source = checked.astype(np.float32) if self.input_format_.window else pixels
        small = zoomed(source, zoom).astype(checked.dtype if source is not pixels else np.uint8)
        thin, soft, angles = super()._maps(small, n_jobs, "thin", "soft", "orientation")
        size = pixels.shape[1::-1]
        makers = {
            "thin": lambda: enlarge_lines(thin, soft, pixels),
            "soft": lambda: cv2.resize(soft, size, interpolation=cv2.INTER_CUBIC).clip(0, 1),
            "orientation": lambda: cv2.resize(angles, size, interpolation=cv2.INTER_NEAREST_EXACT),
        }
        if self.target_ in AREA_TARGETS:
            makers["thin"] = makers["soft"] = lambda: enlarge_and_snap(soft, pixels, 1 / zoom)
        return [makers[name]() for name in names]

    def check_parameters(self) -> None:
        """Raise ValueError for a parameter of the wrong kind or out of range."""
        require(
            self.working_size == "auto" or _is_size(self.working_size),
            f'working_size must be "auto", None, or a number of pixels from {_LEAST_SIZE:,}, such '
            f"as 640 * 480; not {self.working_size!r}",
        )

    def check_fitted_state(self) -> None:
        """Raise ValueError if the attributes that a file gave do not go together."""
        require(_is_size(self.working_size_), "bad working size")
        require(self.target_ in TARGETS, "unknown target")
        require(isinstance(self.input_format_, InputFormat), "bad input format")

    def _record_fit(self, data: LabelledImages) -> None:
        self.target_, self.input_format_ = data.target, data.input_format
        self.seen_ = data.fingerprints
        self.working_size_ = None

    def _prepare(self, image: Any) -> np.ndarray:
        """Check that the model is ready, and return the image as `(H, W, C)` uint8."""
        self._check_ready()
        return self.input_format_.prepare(image)

    def _check_ready(self) -> None:
        check_is_fitted(self)
        self.check_parameters()
        self.check_unchanged()

    def adjustable_parameters(self) -> set[str]:
        """The parameters that may change on this fitted model."""
        return {"n_jobs", "cache", "working_size"}


def _is_size(size: object) -> bool:
    return size is None or (isinstance(size, Integral) and int(size) >= _LEAST_SIZE)


@dataclass(frozen=True)
class BoundaryAnalysis:
    """Three `(H, W)` float32 maps of one image.

    Attributes
    ----------
    boundaries
        What `detect` returns.
    soft
        The same before thinning.
    orientation
        The direction across the boundary, in radians from the column axis toward the row axis, in
        [0, π): 0 for a vertical line and π/2 for a horizontal one.

    Examples
    --------
    >>> from learnseg import Sobel
    >>> found = Sobel().analyze(np.tri(20))
    >>> found.boundaries.shape == found.soft.shape == found.orientation.shape
    True
    """

    boundaries: np.ndarray
    soft: np.ndarray
    orientation: np.ndarray


def detect_each(
    detect: Callable[[Any, int | None], np.ndarray], items: Sequence[Any], n_jobs: int | None
) -> list[np.ndarray]:
    """Return `detect(item, threads)` of each item. With few items, each gets all the threads."""
    over_items, in_item = (n_jobs, 1) if len(items) >= thread_count(n_jobs) else (1, n_jobs)
    maps = thread_map(lambda index: detect(items[index], in_item), range(len(items)), over_items)
    return list(track(maps, "Detecting", len(items)))
