"""Train stages in turn, each on maps from models that have not seen the image's labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.boosting import Booster
from learnseg.boosting.pools import OneClassError
from learnseg.features.views import ChannelCache
from learnseg.io.cache import FeatureCache
from learnseg.pixels.classifier import Design, PixelClassifier, Stage
from learnseg.pixels.contexts import StageInputs
from learnseg.pixels.examples import Example


def train_classifier(
    examples: Sequence[Example],
    plan: Sequence[tuple[Design, Booster]],
    rng: np.random.Generator,
    n_jobs: int | None,
    cache: FeatureCache | None = None,
) -> PixelClassifier:
    """Fit each design with its booster."""
    if len(plan) > 1:
        examples = _in_two_groups_or_more(examples)
    folds = draw_folds([example.group for example in examples], 2, rng)
    maps: list[dict[str, np.ndarray]] = [{} for _ in examples]
    return PixelClassifier(cross_fit(examples, maps, plan, folds, n_jobs, cache, map_last=False))


def draw_folds(groups: Sequence[int], n_folds: int, rng: np.random.Generator) -> list[list[int]]:
    """Deal out the indices, keeping each group together."""
    _, numbers = np.unique(groups, return_inverse=True)
    # At random, because sets often come in a pattern, such as two kinds of image in turn.
    numbers = rng.permutation(numbers.max() + 1)[numbers]
    return [np.flatnonzero(numbers % n_folds == fold).tolist() for fold in range(n_folds)]


def cross_fit(
    examples: Sequence[Example],
    maps: list[dict[str, np.ndarray]],
    plan: Sequence[tuple[Design, Booster]],
    folds: list[list[int]],
    n_jobs: int | None,
    cache: FeatureCache | None,
    map_last: bool,
) -> tuple[Stage, ...]:
    """Fit the stages, starting from each example's `maps` and keeping those up to date.

    A stage fitted on in-sample maps would trust them more than it can on a new image. So each
    stage is also fitted on either of two folds, to map the other; the last only with `map_last`.
    """

    def with_scene(index: int) -> tuple[Example, StageInputs]:
        earlier = {name: found.astype(np.float32) for name, found in maps[index].items()}
        return examples[index], StageInputs(
            ChannelCache(examples[index].image, cache), earlier, examples[index].given
        )

    def map_with(stage: Stage, indices: list[int]) -> dict[int, np.ndarray]:
        found = thread_map(lambda i: stage.apply(with_scene(i)[1], 1), indices, n_jobs)
        halved = (one.astype(np.float16) for one in track(found, "Mapping", len(indices)))
        return dict(zip(indices, halved, strict=True))

    stages: list[Stage] = []
    for design, booster in plan:
        try:
            stages.append(design.fit(LazySequence(with_scene, range(len(examples))), booster))
        except OneClassError:
            if not design.settled:
                raise
            break  # The stage before left nothing in doubt.
        if design is plan[-1][0] and not map_last:
            break
        fresh = {}
        for seen, unseen in folds, folds[::-1]:
            try:
                stage = design.fit(LazySequence(with_scene, seen), booster)
            except OneClassError:
                stage = stages[-1]
            fresh.update(map_with(stage, unseen))
        for index, found in fresh.items():
            maps[index][design.output] = found
    return tuple(stages)


def _in_two_groups_or_more(examples: Sequence[Example]) -> Sequence[Example]:
    """Split the labels of a lone image into a left and a right half."""
    if len({example.group for example in examples}) > 1:
        return examples
    halves = []
    for example in examples:
        middle = np.median(np.nonzero(example.labelled)[1])
        on_left = np.arange(example.labelled.shape[1]) <= middle
        for group, side in enumerate((on_left, ~on_left)):
            halves.append(replace(example, labelled=example.labelled & side, group=group))
    return halves
