"""Boosted edge learning (Dollár, Tu and Belongie, 2006)."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import check_sequence
from learnseg._consistency import require
from learnseg.edges.detector import Detector
from learnseg.edges.examples import read_examples
from learnseg.features import VIEWS, suppress
from learnseg.features.gradients import blur
from learnseg.io import write_model
from learnseg.labels import TARGETS, describe_target, resolve_target
from learnseg.pixels import InputFormat, PixelClassifier, UprightFeatures, collect_tiles
from learnseg.pixels.boosters import make_booster
from learnseg.pixels.storage import from_state, to_state

logger = logging.getLogger("learnseg")


class BEL(Detector):
    """A detector of whatever its training labels mark."""

    def __init__(
        self,
        *,
        target: str = "auto",
        views: Sequence[str] = tuple(VIEWS),
        patch_size: int = 50,
        n_features: int = 200_000,
        booster: str = "tree",
        booster_params: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.target = target
        self.views = views
        self.patch_size = patch_size
        self.n_features = n_features
        self.booster = booster
        self.booster_params = booster_params
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def paper(cls, **overrides: Any) -> Self:
        """The published method: upright Haar features at every pixel, and one boosting tree."""
        return cls(**overrides)

    def fit(
        self, images: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> Self:
        """Learn from images and their labels."""
        images, labels = check_sequence(images, "images"), check_sequence(labels, "labels")
        ignore = None if ignore is None else check_sequence(ignore, "ignore")
        for name, items in ("labels", labels), ("ignore masks", ignore):
            if items is not None and len(items) != len(images):
                raise ValueError(f"there are {len(images)} images but {len(items)} {name}")
        seed = check_random_state(self.random_state).randint(2**31)
        target = resolve_target(labels, self.target)
        logger.info(describe_target(target))
        input_format = InputFormat.of(images)
        features = UprightFeatures.draw(
            self.views, input_format.n_channels, self.n_features, self.patch_size, seed
        )
        examples = read_examples(images, labels, ignore, target, input_format, self.n_jobs)
        tiles = collect_tiles(examples, features.reach, np.random.default_rng(seed))
        n_pixels = sum(int(tile.labelled.sum()) for tile in tiles)
        settings = {"random_state": seed, "n_jobs": self.n_jobs, **(self.booster_params or {})}
        booster = make_booster(self.booster, n_pixels, settings)
        self.classifier_ = PixelClassifier.fit(tiles, features, booster)
        self.target_, self.input_format_ = target, input_format
        return self

    def _scored_target(self) -> str:
        return self.target_

    def _detect(self, image: Any, thin: bool, n_jobs: int | None) -> np.ndarray:
        check_is_fitted(self)
        found = self.classifier_.probabilities(self.input_format_.prepare(image), n_jobs)
        if self.target_ in ("areas", "scribbles"):
            return found
        found = blur(found, 1)
        missed = 1 - (suppress(found, fade=2) if thin else found).clip(0, 1)
        return 1 - missed * np.square(np.square(missed))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `learnseg.load` reads."""
        check_is_fitted(self)
        parameters = self.get_params()
        del parameters["n_jobs"]  # That belongs to the machine, not to the model.
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        fitted = self.target_, self.input_format_, self.classifier_
        write_model(path, "BEL", parameters, {"fitted": to_state(fitted)})

    @classmethod
    def _restore(cls, parameters: dict[str, Any], state: dict[str, Any]) -> Self:
        model = cls(**parameters).set_params(views=tuple(parameters["views"]))
        model.target_, model.input_format_, model.classifier_ = from_state(state["fitted"])
        require(model.target_ in TARGETS, "unknown target")
        return model
