"""What every boundary detector offers, given its map of one image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from learnseg._checks import check_sequence
from learnseg._parallel import thread_count, thread_map
from learnseg._progress import track
from learnseg.features import normal_orientation
from learnseg.labels import AREA_TARGETS
from learnseg.metrics import evaluate_areas, evaluate_boundaries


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
    """

    boundaries: np.ndarray
    soft: np.ndarray
    orientation: np.ndarray


class Detector(BaseEstimator, ABC):
    """The base of the detectors."""

    n_jobs: int | None

    @abstractmethod
    def _soft(self, image: Any, n_jobs: int | None) -> np.ndarray:
        """Return the float32 map in [0, 1] before thinning."""

    @abstractmethod
    def _thinned(self, image: Any, soft: np.ndarray) -> np.ndarray: ...

    def _scored_target(self) -> str:
        return "auto"

    def detect(self, image: Any, thin: bool = True) -> np.ndarray:
        """Return the boundary strength of each pixel of one image.

        Parameters
        ----------
        image : (H, W) or (H, W, C) array
        thin : bool
            Keep only the crest of each line. A model of areas is never thinned.

        Returns
        -------
        (H, W) float32 array in [0, 1]
        """
        soft = self._soft(image, self.n_jobs)
        return self._thinned(image, soft) if thin else soft

    def analyze(self, image: Any) -> BoundaryAnalysis:
        """Return the thin map, the soft map and the orientation of one image."""
        soft = self._soft(image, self.n_jobs)
        return BoundaryAnalysis(self._thinned(image, soft), soft, normal_orientation(soft))

    def predict(self, images: Sequence[Any]) -> list[np.ndarray]:
        """Return `detect` of each image in a sequence."""
        images = check_sequence(images, "images")
        many = len(images) >= thread_count(self.n_jobs)
        over_images, in_image = (self.n_jobs, 1) if many else (1, self.n_jobs)

        def detect(index: int) -> np.ndarray:
            image = images[index]
            return self._thinned(image, self._soft(image, in_image))

        maps = thread_map(detect, range(len(images)), over_images)
        return list(track(maps, "Detecting", len(images)))

    def score(
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> float:
        """Return the Berkeley benchmark's ODS, or pixel F1 at 0.5 for a model of areas."""
        maps, target = self.predict(images), self._scored_target()
        if target in AREA_TARGETS:
            return evaluate_areas(maps, labels, ignore=ignore, target=target).f1
        return evaluate_boundaries(
            maps, labels, ignore=ignore, target=target, n_jobs=self.n_jobs
        ).ods


class FixedDetector(Detector):
    """The base of the detectors that learn nothing."""

    def fit(self, images: Sequence[Any], labels: Any = None, ignore: Any = None) -> Self:
        """Do nothing: there is nothing to learn."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True
