"""Listing a folder, and pairing the files of two folders by stem."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from os.path import commonprefix
from pathlib import Path

from learnseg.io.class_names import NAME_LISTS
from learnseg.io.decoding import (
    IMAGE_SUFFIXES,
    PAGE_ENDING,
    UNREAD_FORMATS,
    is_tiff,
    split_slice,
    tiff_slices,
    with_slices,
)
from learnseg.io.files import PathLike, reading
from learnseg.io.legend import ask
from learnseg.io.shapes import is_drawing, read_drawing

logger = logging.getLogger("learnseg")

READABLE_SUFFIXES = IMAGE_SUFFIXES | {".mat"}
SPLITS = ("train", "val", "test")

# LabelMe, YOLO and Pascal VOC.
SHAPE_SUFFIXES = frozenset({".json", ".txt", ".xml"})
# Documents, programs and sidecars, which nobody takes for an image or a label.
_CLUTTER = SHAPE_SUFFIXES | {
    *(".", ".aux", ".bat", ".cache", ".csv", ".db", ".docx", ".html", ".ini", ".ipynb", ".lnk"),
    *(".log", ".m", ".md", ".names", ".ovr", ".prj", ".py", ".rst", ".sh", ".tfw", ".toml"),
    *(".tsv", ".xlsx", ".xmp", ".yaml", ".yml"),
}
_BREAK = re.compile(r"[ ._-]|$")
_ROLE = (
    r"(?:masks?|gt(?:fine|coarse)?|labels?|(?:ground)?truth|seg(?:mentation)?|annotations?|"
    r"manual|edges?|ignore)"
)
_HAS_ROLE = re.compile(rf"[ ._-]{_ROLE}(?![a-z])")
_LEADING_ROLE = re.compile(rf"^(?:[a-z]+[ ._-])?{_ROLE}(?:[ ._-]|(?=\d))")


def list_files(folder: PathLike, suffixes: Collection[str] = READABLE_SUFFIXES) -> list[Path]:
    """List a folder's images and MATLAB files in natural order: 2 before 10.

    Parameters
    ----------
    folder : path
        Hidden files and subfolders are left out. If images are listed, a warning names any other
        file that is not a document.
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
    if set(suffixes) >= IMAGE_SUFFIXES and (others := _unread(Path(folder))):
        kinds = ", ".join(sorted({file.suffix.lower() for file in others}))
        skipped = f"{others[0]}{f' and {len(others) - 1} more' * (len(others) > 1)}"
        logger.warning("skipped %s: learnseg does not read %s files as images", skipped, kinds)
    return _listed(Path(folder), suffixes)


def _listed(folder: Path, suffixes: Collection[str]) -> list[Path]:
    return [p for p in _entries(folder) if p.suffix.lower() in suffixes and not p.is_dir()]


def _unread(folder: Path) -> list[Path]:
    known = READABLE_SUFFIXES | _CLUTTER
    return [p for p in _entries(folder) if (p.suffix.lower() or ".") not in known and p.is_file()]


