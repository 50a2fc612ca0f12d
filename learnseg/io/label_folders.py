"""A folder of labels, or one COCO file, read for the images or predictions that it belongs to."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learnseg._lazy import LazySequence
from learnseg.io.class_names import NAME_LISTS
from learnseg.io.coco import is_coco, listed_files, listed_image
from learnseg.io.decoding import decode, is_grey, split_slice, with_slices
from learnseg.io.files import PathLike, reading
from learnseg.io.folders import find_partners, list_files, name_key, refuse_unpaired, stem_key
from learnseg.io.labels import Canvas, read_labels, read_maps
from learnseg.io.legend import LabelOptions, with_legend
from learnseg.io.matlab import is_matlab
from learnseg.io.orientation import is_turned
from learnseg.io.outputs import source_orientation
from learnseg.io.predictions import read_prediction
from learnseg.io.shapes import read_drawing

logger = logging.getLogger("learnseg")

Pair = tuple[Path, list[Path]]


class LabelledFiles(NamedTuple):
    """A folder's labelled files, and their lazy labels and ignore masks."""

    files: list[Path]
    labels: Sequence[Any]
    ignore: Sequence[Any] | None
    are_matlab: bool
    subset_of: int | None  # The number of labelled images, if some have no file.


def open_labels(
    folder: PathLike,
    labels: PathLike,
    ignore: PathLike | None,
    options: LabelOptions,
    canvas: Callable[[Path], Canvas] = Canvas,
    subset: bool = False,
) -> LabelledFiles:
    """Pair a folder's files with their labels. Only a `subset` may leave labels over."""
    pairs, strays = _pair(Path(folder), Path(labels), options, scoring=canvas is not Canvas)
    kept = [pair for pair in pairs if pair[1]]
    if not kept and Path(labels).is_dir():
        # One file for all images, in a format that is not read, should say so itself.
        for file in list_files(labels, {".json", ".xml"})[:1]:
            read_drawing(file)
    if not (options.skip_unlabelled and kept):
        alone = [file for file, partners in pairs if not partners]
        hint = "; --skip-unlabelled leaves such images out (in Python, see LabelOptions)"
        refuse_unpaired(alone, Path(labels), hint if kept else "")
    elif len(kept) < len(pairs):
        count = len(pairs) - len(kept)
        logger.warning("%d of %d images have no label, and are left out", count, len(pairs))
    refuse_unpaired([] if subset else strays, Path(folder))
    in_parts = any(len(partners) > 1 for _, partners in kept)
    if options.several and not in_parts:
        raise ValueError(f"several does not apply: {labels} has one file an image")
    masks = None
    if ignore is not None:
        own = {file for _, partners in pairs for file in partners}
        mask_pairs, left = find_partners(Path(folder), Path(ignore), leaving=own)
        refuse_unpaired([] if subset else left, Path(folder))
        found = dict(mask_pairs)
        if not any(found.values()):
            raise ValueError(f"{ignore} holds no ignore masks")
        read = _Reader(LabelOptions(drawn_on=options.drawn_on), canvas, None)
        masks = LazySequence(read, [(file, found[file]) for file, _ in kept])
    read = _Reader(options, canvas, Path(labels) if in_parts else None)
    # One image may have several labels, such as a_1 and a_2.
    others = {re.sub(r"\d+$" * in_parts, "", stem_key(stray)) for stray in strays}
    return LabelledFiles(
        files=[file for file, _ in kept],
        labels=LazySequence(read, kept),
        ignore=masks,
        are_matlab=all(is_matlab(partners[0]) for _, partners in kept),
        subset_of=len(kept) + len(others) if others else None,
    )


