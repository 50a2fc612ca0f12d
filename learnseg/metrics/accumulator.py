"""The boundary benchmark batch by batch, for a training loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from learnseg._parallel import thread_map
from learnseg.labels import LabelOptions
from learnseg.labels.arrays import annotator_arrays
from learnseg.metrics.boundaries import (
    BoundaryScores,
    CountedImage,
    count_image,
    differing_field,
    pool_images,
)
from learnseg.metrics.counts import TARGETS, check_shapes
from learnseg.metrics.inputs import as_soft_map, line_up, look_thick, map_traits
from learnseg.metrics.protocols import (
    Protocol,
    Thresholds,
    Tolerance,
    implied_target,
    resolve_protocol,
)

_DECIDING_MAPS = 8
_MOST_WAITING = 64  # A network whose maps are all blank must not fill the memory.


class BoundaryAccumulator:
    """Collects the Berkeley benchmark's counts as a network gives its maps.

    It keeps counts and not maps, and it pickles, so that processes can exchange and `merge` it.

    Parameters
    ----------
    protocol, tolerance, thresholds, crispness, label_options
        As in `evaluate_boundaries`.
    suppress : str or bool, default "auto"
        As in `evaluate_boundaries`, but "auto" decides by the first eight maps that are not blank.
    target : {"auto", "lines", "outline", "regions"}, default "auto"
        What the truth shows. "auto" is "lines", but refuses a first batch that looks like anything
        else.
    n_jobs : int, default -1
        The number of threads among which a batch is shared; -1 for every core.

    Examples
    --------
    >>> truth = np.zeros((2, 1, 50, 50), bool)  # A batch, as (B, 1, H, W).
    >>> truth[..., 25, :] = True
    >>> accumulator = BoundaryAccumulator()
    >>> accumulator.update(0.9 * truth, truth)
    >>> accumulator.compute().ods
    1.0
    """

    def __init__(
        self,
        *,
        protocol: str | Protocol | None = None,
        tolerance: Tolerance | None = None,
        thresholds: Thresholds | None = None,
        suppress: bool | str = "auto",
        target: str = "auto",
        crispness: bool = False,
        n_jobs: int | None = -1,
        label_options: LabelOptions | None = None,
    ) -> None:
        if target not in ("auto", *TARGETS):
            raise ValueError(f"target must be one of auto, {', '.join(TARGETS)}, not {target!r}")
        self._asked = resolve_protocol(
            protocol, tolerance=tolerance, thresholds=thresholds, suppress=suppress
        )
        self._is_auto = suppress == "auto" and not self._asked.suppress
        self._first_target, self._options = implied_target(protocol, target), label_options
        target = "lines" if target == "auto" else target
        self._settings: dict[str, Any] = {"target": target, "crispness": crispness}
        self._n_jobs = n_jobs
        self.reset()

    def reset(self) -> None:
        """Forget every image, as at the start of an epoch."""
        self._protocol = None if self._is_auto else self._asked
        self._names: list[str | None] = []
        self._counted: list[CountedImage] = []
        self._waiting: list[tuple[Any, Any, Any]] = []  # Until the suppression is decided.

    def update(
        self, predictions: Any, truths: Any, ignore: Any = None, names: Sequence[str] | None = None
    ) -> None:
        """Add a batch. If any of its images is refused, none is added.

        Parameters
        ----------
        predictions : tensor, array or list
            Probabilities as (B, 1, H, W) or (B, H, W), one (H, W) map, or a list of maps. Tensors
            may have any float type, be on any device, and require gradients.
        truths : tensor, array or list
            In the same forms. Several annotators are (B, A, H, W), or a list for each image.
        ignore : tensor, array or list, optional
            Masks of the pixels to leave out, in the same forms.
        names : sequence of str, optional
            The images' names; by default their positions. An image whose name came before is
            scored once, so a distributed sampler's repeats do no harm.
        """
        maps = [
            as_soft_map(one[0] if one.ndim == 3 and len(one) == 1 else one)
            for one in map(_array, _batch(predictions))
        ]
        names = [names] if isinstance(names, str) else names
        if names is not None and len(names) != len(maps):
            raise ValueError(f"there are {len(maps)} predictions but {len(names)} names")
        labels = list(map(_annotators, _batch(truths)))
        masks = None if ignore is None else list(map(_annotators, _batch(ignore)))
        target = self._settings["target"] if self._names else self._first_target
        images = line_up(maps, labels, masks, target, options=self._options)
        items = list(zip(maps, images.truths, images.ignore, strict=True))
        for soft_map, label, mask in items:
            for plane in (*annotator_arrays(label), *(_annotators(mask) or ())):
                check_shapes(soft_map, plane)
        self._add(items)
        self._names += [None] * len(maps) if names is None else map(str, names)

    def merge(self, *others: "BoundaryAccumulator") -> "BoundaryAccumulator":
        """Add the images of other accumulators, which stay as they are.

        Parameters
        ----------
        *others : BoundaryAccumulator
            With the same settings.

        Returns
        -------
        BoundaryAccumulator
            This one.
        """
        decided = [one._protocol for one in (self, *others) if one._protocol]
        for other in others:
            if other._asked != self._asked or other._settings != self._settings:
                field = differing_field(self._asked, other._asked)
                field = "target or crispness" if other._asked == self._asked else field
                raise ValueError(f"the accumulators differ in {field}")
        if len(set(decided)) > 1:
            raise ValueError("the accumulators differ in suppress; give them all the same one")
        self._protocol = decided[0] if decided else None
        for other in others:
            self._add([])  # So that the counts stay in the order of the names.
            self._counted += other._counted
            self._add(other._waiting)
            self._names += other._names
        return self

    def compute(self) -> BoundaryScores:
        """Score the images so far. More may be added afterwards.

        Returns
        -------
        BoundaryScores
        """
        if not self._names:
            raise ValueError("there are no images to score; call update first")
        counted = self._counted + self._count(self._waiting, self._decision(self._waiting)[0])
        images: dict[Any, CountedImage] = {}
        for position, (name, image) in enumerate(zip(self._names, counted, strict=True)):
            images.setdefault(position if name is None else name, image)
        names = list(map(str, images))
        return pool_images(list(images.values()), names, [f"image {name}" for name in names])

    def _add(self, items: list[tuple[Any, Any, Any]]) -> None:
        waiting = self._waiting + items
        protocol, is_final = self._decision(waiting)
        if is_final:
            self._counted += self._count(waiting, protocol)
            self._protocol, waiting = protocol, []
        self._waiting = waiting

    def _decision(self, items: list[tuple[Any, Any, Any]]) -> tuple[Protocol, bool]:
        """The protocol that these first images call for, and whether more could not change it."""
        if self._protocol:
            return self._protocol, True
        traits = [map_traits(item[0], item[0]) for item in items]
        marked = [trait for trait in traits if trait.peak > 0][:_DECIDING_MAPS]
        is_final = len(marked) == _DECIDING_MAPS or len(items) >= _MOST_WAITING
        return replace(self._asked, suppress=look_thick(marked)), is_final

    def _count(self, items: list[tuple[Any, Any, Any]], protocol: Protocol) -> list[CountedImage]:
        def count(item: tuple[Any, Any, Any]) -> CountedImage:
            return count_image(*item[:2], ignore=item[2], protocol=protocol, **self._settings)

        return list(thread_map(count, items, self._n_jobs))


def _array(value: Any) -> np.ndarray:
    """A copy, since a network may use its output buffer again."""
    if hasattr(value, "detach"):  # A PyTorch tensor. NumPy has no bfloat16.
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        value = value.numpy()
    return np.array(value)


def _batch(values: Any) -> list[Any]:
    if isinstance(values, list | tuple):
        return list(values)
    array = _array(values)
    return [array] if array.ndim == 2 else list(array)


def _annotators(label: Any) -> Any:
    if label is None:
        return None
    parts = map(_array, label if isinstance(label, list | tuple) else [label])
    return [plane for part in parts for plane in part.reshape(-1, *part.shape[-2:])]
