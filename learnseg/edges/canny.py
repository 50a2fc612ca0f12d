"""Canny's detector (1986) with a soft output, so that it has a precision-recall curve."""

from typing import Any

import numpy as np

from learnseg._checks import without_alpha
from learnseg._jit import kernel
from learnseg.edges.detector import FixedDetector
from learnseg.features.gradients import derivatives, magnitude
from learnseg.features.intensity import to_uint8
from learnseg.features.picture import brightness
from learnseg.features.suppression import keep_crests

# Far below one grey level a pixel, and far above the rounding error of a flat image.
_FLAT = np.float32(1e-2)


class Canny(FixedDetector):
    """Each pixel's value is the highest upper threshold at which Canny's detector marks it.

    Thresholds are shares of the image's steepest slope of brightness.

    Parameters
    ----------
    sigma : float
        The smoothing, in pixels.
    low_ratio : float
        The lower threshold of the hysteresis, as a share of the upper.
    n_jobs : int or None
        Threads, over the images of `predict`.

    Examples
    --------
    >>> step = np.repeat([[0, 0, 0, 0, 0.5, 1, 1, 1, 1]], 9, axis=0)
    >>> Canny(sigma=1).detect(step)[4].round().tolist()
    [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0]
    """

    def __init__(self, sigma: float = 2.0, low_ratio: float = 0.4, n_jobs: int | None = -1) -> None:
        self.sigma = sigma
        self.low_ratio = low_ratio
        self.n_jobs = n_jobs

    def _soft(self, image: Any, n_jobs: int | None) -> np.ndarray:
        slope = magnitude(*self._slopes(image))
        slope[slope < _FLAT] = 0
        return slope / max(slope.max(), _FLAT)

    def _thinned(self, image: Any, soft: np.ndarray) -> np.ndarray:
        across, down = self._slopes(image)
        slope = np.maximum(magnitude(across, down), _FLAT)
        crests = keep_crests(soft, across / slope, down / slope, 1.0)
        levels = np.pad(crests, 1)
        ceiling = np.minimum(levels / np.float32(self.low_ratio), 1)
        sites = np.flatnonzero(levels)
        _hysteresis(levels, ceiling, sites[np.argsort(-levels.take(sites))])
        return levels[1:-1, 1:-1].copy()

    def _slopes(self, image: Any) -> tuple[np.ndarray, np.ndarray]:
        if not (self.sigma > 0 and 0 < self.low_ratio <= 1):
            raise ValueError("sigma must be positive, and low_ratio in (0, 1]")
        return derivatives(brightness(to_uint8(without_alpha(image))), self.sigma)


@kernel
def _hysteresis(levels: np.ndarray, ceiling: np.ndarray, strongest_first: np.ndarray) -> None:
    """A pixel survives a threshold if a path to a strong enough one stays above the lower.

    The maps have a frame of zeros, which nothing enters.
    """
    width, found, most = levels.shape[1], levels.ravel(), ceiling.ravel()
    for start in strongest_first:
        pending = [start]
        while pending:
            pixel = pending.pop()
            for row in range(pixel - width, pixel + width + 1, width):
                for other in range(row - 1, row + 2):
                    if min(found[pixel], most[other]) > found[other]:
                        found[other] = min(found[pixel], most[other])
                        pending.append(other)
