"""What `BEL.fit` decides before it boosts: the sites, the examples, and each stage's design."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from learnseg._checks import require
from learnseg.edges.parameters import (
    DRAWN_FEATURES,
    HELD_FEATURES,
    refuse,
)
from learnseg.edges.stages import plan_stages, plan_started_stages
from learnseg.edges.training import LabelledImages, candidate_shortfall
from learnseg.io.cache import as_cache
from learnseg.labels import AREA_TARGETS
from learnseg.pixels.boosters import (
    PoolLearner,
    Workload,
    holds_table,
    make_booster,
)
from learnseg.pixels.classifier import Design, Example
from learnseg.pixels.contexts import ExternalFeatures
from learnseg.pixels.custom_views import (
    CustomView,
    append_views,
    split_views,
)
from learnseg.pixels.features import SteeredFeatures, UprightFeatures
from learnseg.pixels.training import (
    cut_into_tiles,
    hold_some,
    with_relit_copies,
    with_zoomed_copies,
)

if TYPE_CHECKING:
    from learnseg.edges.bel import BEL

logger = logging.getLogger("learnseg")

# With fewer labelled pixels, half of them give maps too poor for a later stage to learn from.
_FEWEST_FOR_CONTEXT = 2000


def choose_sites(bel: "BEL", data: LabelledImages) -> bool:
    """Return whether to classify edge candidates, and not every pixel."""
    if data.target in AREA_TARGETS:
        require(bel.sites != "candidates", 'areas need sites="all"')
        return False
    if bel.sites != "auto":
        return bel.sites == "candidates"
    if shortfall := candidate_shortfall(data):
        logger.info("Every pixel will be classified, because %s.", shortfall)
        return False
    logger.info("The lines follow edges in the images, so only edges will be classified.")
    return True


def make_examples(
    bel: "BEL",
    data: LabelledImages,
    custom: Sequence[CustomView],
    on_candidates: bool,
    rng: np.random.Generator,
) -> list[Example]:
    """Return tiles of the images and of their copies, with the answer wanted at each pixel."""
    tolerance = bel.tolerance if on_candidates else min(bel.tolerance, 1)

    def copies() -> Iterator[Example]:
        for example in data.examples(tolerance, bel.n_jobs):
            functions, cache = filter(callable, bel.views), as_cache(bel.cache)
            stack = append_views(example.image, custom, functions, cache)
            for tile in cut_into_tiles(replace(example, image=stack)):
                if data.target in AREA_TARGETS:
                    n_channels = data.input_format.n_channels
                    yield from with_relit_copies(tile, bel.augment, n_channels, rng)
                else:
                    yield from with_zoomed_copies(tile, bel.augment * on_candidates, rng)

    examples = hold_some(copies(), rng)
    require(examples, "every pixel is ignored or unlabelled")
    for index, example in enumerate(examples):
        image, given = split_views(example.image, custom)
        examples[index] = replace(example, image=image, given=given)
    return examples


def plan_designs(
    bel: "BEL",
    data: LabelledImages,
    examples: list[Example],
    given: list[ExternalFeatures],
    on_candidates: bool,
    seed: int,
) -> Iterator[tuple[Design, PoolLearner]]:
    """Give each stage its candidate features and its booster."""
    n_pixels = sum(int(np.count_nonzero(example.labelled)) for example in examples)
    n_stages = bel.n_stages
    repeats = 1 + bel.augment * (data.target in AREA_TARGETS)
    if n_stages > 1 and not bel.start and n_pixels < repeats * _FEWEST_FOR_CONTEXT:
        needed = f"{_FEWEST_FOR_CONTEXT:,} labelled pixels"
        refuse(bel, ("n_stages", "cues", "settled"), f"later stages need {needed}")
        logger.info("There will be one stage, because more need %s.", needed)
        n_stages = 1
    specs = plan_stages(data.target, on_candidates, n_stages, bel.cues, bel.settled)
    if bel.start:
        specs = plan_started_stages(n_stages, bel.cues, bel.settled)
    views = [view for view in bel.views if isinstance(view, str)]
    for number, spec in enumerate(specs, 1):
        last, dense = number == len(specs), spec.sites != "candidates"
        contexts: list[str | ExternalFeatures] = [*spec.contexts, *given]
        inputs = views, data.input_format.n_channels, contexts
        features: SteeredFeatures | UprightFeatures
        if bel.features == "upright":
            usual = HELD_FEATURES if holds_table(bel.booster) else DRAWN_FEATURES
            size = usual if bel.n_features is None else bel.n_features
            features = UprightFeatures.draw(*inputs, size, bel.patch_size, seed)
        else:
            light = bel.features == "light" or not (last or dense)
            features = SteeredFeatures.design(*inputs, upright=dense, light=light)
        # Earlier stages only prepare the ground, and are fitted three times over.
        effort = 1 if last else 0.4 if dense else 0.15 if bel.features == "light" else 0.25
        work = Workload(len(data), n_pixels, features.bytes_per_site, not dense, effort)
        booster = make_booster(bel.booster, bel.booster_params, work, seed, bel.n_jobs)
        yield Design(spec.output, spec.sites, features, spec.settled), booster
