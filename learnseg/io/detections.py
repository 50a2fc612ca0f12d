"""Windows as files list them: choosing among them, and finding the images that they name."""

import filecmp
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import nan
from operator import eq
from os.path import isfile
from pathlib import Path, PurePosixPath

from learnseg.io.folders import IMAGE_SUFFIXES, stem_key


@dataclass(frozen=True)
class Detection:
    """One entry of a file of windows.

    Attributes
    ----------
    image : str
        The image's stem, name or path.
    place : str
        Where the entry stands, for messages.
    window : (x0, y0, x1, y1)
    score, category, category_id, image_id
        None where the file has none.
    size : (height, width) or None
        The image's, according to an annotation file.
    problem : str or None
        Why the entry could not be read. Its window is then NaN.
    turned : (EXIF orientation, Detection) or None
        If the window was turned with its image: how, and the entry as it is listed.
    """

    image: str
    place: str
    window: tuple[float, ...] = (nan,) * 4
    score: float | None = None
    category: str | None = None
    category_id: int | str | None = None
    image_id: int | str | None = None
    size: tuple[int, int] | None = None
    problem: str | None = None
    turned: "tuple[int, Detection] | None" = None

    @property
    def category_keys(self) -> set[str]:
        """The category's name and id, in lower case."""
        return {str(key).casefold() for key in (self.category, self.category_id) if key is not None}


def select_detections(
    detections: Sequence[Detection],
    categories: Collection[str] = (),
    min_score: float | None = None,
) -> list[Detection]:
    """Keep the entries of some categories, by name or id, whose score is at least `min_score`."""
    wanted = {category.strip().casefold() for category in categories}
    readable = [one for one in detections if one.problem is None]
    known = {key for one in readable for key in one.category_keys}
    if readable and wanted and not wanted & known:
        raise ValueError(
            f"no window has the category {' or '.join(categories)}; "
            f"they have {', '.join(sorted(known)[:200]) or 'no categories'}"
        )
    unscored = [one for one in readable if one.score is None]
    if min_score is not None and unscored:
        raise ValueError(f"{unscored[0].place} has no score to filter by")

    def is_kept(one: Detection) -> bool:
        other_kind = wanted and not wanted & one.category_keys
        if other_kind and (one.category_keys or one.problem is None):
            return False
        return min_score is None or one.score is None or one.score >= min_score

    return list(filter(is_kept, detections))


def match_names(names: Iterable[str], images: Iterable[Path], base: Path) -> dict[str, Path]:
    """Map those names that belong to one of `images`, whose stems differ, to their image.

    A name is a stem, a file name or a path, which may be relative to `base`.
    """
    by_stem = {stem_key(image): image for image in images}
    by_number = defaultdict(list)
    for stem, image in by_stem.items():
        if stem.isdigit():
            by_number[stem.lstrip("0")].append(image)
    rivals = defaultdict(list)
    for name in dict.fromkeys(names):
        path = _folded(name)
        found = by_stem.get(path.stem) if path.suffix in IMAGE_SUFFIXES else None
        found = found or by_stem.get(path.name)
        # Spreadsheets drop the leading zeros of a stem that looks like a number.
        if found is None and path.name.isdigit() and len(by_number[path.name]) == 1:
            found = by_number[path.name][0]
        if found is not None and not _is_another_file(name, found, base):
            rivals[found].append(name)
    return {name: image for image, some in rivals.items() for name in _likeliest(some, image)}


def _folded(name: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", name).casefold().replace("\\", "/"))


def _is_another_file(name: str, image: Path, base: Path) -> bool:
    if len(_folded(name).parts) == 1 or not image.is_file():
        return False
    places = (folder / name.replace("\\", "/") for folder in (base, Path()))
    # Unlike Path.is_file, this does not raise for a name that is too long.
    files = list(filter(isfile, places))
    return bool(files) and not any(filecmp.cmp(file, image, shallow=False) for file in files)


def _likeliest(names: list[str], image: Path) -> list[str]:
    """Of `train/1.jpg` and `val/1.jpg`, or of `a.jpg` and `a.png`, only one can be the image."""
    own = _folded(str(image.absolute()))
    paths = {name: _folded(name) for name in names}
    if any(path.name == own.name for path in paths.values()):
        paths = {
            n: p
            for n, p in paths.items()
            if p.name == own.name or p.stem != own.stem or not p.suffix
        }
    folders = {path.parts[-2::-1] for path in paths.values() if len(path.parts) > 1}
    shared = {
        folder: sum(takewhile(bool, map(eq, folder, own.parts[-2::-1]))) for folder in folders
    }
    best = [folder for folder in folders if shared[folder] == max(shared.values())]
    exact = [folder for folder in folders if shared[folder] == len(folder)]
    if len(best) > 1 and not exact:
        raise ValueError(f"{' and '.join(list(paths)[:2])} could both be {image}; keep one")
    kept = {*exact, *(best if len(best) == 1 else ())}
    return [n for n, path in paths.items() if len(path.parts) == 1 or path.parts[-2::-1] in kept]
