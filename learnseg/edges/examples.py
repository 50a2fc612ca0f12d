"""Pair images with what their labels ask a detector to find."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.labels import ignored_pixels, soft_labels
from learnseg.pixels import Example, InputFormat


def read_examples(
    images: Sequence[Any],
    labels: Sequence[Any],
    ignore: Sequence[Any] | None,
    target: str,
    input_format: InputFormat,
    n_jobs: int | None,
) -> Iterator[Example]:
    """Yield each image with the mean of its annotators' labels."""

    def read(index: int) -> Example:
        image, label = images[index], labels[index]
        try:
            pixels = input_format.prepare(image)
            targets = np.mean(soft_labels(label, target), axis=0)
            ignored = ignored_pixels(label, target, None if ignore is None else ignore[index])
            if targets.shape != pixels.shape[:2]:
                raise ValueError(f"it has shape {pixels.shape[:2]} but its label {targets.shape}")
        except ValueError as error:
            raise ValueError(f"training image {index + 1}: {error}") from error
        labelled = np.ones(targets.shape, bool) if ignored is None else ~ignored
        return Example(pixels, targets, labelled)

    yield from track(thread_map(read, range(len(images)), n_jobs), "Reading", len(images))
