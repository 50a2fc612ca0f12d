"""Scribbles, as numbers or as strokes of two colours."""

import numpy as np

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
    planes = np.array([ids >> shift & 255 for shift in (16, 8, 0)], np.uint8)
    least, middle, most = np.sort(planes, axis=0)
    vivid = most - least > 63
    page = (most < 32) | (least > 223)
    if np.mean(page | vivid) < 0.9 or len(np.unique(ids[vivid] & 0xE0E0E0)) > 96:
        raise ValueError(f"{_RULE}; but this looks like a picture, so save the strokes alone")
    # Yellow, cyan and magenta have no leading channel.
    primary = vivid & (most - middle > (most - least) // 6)
    hue = planes.argmax(axis=0)
    strokes = [primary & (hue == channel) for channel in (_GREEN, _RED, _BLUE)]
    used = [one for one in strokes if one.any()]
    if len(used) != 2 or primary.sum() < 0.95 * vivid.sum():
        raise ValueError(f"{_RULE}; but the label has other colours")
    return used[0], used[1]
