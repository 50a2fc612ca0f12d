"""From BEL's parameters and a training set to fitted stages."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from learnseg._consistency import require
from learnseg.backbones import BackboneView, learn_view
from learnseg.boosting import Booster
from learnseg.boosting.pools import OneClassError
from learnseg.edges.coverage import candidate_shortfall
from learnseg.edges.examples import TrainingSet
from learnseg.edges.holdout import Holdout
from learnseg.edges.plans import plan_stages
from learnseg.io import FeatureCache, as_cache
from learnseg.labels import AREA_TARGETS
from learnseg.pixels import (
    Design,
    Example,
    PixelClassifier,
    SteeredFeatures,
    UprightFeatures,
    train_classifier,
)
from learnseg.pixels.boosters import Workload, make_booster
from learnseg.pixels.context import Given
from learnseg.pixels.examples import cut_into_tiles, hold_some, with_zoomed_copies

if TYPE_CHECKING:
    from learnseg.edges.bel import BEL

logger = logging.getLogger("learnseg")

# Gradient boosting holds every feature of its samples, where the others draw some for each node.
_HELD_UPRIGHT_FEATURES = 2000
# With fewer labelled pixels, half of them give maps too poor for a later stage to learn from.
_FEWEST_FOR_CONTEXT = 2000


def train_stages(
    bel: "BEL", data: TrainingSet, holdout: Holdout, seed: int
) -> tuple[PixelClassifier, BackboneView | None]:
    cache = as_cache(bel.cache)
    rng, on_candidates = np.random.default_rng(seed), _use_candidates(bel.sites, data, cache)
    tolerance = bel.tolerance if on_candidates else min(bel.tolerance, 1)
    copies = (
        copy
        for example in holdout.remainder(data.examples(tolerance, bel.n_jobs))
        for tile in cut_into_tiles(example)
        for copy in with_zoomed_copies(tile, bel.augment * on_candidates, rng)
    )
    examples = hold_some(copies, rng)
    require(examples, "every pixel is ignored or unlabelled")
    view = None
    if bel.backbone is not None:
        view, tokens = learn_view(bel.backbone, examples, bel.device, cache, rng, bel.n_jobs)
        examples = [replace(e, given=t.given) for e, t in zip(examples, tokens, strict=True)]
    plan = _plan(bel, data, on_candidates, examples, [view.context] if view else [], seed)
    try:
        return train_classifier(examples, plan, rng, bel.n_jobs, cache), view
    except OneClassError as error:
        sites = "edge candidates" if on_candidates else "labelled pixels"
        raise ValueError(f"the labels must mark some of the {sites}, but not all") from error


def _use_candidates(sites: str, data: TrainingSet, cache: FeatureCache | None) -> bool:
    if data.target in AREA_TARGETS:
        require(sites != "candidates", 'areas need sites="all"')
        return False
    if sites != "auto":
        return sites == "candidates"
    if shortfall := candidate_shortfall(data, cache):
        logger.info("Every pixel will be classified, because %s.", shortfall)
        return False
    logger.info("The lines follow edges in the images, so only edges will be classified.")
    return True


def _plan(
    bel: "BEL",
    data: TrainingSet,
    on_candidates: bool,
    examples: list[Example],
    given: list[Given],
    seed: int,
) -> list[tuple[Design, Booster]]:
    settings = {"random_state": seed, "n_jobs": bel.n_jobs, **(bel.booster_params or {})}
    n_pixels = sum(int(np.count_nonzero(example.labelled)) for example in examples)
    n_stages = bel.n_stages if n_pixels >= _FEWEST_FOR_CONTEXT else 1
    stages = plan_stages(data.target, on_candidates, n_stages, bel.cues, bel.settled)
    plan = []
    for number, (output, siting, contexts, settled) in enumerate(stages, 1):
        last, dense = number == len(stages), siting != "candidates"
        seen: list[str | Given] = [*contexts, *given]
        inputs = bel.views, data.input_format.n_channels, seen
        features: SteeredFeatures | UprightFeatures
        if bel.features == "upright":
            most = _HELD_UPRIGHT_FEATURES if bel.booster == "xgboost" else bel.n_features
            size = min(bel.n_features, most)
            features = UprightFeatures.draw(*inputs, size, bel.patch_size, seed)
        else:
            light = bel.features == "light" or not (last or dense)
            features = SteeredFeatures.design(*inputs, upright=dense, light=light)
        # Earlier stages only prepare the ground, and are fitted three times over.
        share = 1 if last else 0.4 if dense else 0.15 if bel.features == "light" else 0.25
        work = Workload(len(data), n_pixels, features.bytes_per_site, not dense)
        booster = make_booster(bel.booster, work, settings, share)
        plan.append((Design(output, siting, features, settled), booster))
    return plan
