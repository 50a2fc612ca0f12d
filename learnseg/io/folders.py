"""Listing a folder, and pairing the files of two folders by stem."""

import re
import unicodedata
from collections.abc import Collection, Container
from pathlib import Path

from learnseg.io.decoding import (
    IMAGE_SUFFIXES,
    PAGE_ENDING,
    is_tiff,
    split_slice,
    tiff_slices,
    with_slices,
)
from learnseg.io.files import PathLike, reading

READABLE_SUFFIXES = IMAGE_SUFFIXES | {".mat"}

_ROLE = r"[ ._-](?:masks?|gt|labels?|truth|seg|edges?|ignore)"
_NUMBER = r"[ ._-](\d+)"
# What may follow the stem in a partner's name. A group captures the annotator's number.
_ENDINGS = [
    re.compile(f"(.+?){ending}")
    for ending in ("", _ROLE, rf"{_ROLE}[ ._-]?(\d+)", _NUMBER, _NUMBER + _ROLE)
]
_ROLE_ENDINGS = _ENDINGS[1:3]


def list_files(folder: PathLike, suffixes: Collection[str] = READABLE_SUFFIXES) -> list[Path]:
    """List a folder's images and MATLAB files in natural order: 2 before 10.

    Parameters
    ----------
    folder : path
        Hidden files and subfolders are left out.
    suffixes : collection of str, optional
        Lower-case extensions to keep, with the dot. Files match in any case.

    Returns
    -------
    list of Path

    Examples
    --------
    >>> for name in "10.png", "2.png", "notes.txt":
    ...     Path(name).touch()
    >>> [file.name for file in list_files(".")]
    ['2.png', '10.png']
    """
    return [p for p in _entries(folder) if p.suffix.lower() in suffixes and not p.is_dir()]


def pair_files(
    folder: PathLike, partner_folder: PathLike, *, required: bool = True
) -> list[tuple[Path, list[Path]]]:
    """Pair each image or prediction with its label files.

    The partners of ``a.jpg`` are ``a.png``, ``a_mask.png`` or ``a_gt.png``; for several annotators
    ``a_1.png``, ``a_2.png``, or one such file in each subfolder of `partner_folder`. TIFF
    stacks are paired slice by slice, as ``a.tif/a_page001.tif`` and so on, which the readers take.

    Parameters
    ----------
    folder, partner_folder : path
        Two folders, one folder twice if the labels have a suffix, or two files.
    required : bool
        Whether every file needs a partner.

    Returns
    -------
    list of (Path, list of Path)
        Each file in natural order, with one partner an annotator.

    Raises
    ------
    ValueError
        Naming a file on either side whose partner is missing or ambiguous.

    Examples
    --------
    >>> for name in "a.jpg", "a_mask.png":
    ...     Path(name).touch()
    >>> [(image.name, labels[0].name) for image, labels in pair_files(".", ".")]
    [('a.jpg', 'a_mask.png')]
    """
    folder, partner_folder = Path(folder), Path(partner_folder)
    if folder.is_file() and partner_folder.is_file():
        return _pair_slices(folder, partner_folder)
    files, groups = with_slices(list_files(folder)), annotator_groups(partner_folder)
    # Labels that lie beside their images are told from them by a suffix such as _mask.
    stems = {stem_key(file) for file in files}
    beside = [file for file in files if _owner(file, stems, _ROLE_ENDINGS)]
    shared = folder.samefile(partner_folder)
    if shared:
        files, groups = sorted(set(files) - set(beside), key=_natural_order), [beside]
    if not files:
        raise ValueError(f"{folder} holds no images")
    by_stem: dict[str, Path] = {}
    for file in files:
        if by_stem.setdefault(stem_key(file), file) != file:
            raise ValueError(f"{by_stem[stem_key(file)]} and {file} have the same stem; keep one")

    partners: dict[str, list[Path]] = {stem: [] for stem in by_stem}
    strays = [stray for group in groups for stray in assign_partners(group, partners)]
    alone = [by_stem[stem] for stem in by_stem if required and not partners[stem]]
    has_stacks = any(split_slice(file)[1] is not None for file in alone + strays)
    if has_stacks:
        _refuse_damaged_stacks(alone + strays)
    _refuse_unpaired(alone, partner_folder, has_stacks)
    _refuse_unpaired(strays, folder, has_stacks)
    return [(file, partners[stem]) for stem, file in by_stem.items()]


def _pair_slices(file: Path, partner: Path) -> list[tuple[Path, list[Path]]]:
    slices, others = with_slices([file]), with_slices([partner])
    if len(slices) != len(others):
        _refuse_damaged_stacks([file, partner])
        raise ValueError(
            f"{file} and {partner} differ in their number of slices: "
            f"{len(slices)} and {len(others)}"
        )
    return [(one, [other]) for one, other in zip(slices, others, strict=True)]


def _entries(folder: PathLike) -> list[Path]:
    visible = (path for path in Path(folder).iterdir() if not path.name.startswith((".", "__MAC")))
    return sorted(visible, key=_natural_order)


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", stem_key(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def stem_key(path: Path) -> str:
    """The stem, whatever its case and however the file system spells accents."""
    return unicodedata.normalize("NFC", path.stem).casefold()


def annotator_groups(folder: Path) -> list[list[Path]]:
    if files := list_files(folder):
        return [with_slices(files)]
    return [with_slices(list_files(entry)) for entry in _entries(folder) if entry.is_dir()]


def _owner(
    file: Path, stems: Container[str], endings: list[re.Pattern[str]] = _ENDINGS
) -> tuple[str, int | None] | None:
    """Return the stem that a partner belongs to, and its annotator's number if it has one."""
    name, page = stem_key(file), ""
    if found := PAGE_ENDING.search(name):  # a_mask_page001 belongs to a_page001.
        name, page = name[: found.start()], found[0]
    for ending in endings:
        match = ending.fullmatch(name)
        if match and match[1] + page in stems:
            return match[1] + page, int(match[2]) if ending.groups == 2 else None
    return None


def assign_partners(files: list[Path], partners: dict[str, list[Path]]) -> list[Path]:
    """Add each file to its stem's partners, and return those that belong to none."""
    strays = []
    taken: dict[str, dict[int | None, Path]] = {}
    for file in files:
        if (owner := _owner(file, partners)) is None:
            strays.append(file)
            continue
        stem, number = owner
        rivals = taken.setdefault(stem, {})
        for other_number, other in rivals.items():
            if number == other_number or None in (number, other_number):
                raise ValueError(
                    f"{other} and {file} both match {stem!r}; keep one, or number the annotators "
                    f"as {stem}_1, {stem}_2"
                )
        rivals[number] = file
        partners[stem].append(file)
    return strays


def _refuse_damaged_stacks(files: list[Path]) -> None:
    """A damaged stack is listed as one image, so its name would seem to be at fault."""
    for file in files:
        if file.is_file() and is_tiff(file):
            with reading(file):
                tiff_slices(file)


def _refuse_unpaired(files: list[Path], other_folder: Path, has_stacks: bool) -> None:
    if files:
        more = f" (nor have {len(files) - 1} more)" if len(files) > 1 else ""
        if has_stacks:
            more += (
                "; a stack pairs with a stack of the same name and as many slices, or with a file "
                "a slice, named like a_page001.png"
            )
        raise ValueError(f"{files[0]} has no file with a matching name in {other_folder}{more}")
