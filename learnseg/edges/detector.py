"""What every boundary detector offers, given its map of one image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from learnseg._checks import check_sequence
from learnseg._parallel import thread_count, thread_map
from learnseg._progress import track
from learnseg.metrics import evaluate_boundaries
from learnseg.metrics.areas import evaluate_areas


class Detector(BaseEstimator, ABC):
    """The base of the detectors."""

    n_jobs: int | None

    @abstractmethod
    def _detect(self, image: Any, thin: bool, n_jobs: int | None) -> np.ndarray: ...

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
        return self._detect(image, thin, self.n_jobs)

    def predict(self, images: Sequence[Any]) -> list[np.ndarray]:
        """Return `detect` of each image in a sequence."""
        images = check_sequence(images, "images")
        many = len(images) >= thread_count(self.n_jobs)
        over_images, in_image = (self.n_jobs, 1) if many else (1, self.n_jobs)
        maps = thread_map(
            lambda index: self._detect(images[index], True, in_image),
            range(len(images)),
            over_images,
        )
        return list(track(maps, "Detecting", len(images)))

    def score(
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> float:
        """Return the Berkeley benchmark's ODS, or pixel F1 at 0.5 for a model of areas."""
        maps, target = self.predict(images), self._scored_target()
        if target in ("areas", "scribbles"):
            return evaluate_areas(maps, labels, ignore=ignore, target=target).f1
        return evaluate_boundaries(
            maps, labels, ignore=ignore, target=target, n_jobs=self.n_jobs
        ).ods