def pair_files(
    folder: PathLike,
    partner_folder: PathLike,
    *,
    required: bool = True,
    ending: str | None = None,
) -> list[tuple[Path, list[Path]]]:
    """Pair each image or prediction with its label files.

    A label's name starts with its image's stem, less any words that all the images share:
    ``a.png``, ``a_mask.png`` or ``a.jpg.png`` for ``a.jpg``, and ``21_manual1.gif`` for
    ``21_training.tif``. An image's several labels are numbered, or lie in a subfolder each, or all
    in a subfolder of its name. Images and labels may both be divided into the same subfolders. TIFF
    stacks are paired slice by slice, as ``a.tif/a_page001.tif`` and so on, which the readers take.

    Parameters
    ----------
    folder, partner_folder : path
        Two folders, one folder twice if the labels have a suffix, or two files.
    required : bool, default True
        Whether every file needs a partner.
    ending : str, optional
        Only files whose names or stems end so are partners.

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
    pairs, strays = find_partners(Path(folder), Path(partner_folder), ending=ending)
    alone = [file for file, partners in pairs if not partners]
    refuse_unpaired(alone if required else [], Path(partner_folder))
    refuse_unpaired(strays, Path(folder))
    return pairs


def find_partners(
    folder: Path,
    partner_folder: Path,
    *,
    ending: str | None = None,
    several: bool = False,
    leaving: Collection[Path] = (),
) -> tuple[list[tuple[Path, list[Path]]], list[Path]]:
    """Return `pair_files` with nothing required, and the partners that belong to no file.

    With `several`, a file's partners may differ in more than a number. The files in `leaving` are
    on neither side.
    """
    if folder.is_file() and partner_folder.is_file():
        return _pair_slices(folder, partner_folder), []
    if folder.exists() and partner_folder.exists() and folder.is_dir() != partner_folder.is_dir():
        raise ValueError(f"{folder} and {partner_folder} must be two folders or two files")
    files, shared = list_files(folder), folder.samefile(partner_folder)
    files = with_slices(files or _nested_files(folder, partner_folder))
    files = [file for file in files if file not in leaving]
    beside = _labels_among(files, ending) if shared else set()
    files = [file for file in files if file not in beside]
    if not files:
        _refuse_unread(_unread(folder))
        raise ValueError(f"{folder} holds no images")
    by_stem = files_by_stem(files, ", or say with --ending which is the label" * shared)
    partners: dict[str, list[Path]] = {stem: [] for stem in by_stem}
    strays: list[Path] = []
    places = [partner_folder] if shared else _label_folders(partner_folder)
    one_each = _are_one_an_image(places[1:], by_stem)
    for place in places:
        maps = with_slices(_listed(place, READABLE_SUFFIXES))
        maps = [
            f for f in maps if _ends(f, ending) and f not in leaving and (f in beside or not shared)
        ]
        if one_each and place != partner_folder:
            partners.get(name_key(place.name), strays).extend(maps)
            continue
        shapes = [f for f in _listed(place, SHAPE_SUFFIXES) if _ends(f, ending)]
        # Beside masks, such files are notes, unless the "masks" are the photographs they describe.
        if maps and not _describes_one_of(shapes, maps):
            strays += assign_partners(maps, partners, loose=True, several=several)
        else:
            left = assign_partners(shapes, partners, loose=True, several=several)
            strays += (file for file in left if file.name not in NAME_LISTS and is_drawing(file))
    alone = [by_stem[stem] for stem in by_stem if not partners[stem]]
    if alone:
        owners = _Owners(by_stem, loose=True)
        others = [(file, owners.find(file)) for file in _unread(partner_folder)]
        _refuse_unread([file for file, owner in others if owner and not partners[owner[0]]])
    if strays:
        _refuse_unread(_unread(folder))
    if any(split_slice(file)[1] is not None for file in alone + strays):
        _refuse_damaged_stacks(alone + strays)
    return [(file, partners[stem]) for stem, file in by_stem.items()], strays


def files_by_stem(files: Iterable[Path], hint: str = "") -> dict[str, Path]:
    """Map each `stem_key` to its file, and refuse two files that share one."""
    by_stem: dict[str, Path] = {}
    for file in files:
        if (rival := by_stem.setdefault(stem_key(file), file)) != file:
            raise ValueError(f"{rival} and {file} have the same stem; keep one{hint}")
    return by_stem


def _nested_files(folder: Path, partner_folder: Path) -> list[Path]:
    """The images in subfolders, such as Cityscapes' cities, if the labels have the same ones."""
    groups = {place.name: list_files(place) for place in subfolders(folder)}
    names = [name for name, files in groups.items() if files]
    mirrored = all((partner_folder / name).is_dir() for name in names)
    is_divided = any(name.lower() in SPLITS for name in names)
    if names and mirrored and not is_divided and not folder.samefile(partner_folder):
        return [file for files in groups.values() for file in files]
    if groups and not _unread(folder):
        raise ValueError(
            f"{folder} holds no images, only subfolders such as {next(iter(names or groups))}/; "
            "name one of them, or gather the images in one folder"
        )
    return []


def _are_one_an_image(places: list[Path], stems: Collection[str]) -> bool:
    """Whether each subfolder holds the masks of the image that it is named after."""
    if 2 * sum(name_key(place.name) in stems for place in places) <= len(places):
        return False
    # Annotators may be numbered as the images are, but they name their files after those.
    listed = [frozenset(map(stem_key, _listed(place, READABLE_SUFFIXES))) for place in places]
    if not all(name in stems for names in listed for name in names):
        return True
    return len(places) >= len(stems) and len(set(listed)) > 1


def _describes_one_of(shapes: list[Path], pictures: list[Path]) -> bool:
    """LabelMe saves its files beside the photographs, and names those in them."""
    names = {name_key(picture.name) for picture in pictures}
    some = [file for file in shapes if file.suffix.lower() == ".json"][:3]
    return any(name_key(read_drawing(file).image) in names for file in filter(is_drawing, some))


def _ends(file: Path, ending: str | None) -> bool:
    name = Path(split_slice(file)[0].name.casefold())
    return ending is None or any(one.endswith(ending.casefold()) for one in (name.name, name.stem))


def _labels_among(files: list[Path], ending: str | None) -> set[Path]:
    """Labels that lie beside their images are told from them by a word such as _mask."""
    if ending is not None:
        return {file for file in files if _ends(file, ending)}
    names = {file: _split_page(stem_key(file))[0] for file in files}
    stems = set(names.values())
    extending = {
        file
        for file, name in names.items()
        if any(name[: found.start()] in stems for found in _HAS_ROLE.finditer(name))
    }
    named = {f for f, name in names.items() if _HAS_ROLE.search(name) or _LEADING_ROLE.match(name)}
    return extending or (named if len(named) < len(files) else set())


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


