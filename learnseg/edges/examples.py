"""Turn a user's images and labels into what the stages should answer at each pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import cv2
import numpy as np

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.labels import (
    AREA_TARGETS,
    annotator_maps,
    ignored_pixels,
    soft_labels,
    without_ignored,
)
from learnseg.pixels import Example, InputFormat


@dataclass(frozen=True)
class TrainingSet:
    """Sequences of equal length, which may load lazily, and how to read them."""

    images: Sequence[Any]
    labels: Sequence[Any]
    ignore: Sequence[Any]
    target: str
    input_format: InputFormat

    def __len__(self) -> int:
        return len(self.images)

    def read(self, index: int) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """Return an image as uint8, each annotator's soft map, and which pixels are labelled."""
        image, label, mask = self.images[index], self.labels[index], self.ignore[index]
        try:
            pixels, marks = self.input_format.prepare(image), soft_labels(label, self.target)
            ignored = ignored_pixels(label, self.target, mask)
            if marks[0].shape != pixels.shape[:2]:
                raise ValueError(f"it has shape {pixels.shape[:2]} but its label {marks[0].shape}")
        except ValueError as error:
            raise ValueError(f"{self._name(index)}: {error}") from error
        return pixels, marks, np.ones(marks[0].shape, bool) if ignored is None else ~ignored

    def _name(self, index: int) -> str:
        source = self.images.keys[index] if isinstance(self.images, LazySequence) else None
        return str(source) if isinstance(source, PathLike) else f"training image {index + 1}"

    def has_marks(self, index: int) -> bool:
        _, marks, labelled = self.read(index)
        return any(one[labelled].any() for one in marks)

    def examples(self, tolerance: float, n_jobs: int | None) -> Iterator[Example]:
        """Yield each image with the share of its annotators who marked near each pixel."""

        def example(index: int) -> Example:
            pixels, marks, labelled = self.read(index)
            marks = [one * labelled for one in marks]
            if tolerance and self.target not in AREA_TARGETS:
                offsets = np.arange(-int(tolerance), int(tolerance) + 1)
                disc = (np.hypot(offsets, offsets[:, None]) <= tolerance).astype(np.uint8)
                # The benchmark rewards a pixel that any annotator marked, hence the root.
                targets = {"marks": np.sqrt(np.mean([cv2.dilate(m, disc) for m in marks], axis=0))}
            else:
                targets = {"marks": np.mean(marks, axis=0)}
            if self.target == "outline":
                inside = annotator_maps(self.labels[index], "areas")
                targets["areas"] = np.mean(inside, axis=0, dtype=np.float32) * labelled
            return Example(pixels, targets, labelled, index)

        yield from track(thread_map(example, range(len(self)), n_jobs), "Reading", len(self))


def line_up(images: Any, labels: Any, ignore: Any) -> tuple[Sequence[Any], ...]:
    """Return the three as sequences of one length, with nothing left under the masks."""
    images, labels = check_sequence(images, "images"), check_sequence(labels, "labels")
    ignore = [None] * len(images) if ignore is None else check_sequence(ignore, "ignore")
    for name, items in ("labels", labels), ("ignore masks", ignore):
        if len(items) != len(images):
            raise ValueError(f"there are {len(images)} images but {len(items)} {name}")
    return images, without_ignored(labels, ignore), ignore
