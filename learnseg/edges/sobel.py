"""Sobel's operator, the plainest baseline."""

from typing import Any

import cv2
import numpy as np

from learnseg._checks import without_alpha
from learnseg.edges.detector import FixedDetector
from learnseg.features import suppress
from learnseg.features.intensity import to_uint8
from learnseg.features.picture import brightness


class Sobel(FixedDetector):
    """The size of the 3×3 Sobel gradient of brightness, as a share of the image's largest.

    It is thinned as is customary before the benchmark: a 3×3 blur, then `suppress`.

    Parameters
    ----------
    n_jobs : int or None
        Threads, over the images of `predict`.

    Examples
    --------
    >>> step = np.repeat([[0, 0, 0, 0.5, 1, 1, 1]], 5, axis=0)
    >>> Sobel().detect(step)[2].tolist()
    [0.0, 0.0, 0.0, 0.75, 0.0, 0.0, 0.0]
    """

    def __init__(self, n_jobs: int | None = -1) -> None:
        self.n_jobs = n_jobs

    def _soft(self, image: Any, n_jobs: int | None) -> np.ndarray:
        grey = brightness(to_uint8(without_alpha(image)))
        size = np.hypot(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
        return size / max(size.max(), np.float32(1))

    def _thinned(self, image: Any, soft: np.ndarray) -> np.ndarray:
        return suppress(cv2.GaussianBlur(soft, (3, 3), 0), fade=2)
