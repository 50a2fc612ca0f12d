"""What every object segmenter offers, given its probabilities around one window."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import check_sequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.pixels.input_format import InputFormat
from learnseg.segmenters.boxes import Box
from learnseg.segmenters.instances import instance_map
from learnseg.segmenters.objects import check_pairing, naming_object, object_mask
from learnseg.segmenters.windows import check_window, check_windows, split_input


@dataclass(frozen=True, eq=False)
class Patch:
    """An object's float32 probabilities in a rectangle inside the image. They are 0 elsewhere."""

    top: int
    left: int
    values: np.ndarray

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


class Segmenter(BaseEstimator, ABC):
    """The base of the object segmenters.

    A window is `(x0, y0, x1, y1)` in pixels, half-open, and may stick out of the image.
    """

    n_jobs: int | None
    input_format_: InputFormat

    @abstractmethod
    def _patch(self, pixels: np.ndarray, window: Box) -> Patch:
        """Segment one checked window of a prepared image. Several threads call this at once."""

    def _prepare(self, image: Any) -> np.ndarray:
        """Return the image as `(H, W, C)` uint8."""
        check_is_fitted(self, "input_format_")
        return self.input_format_.prepare(image)

    def segment(self, image: Any, window: Any = None) -> np.ndarray:
        """Return the object in a window of one image.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        window : (x0, y0, x1, y1), optional
            By default the whole image.

        Returns
        -------
        (H, W) bool array
        """
        pixels = self._prepare(image)
        return self._patch(pixels, check_window(window, pixels.shape)).whole_mask(pixels.shape)

    def segment_proba(self, image: Any, window: Any = None) -> np.ndarray:
        """Return each pixel's float32 probability of being the object's, as `segment` cuts it."""
        pixels = self._prepare(image)
        return self._patch(pixels, check_window(window, pixels.shape)).whole_map(pixels.shape)

    def segment_patches(self, image: Any, windows: Any) -> Iterator[Patch]:
        """Yield each window's own `Patch`, in order. They may overlap."""
        pixels = self._prepare(image)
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
        pixels = self._prepare(image)
        boxes = check_windows(windows, pixels.shape)
        return instance_map(self._patches(pixels, boxes), boxes, scores, pixels.shape)

    def predict(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """Return `segment` of each image or `(image, window)` pair in a sequence."""
        return [mask for mask, _ in self._segment_each(check_sequence(inputs, "inputs"))]

    def score(self, inputs: Sequence[Any], masks: Sequence[Any]) -> float:
        """Return the mean intersection over union. Two empty masks score 1."""
        inputs, masks = check_pairing(inputs, masks)
        overlaps = []
        for index, (found, window) in enumerate(self._segment_each(inputs)):
            with naming_object(index):
                truth = object_mask(masks[index], window, found.shape)
            union = np.count_nonzero(found | truth)
            overlaps.append(np.count_nonzero(found & truth) / union if union else 1.0)
        return float(np.mean(overlaps))

    def _patches(self, pixels: np.ndarray, windows: list[Box]) -> Iterator[Patch]:
        n_jobs = self.n_jobs if len(windows) > 1 else 1
        return thread_map(lambda window: self._patch(pixels, window), windows, n_jobs)

    def _segment_each(self, inputs: Sequence[Any]) -> Iterator[tuple[np.ndarray, Any]]:
        def segment(index: int) -> tuple[np.ndarray, Any]:
            image, window = split_input(inputs[index])
            with naming_object(index):
                return self.segment(image, window), window

        results = thread_map(segment, range(len(inputs)), self.n_jobs)
        yield from track(results, "Segmenting", len(inputs))