def _pair(
    files: Path, labels: Path, options: LabelOptions, scoring: bool
) -> tuple[list[Pair], list[Path]]:
    coco = labels if is_coco(labels) else None
    if labels.is_dir():
        # Some tools save their COCO file among the images.
        lists = [file for file in list_files(labels, {".json"}) if file.name not in NAME_LISTS]
        coco = lists[0] if len(lists) == 1 and is_coco(lists[0]) else None
    if coco != labels:
        if labels.is_file() and labels.suffix.lower() in (".json", ".xml") and files.is_dir():
            read_drawing(labels)
        several = options.several is not None
        pairs, strays = find_partners(files, labels, ending=options.ending, several=several)
        if coco is None:
            return pairs, strays
        photographs = set() if options.ending else {file.name for file in listed_files(coco)}
        if any(f != coco and f.name not in photographs for _, some in pairs for f in some):
            return pairs, strays
    assert coco is not None
    images = with_slices(list_files(files) if files.is_dir() else [files])
    pairs = [(image, [coco] if listed_image(coco, image) else []) for image in images]
    # One file often serves several folders, but a score must not pass for the whole set's.
    stems = set(map(stem_key, images))
    return pairs, [one for one in listed_files(coco) if scoring and stem_key(one) not in stems]


@dataclass(frozen=True)
class _Reader:
    options: LabelOptions
    canvas: Callable[[Path], Canvas]
    parts_in: Path | None  # The labels' folder, if some image has several files.

    def __call__(self, pair: Pair) -> Any:
        image, files = pair
        found, is_list = [], len(files) > 1
        for file in files:
            maps, holds_list = read_maps(file, self.canvas(image), self.options.drawn_on)
            if self.parts_in is not None and not holds_list:
                maps = [with_legend(maps[0], part=self._part(file, image))]
            found += maps
            is_list |= holds_list
        options = replace(
            self.options, drawn_on=None, ending=None, skip_unlabelled=False, images=None
        )
        return options.attach(found if is_list else found[0]) if files else None

    def _part(self, file: Path, image: Path) -> str:
        """Its subfolder's name, or its name's ending: ``a_car_2.png`` is a car."""
        file, image = split_slice(file)[0], split_slice(image)[0]
        is_images_own = name_key(file.parent.name) in (stem_key(image), name_key(image.parent.name))
        if file.parent != self.parts_in and not is_images_own:
            return file.parent.name
        words, own = re.findall(r"[ ._-]*[^ ._-]+", file.stem), re.split("[ ._-]+", stem_key(image))
        ending = "".join(dropwhile(lambda word: name_key(word.strip(" ._-")) in own, words))
        return re.sub(r"(^|[ ._-])\d+$", "", ending).strip(" ._-")


def prediction_canvases(predictions: Path, images: PathLike | None) -> Callable[[Path], Canvas]:
    """Find the photograph behind each prediction: in `images`, or else in its folder's record."""
    if images is None:
        return _Predicted
    pairs, _ = find_partners(Path(images), predictions)
    sources = {file: Canvas(image) for image, files in pairs for file in files}
    listed = with_slices(list_files(predictions) if predictions.is_dir() else [predictions])
    refuse_unpaired([file for file in listed if file not in sources], Path(images))
    return sources.__getitem__


class _Predicted(Canvas):
    """A prediction stands in for its photograph."""

    def measure(self) -> tuple[tuple[int, int], int]:
        if is_matlab(self.path):
            shape = np.shape(read_prediction(self.path))[-2:]
        else:
            shape = super().measure()[0]
        return (shape[0], shape[1]), source_orientation(split_slice(self.path)[0])

    @property
    def is_checked(self) -> bool:
        return is_turned(source_orientation(split_slice(self.path)[0]))


def read_area_prediction(path: Path) -> Any:
    """Read a map of areas, which unlike one of boundaries may be in colour or have a palette."""
    if path.suffix.lower() not in (".mat", ".npy"):
        with reading(path):
            raster = decode(path)
        if raster.indices is not None or not is_grey(raster.colour):
            return read_labels(path)
    return read_prediction(path)
