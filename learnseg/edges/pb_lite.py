"""pb-lite: Pb without colour or learning, from Brown University's course CS 143."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learnseg._checks import without_alpha
from learnseg._consistency import require
from learnseg.edges.canny import Canny
from learnseg.edges.detector import FixedDetector
from learnseg.features.half_discs import half_discs, histogram_gradients, value_bins
from learnseg.features.intensity import to_uint8
from learnseg.features.picture import brightness
from learnseg.features.textons import texton_map
from learnseg.pixels.tiles import map_in_tiles

_FAINTEST_EDGE = 0.08


class PbLite(FixedDetector):
    """The mean of texture and brightness gradients, masked by Canny's edges.

    Parameters
    ----------
    radii : sequence of int
        Of the half-discs.
    n_orientations : int
    n_textons : int or None
        None adapts the count to each image.
    n_bins : int
        Of the brightness histograms.
    soft_bins : bool
        Spread each value over neighbouring bins, so that smooth shading gives no false edges.
    integral_images : bool
        Build each half-disc from a few upright boxes, whose cost does not grow with the radius.
    n_jobs : int or None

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

    def _soft(self, image: Any, n_jobs: int | None) -> np.ndarray:
        require(len(self.radii) and 1 <= self.n_bins <= 256, "give radii, and 1 to 256 bins")
        return map_in_tiles(self._strength, brightness(to_uint8(without_alpha(image))), n_jobs)

    def _thinned(self, image: Any, soft: np.ndarray) -> np.ndarray:
        return soft * (Canny().detect(image) > _FAINTEST_EDGE)

    def _strength(self, grey: np.ndarray, n_jobs: int) -> np.ndarray:
        textons = texton_map(grey, self.n_textons)
        cues = [
            (grey, value_bins(self.n_bins, float(self.soft_bins))),
            (textons, np.eye(int(textons.max()) + 1)),
        ]
        discs = [half_discs(r, self.n_orientations, self.integral_images) for r in self.radii]
        gradients = (histogram_gradients(*cue, cuts, n_jobs) for cue in cues for cuts in discs)
        return np.mean([gradient.mean(axis=0) for gradient in gradients], axis=0)
