"""Which pages of a TIFF file make up each of its images."""

from functools import lru_cache
from math import prod
from pathlib import Path

import numpy as np
import tifffile

from learnseg._checks import check_size

# For each slice its pages, which are its channels if there are several.
Slices = tuple[tuple[int, ...], ...]

_MOST_CHANNELS = 32
_PREVIEW_SHARE = 0.25  # Of the first image's pixels.


def is_tiff(file: Path) -> bool:
    """Whether the file starts as a TIFF does, whatever its name."""
    with file.open("rb") as stream:
        return stream.read(2) in (b"II", b"MM")


def tiff_slices(file: Path) -> Slices:
    """Return the slices in the file's order, less previews. An oversize slice is refused."""
    status = file.stat()
    return _slices(file.absolute(), (status.st_ino, status.st_mtime_ns, status.st_size))


def has_rows_as_pages(series: tifffile.TiffPageSeries) -> bool:
    """tifffile, and so scikit-image, stores an (H, W, C) array as H pages and notes the shape."""
    if series.kind != "shaped" or series.axes != "QYX":
        return False
    return series.shape[2] < min(series.shape[:2]) and series.shape[2] <= _MOST_CHANNELS


# Finding the slices reads every page's tags, which is too slow to repeat for each slice.
@lru_cache(maxsize=32)
def _slices(file: Path, version: tuple[int, ...]) -> Slices:
    with tifffile.TiffFile(file) as tiff:
        if not tiff.series:
            raise ValueError("the TIFF file is damaged or holds no image")
        if _lacks_pages(tiff):
            raise ValueError("the TIFF file is cut short: it lists pages that it does not hold")
        first, *others = tiff.series
        if has_rows_as_pages(first):
            check_size(*first.shape)
            return (tuple(range(first.shape[0])),)
        images = [first, *(one for one in others if not _is_preview(one.keyframe, first.keyframe))]
        return tuple(sorted(pages for series in images for pages in _series_slices(series)))


def _lacks_pages(tiff: tifffile.TiffFile) -> bool:
    """tifffile stops at a link to a missing page, and would give a shorter stack."""
    last_link = tiff.pages.next_page_offset
    if last_link is None:
        return False
    tiff.filehandle.seek(last_link)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _is_preview(page: tifffile.TiffPage, first: tifffile.TiffPage) -> bool:
    share = page.imagelength * page.imagewidth / (first.imagelength * first.imagewidth or 1)
    return page.is_reduced or page.is_mask or page.is_subifd or share <= _PREVIEW_SHARE


def _series_slices(series: tifffile.TiffPageSeries) -> list[tuple[int, ...]]:
    first = series.keyframe
    channels = series.sizes.get("channel", 1) * first.samplesperpixel
    check_size(first.imagelength, first.imagewidth, channels)
    if first.imagedepth > 1:
        raise ValueError("a volume stored as one page; save it with a page a slice")
    count = prod(series.shape) // first.size
    pages = [page for page in series if page is not None and page.parent is series.parent]
    if len(pages) != count:
        raise ValueError(
            f"only {len(pages)} of the stack's {count} pages are listed in this file, which is cut "
            "short, part of a set, or an ImageJ file over 4 GB; save it as one BigTIFF"
        )
    numbers = np.array([page.index for page in pages])
    axis = series.axes.find("C")
    if axis < 0 or prod(series.shape[axis:]) <= first.size:
        return [(number,) for number in numbers.tolist()]
    by_channel = numbers.reshape(prod(series.shape[:axis]), series.shape[axis], -1)
    return list(map(tuple, by_channel.swapaxes(1, 2).reshape(-1, series.shape[axis]).tolist()))