def subfolders(folder: PathLike) -> list[Path]:
    """A folder's subfolders in natural order, less hidden ones."""
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", stem_key(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def stem_key(path: Path) -> str:
    """The `name_key` of a file's stem."""
    return name_key(path.stem)


def name_key(name: str) -> str:
    """A name, whatever its case and however the file system spells accents."""
    return unicodedata.normalize("NFC", name).casefold()


def annotator_groups(folder: Path) -> list[list[Path]]:
    """A folder's images, or else those of each subfolder."""
    return [with_slices(_listed(place, READABLE_SUFFIXES)) for place in _label_folders(folder)]


def _label_folders(folder: Path) -> list[Path]:
    if _listed(folder, READABLE_SUFFIXES):
        return [folder]
    return [folder, *subfolders(folder)]


def _split_page(stem: str) -> tuple[str, str]:
    """a_mask_page001 belongs to a_page001."""
    found = PAGE_ENDING.search(stem)
    return (stem[: found.start()], found[0]) if found else (stem, "")


class _Owners:
    """Finds the longest stem that a name starts with. If `loose`, shared words need not match."""

    def __init__(self, stems: Iterable[str], loose: bool) -> None:
        parts = {stem: _split_page(stem) for stem in stems}
        tables = [{part: stem for stem, part in parts.items()}]
        while loose and (shorter := self._without_last_word(tables[-1])):
            tables.append(shorter)
        self._tables = [{"".join(key): stem for key, stem in one.items()} for one in tables]
        # image_01 goes with mask_01, and t01 with seg01.
        start = commonprefix([name for name, _ in parts.values()])  # noqa: RUF071
        self._start = re.split(r"\d", start)[0] if loose else None

    @staticmethod
    def _without_last_word(table: dict[tuple[str, str], str]) -> dict[tuple[str, str], str]:
        """A word that ends in a digit, such as t01, says which image it is."""
        found = {key: re.fullmatch(r"(.+)[ ._-]([^ ._-]*[^\d ._-])", key[0]) for key in table}
        if not all(found.values()) or len({one[2] for one in found.values() if one}) > 1:
            return {}
        return {(one[1], key[1]): table[key] for key, one in found.items() if one}

    def find(self, file: Path) -> tuple[str, str] | None:
        """The stem that a partner belongs to, and the rest of the partner's name."""
        whole, page = _split_page(stem_key(file))
        for name in self._spellings(whole):
            ends = [found.start() for found in _BREAK.finditer(name)][::-1]
            for table in self._tables:
                for end in ends:
                    if name[:end] + page in table:
                        return table[name[:end] + page], name[end:]
        return None

    def _spellings(self, name: str) -> Iterator[str]:
        yield name
        if self._start is not None and (role := _LEADING_ROLE.match(name)):
            rest = name[role.end() :]
            yield from (rest, self._start + rest)


def assign_partners(
    files: list[Path], partners: dict[str, list[Path]], loose: bool = False, several: bool = False
) -> list[Path]:
    """Add each file to its stem's partners, and return those that belong to none."""
    owners, strays = _Owners(partners, loose), []
    taken: dict[str, dict[str, Path]] = {}
    for file in files:
        if (owner := owners.find(file)) is None:
            strays.append(file)
            continue
        stem, ending = owner
        rivals = taken.setdefault(stem, {})
        for other_ending, other in rivals.items():
            numbered = re.sub(r"\d+", "0", ending) == re.sub(r"\d+", "0", other_ending)
            if ending == other_ending or not (numbered or several):
                choices = {
                    f"{text.lstrip(' ._-')}{one.suffix}" if text else one.suffix: f"for {one.name}"
                    for text, one in ((ending, file), (other_ending, other))
                }
                both = "; with --several annotators or --several parts, all are used"
                doubt = f"{other} and {file} both match {stem!r}{both * (ending != other_ending)}"
                ask(doubt, "ending", choices)
        rivals[ending] = file
        partners[stem].append(file)
    return strays


def _refuse_unread(files: list[Path]) -> None:
    if files:
        kind = UNREAD_FORMATS.get(suffix := files[0].suffix.lower(), suffix)
        raise ValueError(f"{files[0]}: learnseg does not read {kind} files; save it as PNG or TIFF")


def _refuse_damaged_stacks(files: list[Path]) -> None:
    """A damaged stack is listed as one image, so its name would seem to be at fault."""
    for file in files:
        if file.is_file() and is_tiff(file):
            with reading(file):
                tiff_slices(file)


def refuse_unpaired(files: list[Path], other_folder: Path, hint: str = "") -> None:
    """Name the first of the files that have no partner."""
    if files:
        more = f" (nor have {len(files) - 1} more)" if len(files) > 1 else ""
        if any(split_slice(file)[1] is not None for file in files):
            more += (
                "; a stack pairs with a stack of the same name and as many slices, or with a file "
                "a slice, named like a_page001.png"
            )
        raise ValueError(
            f"{files[0]} has no file with a matching name in {other_folder}{more}{hint}"
        )
