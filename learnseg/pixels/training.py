"""Train stages in turn, each on maps from models that have not seen the image's labels.

The examples are tiles and zoomed copies of the images, of which a bounded number is held.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np

from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.boosting.pools import OneClassError
from learnseg.features.geometry import zoomed
from learnseg.features.views import cached_channels
from learnseg.io.cache import FeatureCache
from learnseg.pixels.boosters import PoolLearner
from learnseg.pixels.classifier import Design, Example, PixelClassifier, Stage, start_from
from learnseg.pixels.contexts import StageInputs
from learnseg.pixels.network import BoundaryNetwork
from learnseg.pixels.tiles import tiles

# Beyond this many bytes, a random choice of tiles stands for the training set.
_HELD_BYTES = 1_000_000_000
_ZOOMS = (0.7, 1.3)


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Held = TypeVar("Held", bound=_Sized)


def train_classifier(
    examples: Sequence[Example],
    plan: Sequence[tuple[Design, PoolLearner]],
    rng: np.random.Generator,
    n_jobs: int | None,
    cache: FeatureCache | None = None,
    start: BoundaryNetwork | None = None,
) -> PixelClassifier:
    """Fit each design with its booster.

    Parameters
    ----------
    examples : sequence of Example
    plan : sequence of (Design, booster)
        The stages, in order.
    rng : Generator
        Deals the examples into folds.
    n_jobs : int or None
        Threads.
    cache : FeatureCache, optional
        Keeps the examples' views.
    start : BoundaryNetwork, optional
        A network whose map the stages start from.

    Returns
    -------
    PixelClassifier

    Examples
    --------
    >>> from learnseg.boosting import AdaBoost
    >>> from learnseg.pixels import UprightFeatures
    >>> square = np.pad(np.ones((12, 12), bool), 10)
    >>> image = square[..., None] * np.uint8(200)
    >>> example = Example(image, {"marks": square * np.float16(1)}, np.ones_like(square), group=0)
    >>> design = Design("marks", "all", UprightFeatures.draw(["grey"], 1, [], 50, 9, seed=0))
    >>> fitted = train_classifier([example], [(design, AdaBoost(10))], np.random.default_rng(0), 1)
    >>> np.array_equal(fitted.probabilities(image, 1) > 0.5, square)
    True
    """
    if len(plan) > 1:
        examples = in_two_groups_or_more(examples)
    folds = draw_folds([example.group for example in examples], 2, rng)
    maps: list[dict[str, np.ndarray]] = [{} for _ in examples]
    if start:
        found = thread_map(start.probabilities, (example.image for example in examples), n_jobs)
        maps = [{"start": one.astype(np.float16)} for one in track(found, "Starting", len(maps))]
    stages = cross_fit(examples, maps, plan, folds, n_jobs, cache, map_last=False)
    return PixelClassifier(stages, start)


def cross_fit(
    examples: Sequence[Example],
    maps: list[dict[str, np.ndarray]],
    plan: Sequence[tuple[Design, PoolLearner]],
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
        example, views = examples[index], (v for design, _ in plan for v in design.features.views)
        channels = cached_channels(example.image, views, cache, n_jobs=1)
        scene = StageInputs(channels, earlier, example.given)
        if "start" in earlier:
            start_from(earlier["start"], scene)
        return example, scene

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


def draw_folds(groups: Sequence[int], n_folds: int, rng: np.random.Generator) -> list[list[int]]:
    """Deal out the indices, keeping each group together."""
    _, numbers = np.unique(groups, return_inverse=True)
    # At random, because sets often come in a pattern, such as two kinds of image in turn.
    numbers = rng.permutation(numbers.max() + 1)[numbers]
    return [np.flatnonzero(numbers % n_folds == fold).tolist() for fold in range(n_folds)]


def in_two_groups_or_more(examples: Sequence[Example]) -> Sequence[Example]:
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


def cut_into_tiles(example: Example) -> Iterator[Example]:
    """Yield tiles that are labelled in their cores only, less those with no labels."""
    for tile in tiles(example.image.shape):
        labelled = np.zeros_like(example.labelled[tile.extent])
        labelled[tile.inner] = example.labelled[tile.core]
        if labelled.any():
            targets = {k: v[tile.extent].astype(np.float16) for k, v in example.targets.items()}
            image = example.image[tile.extent].copy()
            yield replace(example, image=image, targets=targets, labelled=labelled)


def with_zoomed_copies(example: Example, count: int, rng: np.random.Generator) -> Iterator[Example]:
    """Yield the example, then `count` copies that are smaller and larger in turn."""
    yield example
    for copy in range(count):
        zoom = _ZOOMS[copy % 2] * rng.uniform(0.88, 1.12)
        targets = {k: zoomed(v.astype(np.float32), zoom) for k, v in example.targets.items()}
        labelled = zoomed(example.labelled.astype(np.float32), zoom) > 0.99
        targets = {name: np.where(labelled, v, 0).astype(np.float16) for name, v in targets.items()}
        if labelled.any():
            yield Example(zoomed(example.image, zoom), targets, labelled, example.group)


def with_relit_copies(
    example: Example, count: int, n_channels: int, rng: np.random.Generator
) -> Iterator[Example]:
    """Yield the example, then `count` noisy copies that are darker and brighter in turn.

    Only the first `n_channels` change; any others are the planes of the user's views.
    """
    yield example
    pixels = example.image[..., :n_channels].astype(np.float32)
    middle, spread = float(np.median(pixels)), float(pixels.std())
    for copy in range(count):
        gain = 2 ** (rng.uniform(0.3, 1.2) * (1 if copy % 2 else -1))
        # The middle moves less than the contrast does, or a bright image would turn white.
        level = middle * gain**0.3 + rng.uniform(-0.5, 0.5) * spread
        noise = rng.uniform(0, 0.25) * spread * rng.standard_normal(pixels.shape, np.float32)
        image = example.image.copy()
        image[..., :n_channels] = np.rint((pixels - middle + noise) * gain + level).clip(0, 255)
        yield replace(example, image=image)


def hold_some(examples: Iterable[Held], rng: np.random.Generator) -> list[Held]:
    """Return the examples in order; a random choice of them if they would fill too much memory."""
    held: list[tuple[float, int, Held]] = []
    held_bytes = 0
    for position, example in enumerate(examples):
        heapq.heappush(held, (rng.random(), position, example))
        held_bytes += example.nbytes
        while held_bytes > _HELD_BYTES and len(held) > 1:
            held_bytes -= heapq.heappop(held)[2].nbytes
    return [example for _, _, example in sorted(held, key=lambda entry: entry[1])]
