"""The base of the object segmenters, and the masks and instance maps that they give."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import check_sequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.features.geometry import Box
from learnseg.fingerprints import check_score
from learnseg.metrics.masks import mask_iou
from learnseg.pixels.input_format import InputFormat
from learnseg.segmenters.objects import check_pairing, images_of, naming_object, object_mask
from learnseg.segmenters.windows import check_window, check_windows, split_input

# The probability that a contested pixel loses by lying at a window's side and not at its centre.
_OFF_CENTRE = 0.25


class Segmenter(BaseEstimator, ABC):
    """The base of the object segmenters, and of your own.

    A subclass writes `predict_patch`, and gets every other method from it. If it learns, its `fit`
    calls `training_objects` and keeps the format that this returns as `input_format_`. If it does
    not, it writes `prepare_image` too. A window is `(x0, y0, x1, y1)` in pixels, half-open, and may
    stick out of the image.

    Attributes
    ----------
    input_format_ : InputFormat
        The training images' channels and range of values.
    needs_window_ : bool
        Whether it learned from tight windows, so that a whole image cannot stand in for one.
    n_jobs : int or None
        How many windows are segmented at once: one, unless the subclass has this parameter.

    Examples
    --------
    >>> from learnseg.segmenters import training_objects
    >>> class Bright(Segmenter):
    ...     def fit(self, inputs, masks):
    ...         objects, self.input_format_ = training_objects(inputs, masks)
    ...         self.level_ = min(one.pixels[one.mask].min() for one in objects)
    ...         return self
    ...
    ...     def predict_patch(self, pixels, window):
    ...         left, top, right, bottom = np.clip(window, 0, None).astype(int)
    ...         return Patch(top, left, pixels[top:bottom, left:right, 0] >= self.level_)
    >>> mask = np.pad(np.ones((4, 4), bool), 3)
    >>> image = mask * np.uint8(200)
    >>> Bright().fit([image], [mask]).score([(image, (2, 2, 9, 9))], [mask])
    1.0
    """

    n_jobs: int | None = 1
    input_format_: InputFormat
    needs_window_ = False

    @abstractmethod
    def predict_patch(self, pixels: np.ndarray, window: Box) -> "Patch":
        """Return the object's probabilities around one window. Threads call this at once.

        Parameters
        ----------
        pixels : (H, W, C) uint8 array
            From `prepare_image`.
        window : (x0, y0, x1, y1)
            Four floats that `check_window` has passed.

        Returns
        -------
        Patch
        """

    def prepare_image(self, image: Any) -> np.ndarray:
        """Return an image as `predict_patch` takes it, once for all its windows.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array

        Returns
        -------
        (H, W, C) uint8 array
            In the training images' channels and range.
        """
        check_is_fitted(self, "input_format_")
        return self.input_format_.prepare(image)

    def segment(self, image: Any, window: Any = None) -> np.ndarray:
        """Return the object in a window of one image.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        window : (x0, y0, x1, y1), optional
            Without one, a model that can `find` objects returns them all, and one that needs
            windows refuses. Any other takes the whole image as the window.

        Returns
        -------
        (H, W) bool array
        """
        pixels = self.prepare_image(image)
        return self._patch(pixels, window).whole_mask(pixels.shape)

    def segment_proba(self, image: Any, window: Any = None) -> np.ndarray:
        """Return each pixel's probability of being the object's, which `segment` cuts at 0.5.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        window : (x0, y0, x1, y1), optional
            As in `segment`.

        Returns
        -------
        (H, W) float32 array
        """
        pixels = self.prepare_image(image)
        return self._patch(pixels, window).whole_map(pixels.shape)

    def segment_patches(self, image: Any, windows: Any) -> Iterator["Patch"]:
        """Yield each window's own `Patch`, in order. They may overlap.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        windows : sequence of (x0, y0, x1, y1)
            At most 10,000.

        Returns
        -------
        iterator of Patch
        """
        pixels = self.prepare_image(image)
        return self._patches(pixels, check_windows(windows, pixels.shape))

    def segment_instances(self, image: Any, windows: Any, scores: Any = None) -> np.ndarray:
        """Return the objects in several windows of one image.

        A pixel that several objects claim goes to the one that is surest of it and in whose window
        it lies most centrally; on a tie, to the first.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        windows : sequence of (x0, y0, x1, y1)
            At most 10,000.
        scores : sequence of float, optional
            A detector's confidences. They add to the claims, so a weak duplicate takes nothing.

        Returns
        -------
        (H, W) int32 array
            0 for the background, and k for the k-th window.
        """
        pixels = self.prepare_image(image)
        boxes = check_windows(windows, pixels.shape)
        return instance_map(self._patches(pixels, boxes), boxes, scores, pixels.shape)

    def predict(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """Return `segment` of each of several inputs.

        Parameters
        ----------
        inputs : sequence of images or (image, window) pairs

        Returns
        -------
        list of (H, W) bool arrays
        """
        return [mask for mask, _ in self._segment_each(check_sequence(inputs, "inputs"))]

    def score(
        self, inputs: Sequence[Any], masks: Sequence[Any], *, allow_seen: bool = False
    ) -> float:
        """Return the mean intersection over union. Two empty masks score 1.

        Parameters
        ----------
        inputs : sequence of images or (image, window) pairs
        masks : sequence of (H, W) arrays
            Each input's object. Of instance ids, it is the one that best fits the window.
        allow_seen : bool, default False
            Give a score, with no warning, on images that the model learned from. Otherwise one on
            a shipped model's training images is refused.

        Returns
        -------
        float
        """
        inputs, masks = check_pairing(inputs, masks)
        overlaps = []
        for index, (found, window) in enumerate(self._segment_each(inputs)):
            with naming_object(index):
                truth = object_mask(masks[index], window, found.shape)
            overlaps.append(mask_iou(found, truth))
        check_score(self, images_of(inputs), allow_seen)
        return float(np.mean(overlaps))

    def _window(self, window: Any, shape: tuple[int, ...]) -> Box:
        """Check a window, or let the whole image stand in for it if this model allows that."""
        if window is None and self.needs_window_:
            raise ValueError(
                "this model cuts an object out of a window, and none was given; for an object "
                f"that fills the image, give the window (0, 0, {shape[1]}, {shape[0]})"
            )
        return check_window(window, shape)

    def _patch(self, pixels: np.ndarray, window: Any) -> "Patch":
        return self.predict_patch(pixels, self._window(window, pixels.shape))

    def _patches(self, pixels: np.ndarray, windows: list[Box]) -> Iterator["Patch"]:
        n_jobs = self.n_jobs if len(windows) > 1 else 1
        return thread_map(lambda window: self.predict_patch(pixels, window), windows, n_jobs)

    def _segment_each(self, inputs: Sequence[Any]) -> Iterator[tuple[np.ndarray, Any]]:
        def segment(index: int) -> tuple[np.ndarray, Any]:
            image, window = split_input(inputs[index])
            with naming_object(index):
                return self.segment(image, window), window

        results = thread_map(segment, range(len(inputs)), self.n_jobs)
        yield from track(results, "Segmenting", len(inputs))


@dataclass(frozen=True, eq=False)
class Patch:
    """An object's probabilities in a rectangle inside the image. They are 0 elsewhere.

    Parameters
    ----------
    top, left : int
        The image's row and column of the first value.
    values : (h, w) array
        From 0 to 1. Those over 0.5 are the object's.

    Examples
    --------
    >>> Patch(0, 1, np.array([[0.9, 0.2]])).whole_mask((1, 4)).tolist()
    [[False, True, False, False]]
    """

    top: int
    left: int
    values: np.ndarray

    def __post_init__(self) -> None:
        # A negative index would count from the image's far side.
        if min(self.top, self.left) < 0:
            raise ValueError(f"a patch must start inside the image, not at {self.top, self.left}")

    @property
    def place(self) -> tuple[slice, slice]:
        """The rows and columns of the image that it covers."""
        height, width = self.values.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    @property
    def mask(self) -> np.ndarray:
        """Which of its pixels are the object's."""
        return self.values > 0.5

    def whole_mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """The object's pixels in an image of `shape`."""
        mask = np.zeros(shape[:2], bool)
        mask[self.place] = self.mask
        return mask

    def whole_map(self, shape: tuple[int, ...]) -> np.ndarray:
        """The probabilities in an image of `shape`."""
        probabilities = np.zeros(shape[:2], np.float32)
        probabilities[self.place] = self.values
        return probabilities


