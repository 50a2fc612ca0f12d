"""Two baselines: GrabCut, which knows no shape, and the mean mask, which knows nothing else."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import cv2
import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import check_image, check_sequence, require
from learnseg.features.geometry import Box, pixel_spans
from learnseg.persistence import Saveable
from learnseg.pixels.input_format import InputFormat
from learnseg.segmenters.base import Patch, Segmenter
from learnseg.segmenters.objects import fingerprints_of, have_windows, training_objects
from learnseg.segmenters.windows import CanonicalWindow, widened

# The background that GrabCut sees, as shares of the window's width and height.
_MARGINS = (0.2, 0.12)
# The share of each side that is taken for background when the window leaves none.
_RIM = 0.04
_CELLS = 8192


class GrabCut(Segmenter):
    """OpenCV's GrabCut, started from the window.

    It sees the window with a margin of 20% sideways and 12% up and down. If the window covers the
    image, a 4% border is the background. Its probabilities are 0 or 1.

    Parameters
    ----------
    n_iterations : int, default 5
        The rounds of fitting the colour models and cutting.
    n_jobs : int or None, default -1
        How many windows are segmented at once; -1 for every core.

    References
    ----------
    C. Rother, V. Kolmogorov and A. Blake, "GrabCut: interactive foreground extraction using
    iterated graph cuts", SIGGRAPH 2004.

    Examples
    --------
    >>> image = np.zeros((40, 40, 3), np.uint8)
    >>> image[15:25, 15:25] = 200, 40, 40
    >>> int(GrabCut().segment(image, (10, 10, 30, 30)).sum())
    100
    """

    def __init__(self, n_iterations: int = 5, n_jobs: int | None = -1) -> None:
        self.n_iterations = n_iterations
        self.n_jobs = n_jobs

    def fit(self, inputs: Sequence[Any], masks: Any = None) -> Self:
        """Do nothing: there is nothing to learn."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def prepare_image(self, image: Any) -> np.ndarray:
        check_scalar(self.n_iterations, "n_iterations", Integral, min_val=1)
        return InputFormat(3, None).prepare(image)

    def predict_patch(self, pixels: np.ndarray, window: Box) -> Patch:
        rows, columns = pixel_spans(widened(window, *_MARGINS), pixels.shape)
        crop, top, left = np.ascontiguousarray(pixels[rows, columns]), rows.start, columns.start
        x0, y0, x1, y1 = (np.rint(window) - (left, top) * 2).clip(0).astype(int)
        labels = np.full(crop.shape[:2], cv2.GC_BGD, np.uint8)
        labels[y0:y1, x0:x1] = cv2.GC_PR_FGD
        if labels.all():
            down, across = np.rint(np.multiply(labels.shape, _RIM)).clip(1).astype(int)
            labels = np.full_like(labels, cv2.GC_BGD)
            labels[down:-down, across:-across] = cv2.GC_PR_FGD
        if labels.any():
            cv2.setRNGSeed(0)  # For its k-means. Each thread has its own generator.
            models, unused = np.zeros((2, 1, 65)), (0, 0, 0, 0)
            cv2.grabCut(
                crop, labels, unused, models[0], models[1], self.n_iterations, cv2.GC_INIT_WITH_MASK
            )
        return Patch(top, left, (labels == cv2.GC_PR_FGD).astype(np.float32))


class MeanMask(Segmenter, Saveable):
    """The mean of the training masks, stretched to the window. It never looks at the pixels.

    Parameters
    ----------
    n_jobs : int or None, default -1
        How many windows are segmented at once; -1 for every core.

    Attributes
    ----------
    frame_ : CanonicalWindow
        The grid to which windows and their margins are stretched.
    mean_ : float32 array of the grid's shape
        The share of the training objects that cover each cell.

    Examples
    --------
    >>> mask = np.pad(np.ones((10, 10), bool), 15)
    >>> model = MeanMask().fit([(mask, (15, 15, 25, 25))], [mask])
    >>> model.score([(mask, (15, 15, 25, 25))], [mask])
    1.0
    """

    stored_name = "MeanMask"
    fitted_attributes = ("frame_", "mean_")

    def __init__(self, n_jobs: int | None = -1) -> None:
        self.n_jobs = n_jobs

    def fit(self, inputs: Sequence[Any], masks: Sequence[Any]) -> Self:
        """Average the objects' masks.

        Parameters
        ----------
        inputs : sequence of images or (image, window) pairs
        masks : sequence of (H, W) arrays

        Returns
        -------
        self
        """
        inputs = check_sequence(inputs, "inputs")
        objects, _ = training_objects(inputs, masks)
        grid = CanonicalWindow.around([one.window for one in objects], _CELLS)
        total = sum((grid.crop(one.mask, one.window) for one in objects), np.zeros(grid.shape))
        self.frame_, self.mean_ = grid, (total / len(objects)).clip(0, 1).astype(np.float32)
        self.seen_, self.needs_window_ = fingerprints_of(objects), have_windows(inputs)
        return self

    def check_fitted_state(self) -> None:
        fits = isinstance(self.frame_, CanonicalWindow) and self.mean_.shape == self.frame_.shape
        require(fits and ((self.mean_ >= 0) & (self.mean_ <= 1)).all(), "bad mean mask")

    def prepare_image(self, image: Any) -> np.ndarray:
        check_is_fitted(self)
        return check_image(image)

    def predict_patch(self, pixels: np.ndarray, window: Box) -> Patch:
        return Patch(*self.frame_.roi(window).paste(self.mean_, pixels.shape))
