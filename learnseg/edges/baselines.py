"""Detectors that learn nothing: pb-lite, Canny's and Sobel's.

pb-lite is Pb without colour or learning, from Brown University's course CS 143. Canny's detector
(1986) has a soft output here, so that it has a precision-recall curve.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from learnseg._checks import require, without_alpha
from learnseg._jit import kernel
from learnseg.edges.detector import Detector
from learnseg.features import suppress
from learnseg.features.filters import derivatives, magnitude
from learnseg.features.half_discs import half_discs, histogram_gradients, value_bins
from learnseg.features.intensity import to_uint8
from learnseg.features.suppression import keep_crests
from learnseg.features.textons import texton_map
from learnseg.features.views import brightness
from learnseg.pixels.tiles import map_in_tiles

# Far below one grey level a pixel, and far above the rounding error of a flat image.
_FLAT = np.float32(1e-2)

_FAINTEST_EDGE = 0.08


def _pb_lite(settings: "PbLite", planes: np.ndarray, n_jobs: int) -> np.ndarray:
    """Return pb-lite's soft map of brightness and textons. `detect` keeps it on Canny's edges."""
    # 1. Give each pixel a bin of brightness, and a texton: the cluster of its filter responses.
    grey, textons = cv2.split(planes)
    cues = [
        (grey, value_bins(settings.n_bins, float(settings.soft_bins))),
        (textons, np.eye(int(textons.max()) + 1)),
    ]
    # 2. Cut a disc around each pixel in two, and take the χ² distance of the halves' histograms.
    discs = [
        half_discs(radius, settings.n_orientations, settings.integral_images)
        for radius in settings.radii
    ]
    gradients = (histogram_gradients(*cue, cuts, n_jobs) for cue in cues for cuts in discs)
    # 3. Average over the orientations, the radii and the two cues.
    return np.mean([gradient.mean(axis=0) for gradient in gradients], axis=0)


class PbLite(Detector):
    """The mean of texture and brightness gradients, masked by Canny's edges.

    Parameters
    ----------
    radii : sequence of int, default (5, 10, 20)
        Of the half-discs.
    n_orientations : int, default 8
    n_textons : int or None, default 64
        None adapts the count to each image.
    n_bins : int, default 16
        Of the brightness histograms.
    soft_bins : bool, default False
        Spread each value over neighbouring bins, so that smooth shading gives no false edges.
    integral_images : bool, default False
        Build each half-disc from a few upright boxes, whose cost does not grow with the radius.
    n_jobs : int or None, default -1
        Threads; -1 is every core.

    References
    ----------
    Martin, Fowlkes and Malik, "Learning to detect natural image boundaries using local brightness,
    color, and texture cues", IEEE TPAMI 2004, as simplified in Brown University's course CS 143.

    Examples
    --------
    >>> step = np.repeat([[0] * 20 + [0.5] + [1] * 20], 40, axis=0)
    >>> PbLite().detect(step)[20].nonzero()[0].tolist()
    [20]
    """

    def __init__(
        self,
        radii: Sequence[int] = (5, 10, 20),
        n_orientations: int = 8,
        n_textons: int | None = 64,
        n_bins: int = 16,
        soft_bins: bool = False,
        integral_images: bool = False,
        n_jobs: int | None = -1,
    ) -> None:
        self.radii = radii
        self.n_orientations = n_orientations
        self.n_textons = n_textons
        self.n_bins = n_bins
        self.soft_bins = soft_bins
        self.integral_images = integral_images
        self.n_jobs = n_jobs

    def soft_map(self, image: Any, n_jobs: int | None) -> np.ndarray:
        """Return the mean of the half-disc gradients."""
        require(len(self.radii) and 1 <= self.n_bins <= 256, "give radii, and 1 to 256 bins")
        grey = _grey(image)
        planes = np.dstack([grey, texton_map(grey, self.n_textons)])
        return map_in_tiles(partial(_pb_lite, self), planes, n_jobs)

    def thin_map(self, image: Any, soft: np.ndarray) -> np.ndarray:
        """Return the soft map on Canny's edges, and zero elsewhere."""
        return soft * (Canny().detect(image) > _FAINTEST_EDGE)


class Canny(Detector):
    """Each pixel's value is the highest upper threshold at which Canny's detector marks it.

    Thresholds are shares of the image's steepest slope of brightness.

    Parameters
    ----------
    sigma : float, default 2
        The smoothing, in pixels.
    low_ratio : float, default 0.4
        The lower threshold of the hysteresis, as a share of the upper.
    n_jobs : int or None, default -1
        Threads, over the images of `predict`.

    References
    ----------
    Canny, "A computational approach to edge detection", IEEE TPAMI 1986.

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

    def soft_map(self, image: Any, n_jobs: int | None) -> np.ndarray:
        """Return the smoothed gradient's size."""
        slope = magnitude(*self._slopes(image))
        slope[slope < _FLAT] = 0
        return slope / max(slope.max(), _FLAT)

    def thin_map(self, image: Any, soft: np.ndarray) -> np.ndarray:
        """Return the crests along the gradient, each at its level under hysteresis."""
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
        return derivatives(_grey(image), self.sigma)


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


class Sobel(Detector):
    """The size of the 3×3 Sobel gradient of brightness, as a share of the image's largest.

    It is thinned as is customary before the benchmark: a 3×3 blur, then `suppress`.

    Parameters
    ----------
    n_jobs : int or None, default -1
        Threads, over the images of `predict`.

    References
    ----------
    Sobel and Feldman, "A 3×3 isotropic gradient operator for image processing", 1968.

    Examples
    --------
    >>> step = np.repeat([[0, 0, 0, 0.5, 1, 1, 1]], 5, axis=0)
    >>> Sobel().detect(step)[2].tolist()
    [0.0, 0.0, 0.0, 0.75, 0.0, 0.0, 0.0]
    """

    def __init__(self, n_jobs: int | None = -1) -> None:
        self.n_jobs = n_jobs

    def soft_map(self, image: Any, n_jobs: int | None) -> np.ndarray:
        """Return the gradient's size."""
        grey = _grey(image)
        size = np.hypot(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
        return size / max(size.max(), np.float32(1))

    def thin_map(self, image: Any, soft: np.ndarray) -> np.ndarray:
        """Return the crests of the slightly blurred map."""
        return suppress(cv2.GaussianBlur(soft, (3, 3), 0), fade=2)


def _grey(image: Any) -> np.ndarray:
    return brightness(to_uint8(without_alpha(image)))
