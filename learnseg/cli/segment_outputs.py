"""Segmenting one image of a batch, and writing what was asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from learnseg.cli.windows import window_error
from learnseg.io import check_writable, read_image, write_image
from learnseg.io.coco import coco_result, encode_mask, is_own_results, write_coco_results
from learnseg.io.orientation import as_stored
from learnseg.io.windows import Detection, upright_detections
from learnseg.segmenters import Patch, Segmenter, check_window, draw_overlay
from learnseg.segmenters.base import instance_map
from learnseg.segmenters.windows import check_window_count


@dataclass(frozen=True)
class Destinations:
    """Each image's files, and the one file of COCO results."""

    masks: dict[Path, Path]
    overlays: dict[Path, Path]
    results: Path | None

    def check_results(self, inputs: list[Path]) -> None:
        """Raise before any work is done if the results cannot be saved safely."""
        if self.results is None:
            return
        if self.results.exists():
            if any(file.exists() and file.samefile(self.results) for file in inputs):
                raise ValueError(
                    f"the input {self.results} would be overwritten; choose another folder"
                )
            if not is_own_results(self.results):
                raise ValueError(
                    f"{self.results}, which learnseg did not write, would be overwritten; "
                    "choose another folder"
                )
        check_writable(self.results)


@dataclass(frozen=True)
class Segmentation:
    """A batch's work. Maps are `numbered` by window, or else show one object in white."""

    segmenter: Segmenter
    windows: dict[Path, list[Detection]]
    destinations: Destinations
    numbered: bool
    # The COCO entries of each image that is finished.
    results: dict[Path, list[dict[str, Any]]] = field(default_factory=dict)

    def run(self, source: Path) -> None:
        """Segment an image's good windows and write its files; then raise for the bad windows."""
        detections = self.windows[source]
        check_window_count(len(detections))
        image = read_image(source)
        detections = upright_detections(detections, source, image.shape)
        errors = [window_error(one, image.shape) for one in detections]
        good = {k: one for k, one in enumerate(detections, 1) if errors[k - 1] is None}
        if good or not detections:
            self._write(source, image, good)
        if any(errors):
            distinct = dict.fromkeys(error for error in errors if error)
            raise ExceptionGroup("bad windows", [ValueError(error) for error in distinct])

    def write_results(self) -> None:
        """Write the COCO results of the finished images, if they are wanted."""
        if self.destinations.results and self.results:
            entries = [entry for image in self.windows for entry in self.results.get(image, [])]
            write_coco_results(self.destinations.results, entries)

    def _write(self, source: Path, image: np.ndarray, good: dict[int, Detection]) -> None:
        asked: list[Any] = [one.window for one in good.values()]
        if not good and not self.numbered:
            good, asked = {1: Detection("", "", check_window(None, image.shape))}, [None]
        entries = []

        def patches() -> Iterator[Patch]:
            found = self.segmenter.segment_patches(image, asked)
            for detection, patch in zip(good.values(), found, strict=True):
                if self.destinations.results:
                    entries.append(_coco_entry(detection, patch, source, image.shape))
                yield patch

        boxes = [check_window(window, image.shape) for window in asked]
        scores = [1.0 if one.score is None else one.score for one in good.values()]
        # A bad window keeps its number, so that the others' still match the file.
        numbers = np.array([0, *good], np.min_scalar_type(max(good, default=0)))
        instances = numbers[instance_map(patches(), boxes, scores, image.shape)]
        if mask_file := self.destinations.masks.get(source):
            write_image(mask_file, instances if self.numbered else instances > 0, made_by="segment")
        if overlay_file := self.destinations.overlays.get(source):
            write_image(overlay_file, draw_overlay(image, instances), made_by="segment")
        self.results[source] = entries


def _coco_entry(
    detection: Detection, patch: Patch, source: Path, shape: tuple[int, ...]
) -> dict[str, Any]:
    if detection.turned is None:
        return coco_result(detection, source, encode_mask(patch.mask, patch.top, patch.left, shape))
    # COCO's tools compare results with the annotation file, so these go the same way up.
    orientation, listed = detection.turned
    mask = as_stored(patch.whole_mask(shape), orientation)
    return coco_result(listed, source, encode_mask(mask, 0, 0, mask.shape))
