"""The maps to train and score on, given a label and its target."""

from typing import Any

import cv2
import numpy as np

from learnseg.features.thinning import thin
from learnseg.io.paint import colour_bytes
from learnseg.labels.arrays import label_array
from learnseg.labels.sets import read_alone
from learnseg.labels.targets import check_target, line_pixels, thin_if_thick
from learnseg.labels.values import covered_pixels, marks, value_kind


def region_borders(segmentation: Any) -> np.ndarray:
    """Return the borders between regions, as the Berkeley data set derives them.

    A pixel is on a border if the 2×2 block with it at top left holds two labels. The result is
    thinned.

    Parameters
    ----------
    segmentation : array of shape (H, W)
        One value a region.

    Returns
    -------
    bool ndarray of shape (H, W)

    Examples
    --------
    >>> region_borders([[1, 1, 2, 2]] * 2).astype(int)
    array([[0, 1, 0, 0],
           [0, 1, 0, 0]])
    """
    ids = label_array(segmentation)
    padded = np.pad(ids, (0, 1), mode="edge")
    return thin((ids != padded[1:, :-1]) | (ids != padded[:-1, 1:]) | (ids != padded[1:, 1:]))


def object_outlines(ids: np.ndarray) -> np.ndarray:
    """Return each object less its 3×3 erosion, thinned. The image's frame is no outline."""
    height, width = ids.shape
    padded = np.pad(ids, 1, mode="edge")
    touches_other = np.zeros(ids.shape, bool)
    for row, column in np.ndindex(3, 3):
        touches_other |= ids != padded[row : row + height, column : column + width]
    return thin(touches_other & (ids != 0))


_RED, _GREEN, _BLUE = range(3)
_PALETTE_IDS = (0, 0x800000, 0x008000)  # The colours of 0, 1 and 2 in PASCAL VOC's palette.
_RULE = (
    "scribbles must be 0 (unlabelled), 1 (object) or 2 (background), or strokes of two colours on "
    "a blank page: green for the object against red or blue, or red against blue"
)


def scribble_votes(labels: list[np.ndarray]) -> np.ndarray:
    """Annotators who say object, less those who say background."""
    votes = np.zeros(labels[0].shape, np.int16)
    for label in labels:
        inside, outside = _sides(label)
        votes += inside
        votes -= outside
    return votes


def _sides(label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    other = label[(label != 0) & (label != 1) & (label != 2)]
    if not other.size:
        return label == 1, label == 2
    if label.dtype != np.int32 or label.max() < 2**8:  # Colours come as int32 0xRRGGBB.
        raise ValueError(f"{_RULE}; but the label holds {other[0]}")
    if np.isin(label, _PALETTE_IDS).all():
        return label == _PALETTE_IDS[1], label == _PALETTE_IDS[2]
    return _coloured_sides(label)


def _coloured_sides(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    planes = np.moveaxis(colour_bytes(ids), 2, 0)
    least, middle, most = np.sort(planes, axis=0)
    vivid = most - least > 63
    if np.mean((most < 32) | (least > 223) | vivid) < 0.9:
        raise ValueError(f"{_RULE}; but this looks like a picture, so save the strokes alone")
    # Yellow, cyan and magenta have no leading channel.
    primary = vivid & (most - middle > (most - least) // 6)
    hue = planes.argmax(axis=0)
    strokes = [primary & (hue == channel) for channel in (_GREEN, _RED, _BLUE)]
    used = [one for one in strokes if one.any()]
    if len(used) != 2 or primary.sum() < 0.95 * vivid.sum():
        raise ValueError(f"{_RULE}; but the label has other colours")
    return used[0], used[1]


def annotator_maps(label: Any, target: str) -> list[np.ndarray]:
    """Return the pixels that each annotator wants found.

    Parameters
    ----------
    label : array of shape (H, W), or a list with one an annotator
    target : str
        As `resolve_target` returns it.

    Returns
    -------
    list of bool ndarray of shape (H, W)
        Lines are thinned if they are thick, and otherwise exactly as stored. Several annotators'
        scribbles are merged into one map by vote.

    Examples
    --------
    >>> annotator_maps(np.array([[0, 0, 7, 7]]), "areas")
    [array([[False, False,  True,  True]])]
    """
    arrays, _ = read_alone(label, check_target(target))
    if target == "scribbles":
        return [scribble_votes(arrays) > 0]
    return [_wanted_pixels(array, target) for array in arrays]


def marked_pixels(label: Any) -> np.ndarray:
    """Return the pixels that a label marks.

    Parameters
    ----------
    label : array of shape (H, W)
        All is marked but the background and void. A soft or JPEG-damaged label is cut at half its
        range (above 127 of 255).

    Returns
    -------
    bool ndarray of shape (H, W)

    Examples
    --------
    >>> marked_pixels(np.array([[0, 3, 127, 128, 237]], np.uint8)).astype(int)
    array([[0, 0, 0, 1, 1]])
    """
    return annotator_maps(label_array(label), "areas")[0]


def soft_labels(label: Any, target: str) -> list[np.ndarray]:
    """Return `annotator_maps` as float32, keeping the strength of soft lines.

    Parameters
    ----------
    label : array of shape (H, W), or a list with one an annotator
        A mean of several annotators' lines, saved as one grey image, keeps its values.
    target : str

    Returns
    -------
    list of float32 ndarray of shape (H, W), in [0, 1]

    Examples
    --------
    >>> soft_labels(np.array([[0, 255, 0]], np.uint8), "lines")
    [array([[0., 1., 0.]], dtype=float32)]
    """
    if target != "lines":
        return [mask.astype(np.float32) for mask in annotator_maps(label, target)]
    lines = (line_pixels(array, value_kind(array)) for array in read_alone(label, target)[0])
    return [thin_if_thick(mask).astype(np.float32) if ink is None else ink for mask, ink in lines]


def ignored_pixels(label: Any, target: str, ignore: Any = None) -> np.ndarray | None:
    """Return the pixels to leave out of training and scoring.

    Parameters
    ----------
    label : array of shape (H, W), or a list with one an annotator
    target : str
        Void pixels, and the unlabelled pixels of "scribbles", are left out.
    ignore : array of shape (H, W), a list of them, or None
        Its marked pixels are left out, and for "outline" and "regions" their neighbours too.

    Returns
    -------
    bool ndarray of shape (H, W), or None
        None if there is no mask and no void, and the labels are not scribbles.

    Examples
    --------
    >>> ignored_pixels(np.array([[0, 1, 2]]), "scribbles")
    array([[ True, False, False]])
    """
    arrays, void = read_alone(label, check_target(target))
    if target != "scribbles" and ignore is None and void is None:
        return None
    covered = covered_pixels(ignore, arrays[0].shape) | covered_pixels(void, arrays[0].shape)
    if target == "scribbles":
        return covered | (scribble_votes(arrays) == 0)
    if target in ("outline", "regions"):
        # An object that was drawn only as far as the mask seems to end there.
        return cv2.dilate(covered.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    return covered


def _wanted_pixels(label: np.ndarray, target: str) -> np.ndarray:
    kind = value_kind(label)
    if target == "lines":
        return thin_if_thick(line_pixels(label, kind)[0])
    if target == "areas":
        return marks(label, kind)
    if target == "outline":
        return object_outlines(label if kind == "classes" else marks(label, kind))
    if kind == "soft":
        raise ValueError(
            "a segmentation needs one exact value a region, but this one is blurred or "
            'JPEG-damaged; save it as PNG, or use the target "outline" for a mask'
        )
    return region_borders(label)
