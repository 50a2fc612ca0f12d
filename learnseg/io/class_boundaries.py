"""Boundaries by class: SBD's ``GTcls`` and ``GTinst`` files, and folders of maps for each class."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learnseg._checks import check_size
from learnseg._lazy import LazySequence
from learnseg.io.files import reading
from learnseg.io.folders import list_files, refuse_unpaired, stem_key
from learnseg.io.matlab import has_field, pick, read_variables
from learnseg.io.predictions import read_prediction


class ClassTruth(NamedTuple):
    """One image's truth."""

    lines: Sequence[np.ndarray]  # A bool map for each class.
    regions: np.ndarray | None = None  # Each pixel's class, from 1.
    joined: bool = False  # Whether each map joins the outlines of a class's objects.


def read_class_truth(path: Path, n_classes: int) -> ClassTruth:
    """Read a file of SBD, or one that SEAL's scripts made from SBD or Cityscapes."""
    with reading(path) as file:
        name, value = pick(read_variables(file), "GTcls", "GTinst")
        needed = ["Boundaries", "Segmentation", *["Categories"] * (name == "GTinst")]
        if value.dtype.kind not in "OV" or not all(has_field(value, one) for one in needed):
            raise ValueError(f"expected GTcls or GTinst, with the fields {', '.join(needed)}")
        fields = value.ravel()[0]
        lines = list(map(_dense, np.ravel(fields["Boundaries"])))
        regions = np.asarray(fields["Segmentation"]).astype(np.intp)
        if name == "GTinst":
            categories = np.ravel(fields["Categories"]).astype(np.intp)
            if regions.max() > len(categories) or not set(categories) <= {*range(1, n_classes + 1)}:
                raise ValueError(f"Categories must give each object a class from 1 to {n_classes}")
            regions = np.r_[0, categories][regions]
            # SBD has a map for each object, and SEAL one for each class.
            marked = {number for number, one in enumerate(lines, 1) if one.any()}
            if len(lines) == len(categories) and (
                len(lines) != n_classes or marked - {*categories}
            ):
                joined = np.zeros((n_classes, *regions.shape), bool)
                for category, outline in zip(categories, lines, strict=True):
                    joined[category - 1] |= outline
                return ClassTruth(list(joined), regions, joined=True)
        if len(lines) != n_classes:
            raise ValueError(f"the file has {len(lines)} classes, and the protocol {n_classes}")
    return ClassTruth(lines, regions)


def _dense(matrix: Any) -> np.ndarray:
    check_size(*matrix.shape)
    marked = matrix != 0
    return np.ascontiguousarray(marked.toarray() if hasattr(marked, "toarray") else marked)


def open_class_folders(
    predictions: Path, truths: Path, n_classes: int, subset: bool
) -> tuple[list[str], Sequence[Any], list[Path], int | None]:
    """Return the images' names, their maps and truth files, and how many truths a subset has."""
    numbered = {
        int(match[1]): folder
        for folder in predictions.iterdir()
        if folder.is_dir() and (match := re.fullmatch(r"class_(\d+)", folder.name))
    }
    if numbered and sorted(numbered) != list(range(1, n_classes + 1)):
        raise ValueError(f"{predictions} must hold the folders class_001 to class_{n_classes:03}")
    folders = [numbered[number] for number in sorted(numbered)] or [predictions]
    listed = [
        list_files(folder) if numbered else list_files(folder, {".npy"}) for folder in folders
    ]
    by_stem = [{stem_key(file): file for file in files} for files in listed]
    if not by_stem[0]:
        raise ValueError(f"{predictions} holds neither .npy files nor maps in class_001 and so on")
    everywhere = {stem: file for files in by_stem for stem, file in files.items()}
    for folder, files, stems in zip(folders, listed, by_stem, strict=True):
        if len(stems) < len(files):
            raise ValueError(f"{folder} holds two files with the same stem; keep one")
        refuse_unpaired([file for stem, file in everywhere.items() if stem not in stems], folder)
    labels = {stem_key(file): file for file in list_files(truths, {".mat"})}
    refuse_unpaired([file for stem, file in by_stem[0].items() if stem not in labels], truths)
    if not subset:
        hint = "; to score only the images that have maps, use --subset"
        refuse_unpaired(
            [f for stem, f in labels.items() if stem not in everywhere], predictions, hint
        )

    def read(stem: str) -> Any:
        maps = LazySequence(read_prediction, [files[stem] for files in by_stem])
        return maps if numbered else maps[0]

    names = [file.stem for file in by_stem[0].values()]
    subset_of = len(labels) if len(labels) > len(names) else None
    return names, LazySequence(read, list(by_stem[0])), [labels[s] for s in by_stem[0]], subset_of