def instance_map(
    patches: Iterable[Patch], windows: Sequence[Box], scores: Any, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the map that `Segmenter.segment_instances` describes."""
    scores = np.zeros(len(windows)) if scores is None else np.asarray(scores, float)
    if scores.shape != (len(windows),) or not np.isfinite(scores).all():
        raise ValueError(f"scores must be one finite number for each of {len(windows)} windows")
    instances, strongest = np.zeros(shape[:2], np.int32), np.zeros(shape[:2], np.float32)
    for index, patch in enumerate(patches):
        claim = _claim(patch, windows[index]) + np.float32(scores[index])
        owners, rivals = instances[patch.place], strongest[patch.place]
        won = patch.mask & ((owners == 0) | (claim > rivals))
        owners[won], rivals[won] = index + 1, claim[won]
    return instances


def _claim(patch: Patch, window: Box) -> np.ndarray:
    """A patch's probabilities, lowered with the distance from its window's centre."""
    x0, y0, x1, y1 = window
    rows, columns = np.ogrid[patch.place]
    y, x = (2 * rows + 1 - y0 - y1) / (y1 - y0), (2 * columns + 1 - x0 - x1) / (x1 - x0)
    return patch.values - _OFF_CENTRE * ((y**2).astype(np.float32) + (x**2).astype(np.float32))
