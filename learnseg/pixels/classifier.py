"""The one pixel classifier: stages of views, sites, Haar features and a booster."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from learnseg._consistency import require
from learnseg.features.picture import Picture
from learnseg.io.feature_cache import FeatureCache
from learnseg.pixels.context import CONTEXTS
from learnseg.pixels.scene import Evidence, Scene
from learnseg.pixels.stage import Stage


@dataclass(frozen=True)
class PixelClassifier:
    """Fitted stages, each of which may see the maps of those before it."""

    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        written: set[str] = set()
        for design in (stage.design for stage in self.stages):
            read = {CONTEXTS[c].reads for c in design.features.contexts if isinstance(c, str)}
            read |= {design.output} if design.settled else set()
            require(read <= written, "a stage reads a map that no earlier stage writes")
            written.add(design.output)
        require("marks" in written, "no stage writes the result")

    def probabilities(
        self,
        image: np.ndarray,
        n_jobs: int | None,
        cache: FeatureCache | None = None,
        given: Mapping[str, Evidence] | None = None,
    ) -> np.ndarray:
        """Return the `(H, W)` float32 map of an `(H, W, C)` uint8 image; zero off the sites."""
        scene = Scene(Picture(image, cache), {}, given or {})
        for stage in self.stages:
            scene.maps[stage.design.output] = stage.apply(scene, n_jobs)
        return scene.maps["marks"]
