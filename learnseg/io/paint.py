"""From a picture of labels to one value a pixel: palettes, layers, inks and damaged colours."""

from typing import Any

import cv2
import numpy as np

from learnseg._checks import full_scale
from learnseg.io.decoding import Raster, inverted, is_grey
from learnseg.io.legend import with_legend

BLACK, WHITE = 0, 0xFFFFFF
# On a layer, 0 is the transparent page, so black paint needs another number.
_BLACK_PAINT = 1 << 24
# Within this much in every channel, a damaged colour is the same colour.
COLOUR_TOLERANCE = 24
# How far, as a share of full scale, rounding may move a blend of ink and page off their line.
_BLEND_TOLERANCE = 0.012
# A picture with no more colours than this has no soft edges.
FEW_COLOURS = 16
_MOST_RESTORED = 64
_MOST_RIPPLE = 14


def label_values(raster: Raster) -> np.ndarray:
    """Return grey values, palette indices, the strength of a single ink, or a number a colour."""
    colour, alpha = raster.colour, raster.alpha
    if colour.shape[2] not in (1, 3):
        raise ValueError(
            f"a label has one value or colour a pixel, but this has shape {colour.shape}; "
            "several annotators are a list of labels"
        )
    if alpha is not None and alpha.min() == alpha.max():
        alpha = np.zeros_like(alpha) if alpha.max() == 0 else None
    if raster.indices is not None and (indices := _palette_values(raster, alpha)) is not None:
        return indices
    if alpha is not None:
        return _layer_values(colour, alpha)
    if is_grey(colour):
        # ImageJ and tifffile store a mask's marks as high values, but have viewers show them black.
        grey = inverted(colour[..., 0]) if raster.negative else colour[..., 0]
        return with_legend(grey, lossy=True) if raster.lossy else grey
    colour = _bytes(colour)
    strength = _single_ink(colour, raster.lossy)
    return _colour_values(colour, raster.lossy) if strength is None else strength


def colour_numbers(colours: Any) -> np.ndarray:
    """Number (..., 3) bytes as 0xRRGGBB, so that a class has the same number in every file."""
    levels = np.asarray(colours, np.int32)
    return levels[..., 0] << 16 | levels[..., 1] << 8 | levels[..., 2]


def colour_bytes(numbers: Any) -> np.ndarray:
    """Undo `colour_numbers`."""
    return (np.asarray(numbers, np.int64)[..., None] >> [16, 8, 0] & 255).astype(np.uint8)


def _bytes(colour: np.ndarray) -> np.ndarray:
    scale = 255 if colour.dtype.itemsize > 2 and colour.max() > 1 else full_scale(colour.dtype)
    scaled = colour if scale == 255 else np.rint(colour * np.float32(255 / scale))
    return np.ascontiguousarray(np.broadcast_to(scaled, (*colour.shape[:2], 3)), np.uint8)


def _palette_values(raster: Raster, alpha: np.ndarray | None) -> np.ndarray | None:
    """Return the indices, unless the palette only stores a picture, in an optimiser's order."""
    indices, table = raster.indices, raster.palette
    assert indices is not None and table is not None
    if is_grey(table):
        # ImageJ's inverting table shows the values 255 to 0 as black to white.
        is_inverting = np.array_equal(table[:, 0], np.arange(255, -1, -1))
        return indices if is_inverting else None
    numbers = colour_numbers(table)
    used = np.flatnonzero(np.bincount(indices.ravel())[: len(numbers)])
    page = (numbers[used] == BLACK) & (used != 255)
    misplaced = used[page].any() and numbers[0] != BLACK if alpha is None else False
    if misplaced or (alpha is not None and indices[alpha == 0].any()) or _has_blends(indices):
        return None
    palette = dict(zip(used.tolist(), numbers[used].tolist(), strict=True))
    return with_legend(indices, palette=palette, has_background=alpha is not None)


def _layer_values(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """On a transparent layer, what was painted is marked, in black too."""
    painted = alpha > alpha.max() / 2
    numbers = colour_numbers(_bytes(colour))
    paint = numbers[painted]
    if (paint == paint[:1]).all():
        ink = int(paint.max(initial=0)) or _BLACK_PAINT
        strength = np.rint(alpha * np.float32(255 / (alpha.max() or 1))).astype(np.uint8)
        return with_legend(strength, painted=True, palette={0: 0, 255: ink}, has_background=True)
    for page in BLACK, WHITE:  # A page with clear corners, as after a rotation, is no layer.
        if 2 * np.count_nonzero(paint == page) > alpha.size:
            return label_values(
                Raster(np.where(painted[..., None], _bytes(colour), colour_bytes(page)))
            )
    # Each colour may have an opacity of its own, so only a stroke's faint rim is dropped.
    painted = alpha > cv2.dilate(alpha.astype(np.float32), np.ones((5, 5), np.uint8)) / 2
    values = _colour_values(_bytes(colour) * painted[..., None], False)
    values[values == BLACK] = _BLACK_PAINT
    values[~painted] = 0
    return with_legend(values, has_background=True)


def _single_ink(colour: np.ndarray, lossy: bool) -> np.ndarray | None:
    """Return the strength of one coloured ink on a black or white page."""
    planes = np.moveaxis(colour, 2, 0).copy()  # numpy is slow along a short last axis.
    on_white = np.count_nonzero(planes.min(axis=0) > 223) > np.count_nonzero(planes.max(0) < 32)
    if on_white:
        planes = 255 - planes
    inked = planes.any(axis=0)
    ink = planes[:, inked].astype(np.float32)
    amount = ink.max(axis=0)
    strongest = ink[:, amount.argmax()]
    off_hue = np.abs(ink - strongest[:, None] / amount.max() * amount).max(axis=0) / 255
    if lossy:  # Such formats smear colour around every stroke.
        inks = _distance(_solids(colour), np.full(3, 255 * on_white)) > COLOUR_TOLERANCE
        if np.count_nonzero(off_hue > 0.3) > 0.02 * inked.size or np.count_nonzero(inks) > 1:
            return None
        strong = amount > 0.6 * amount.max()
        if np.mean(off_hue[amount > 0.3 * amount.max()] > 0.3) > 0.1:
            return None
        strongest = np.median(ink[:, strong], axis=1)
    elif off_hue.max() > _BLEND_TOLERANCE:
        return None
    strength = np.zeros(inked.shape, np.uint8)
    strength[inked] = np.rint(np.minimum(amount * (255 / strongest.max()), 255))
    # Red and dark red, each in regions of its own, are two classes.
    if not lossy and ((strength > 0) & (strength < 255)).any() and not are_blends(strength):
        return None
    full = int(colour_numbers(255 - strongest if on_white else strongest))
    palette = {0: WHITE if on_white else BLACK, 255: full}
    return with_legend(strength, painted=True, palette=palette, inexact=lossy)


def are_blends(grey: np.ndarray) -> bool:
    """Whether most of the middle values lie on a slope, between a higher and a lower neighbour."""
    levels, square = np.asarray(grey, np.float32), np.ones((3, 3), np.uint8)
    middle = (levels > levels.min()) & (levels < levels.max())
    sloping = (cv2.erode(levels, square) < levels) & (levels < cv2.dilate(levels, square))
    return bool(2 * np.count_nonzero(sloping) > np.count_nonzero(middle))


def _has_blends(numbers: np.ndarray) -> bool:
    """Whether there are many values, and most of them are only ever single pixels."""
    across, down = numbers[:, 1:] == numbers[:, :-1], numbers[1:] == numbers[:-1]
    values = np.unique(numbers[:, 1:][~across])
    if len(values) <= FEW_COLOURS:
        return False
    flat = across[1:] & across[:-1] & down[:, 1:]
    starts = flat[:, 1:] & ~flat[:, :-1]
    return 2 * len(np.unique(numbers[1:, 2:][starts])) < len(values)


def _colour_values(colour: np.ndarray, lossy: bool) -> np.ndarray:
    numbers = colour_numbers(colour)
    if not lossy and not _has_blends(numbers):
        return with_legend(numbers, painted=True)
    colours = _without_seams(colour, _with_thin_inks(colour, _solids(colour), lossy))
    nearest, distance = _nearest(colour, colours)
    # Damage lies along borders, whereas a photograph strays from its main colours everywhere.
    strays = np.mean(distance <= COLOUR_TOLERANCE) < 0.6 or np.median(distance) > _MOST_RIPPLE
    if len(colours) > _MOST_RESTORED or strays:
        raise ValueError(
            "this looks like a photograph, not like a label with one colour a class; "
            "save the paint alone, as PNG"
        )
    return with_legend(colour_numbers(colours)[nearest], painted=True, inexact=True)


def restored_greys(grey: np.ndarray, lossy: bool) -> np.ndarray | None:
    """Undo JPEG's damage or soft edges if a grey picture holds three or more flat levels."""
    colour = _bytes(np.asarray(grey)[..., None])
    levels = _solids(colour, 6 if lossy else 0)
    if len(levels) < 3:
        return None
    nearest, distance = _nearest(colour, levels)
    is_flat = np.mean(distance[grey > COLOUR_TOLERANCE] <= COLOUR_TOLERANCE / 2) > 0.6
    return with_legend(levels[nearest, 0], inexact=True) if is_flat else None


def _distance(colour: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The greatest difference in a channel."""
    gaps = np.abs(colour.astype(np.int16) - other.astype(np.int16))
    return np.maximum(np.maximum(gaps[..., 0], gaps[..., 1]), gaps[..., 2])


def _solids(colour: np.ndarray, ripple: int = COLOUR_TOLERANCE) -> np.ndarray:
    """The colours that fill areas, commonest first. Ripples and blends are seldom calm."""
    spread = cv2.morphologyEx(colour, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    calm = _distance(spread, np.zeros(3)) <= ripple
    numbers, counts = np.unique(colour_numbers(colour[calm]), return_counts=True)
    every, totals = np.unique(colour_numbers(colour), return_counts=True)
    shades, all_shades = colour_bytes(numbers), colour_bytes(every)
    found = []
    for _ in range(4 * _MOST_RESTORED):
        if not counts.any():
            break
        solid = shades[counts.argmax()]
        near = _distance(shades, solid) <= 1.5 * COLOUR_TOLERANCE
        alike = totals[_distance(all_shades, solid) <= COLOUR_TOLERANCE].sum()
        if counts[near].sum() >= max(9, 0.25 * alike):
            found.append(solid)
        counts[near] = 0
    return np.array(found, np.uint8).reshape(-1, 3)


def _with_thin_inks(colour: np.ndarray, solids: np.ndarray, lossy: bool) -> np.ndarray:
    """Add the colours of strokes that are too thin to be calm, and that no blend explains."""
    numbers, counts = np.unique(colour_numbers(colour), return_counts=True)
    shades = colour_bytes(numbers).astype(np.float32)
    found = list(solids.astype(np.float32)) or [shades[counts.argmax()]]
    misfit = np.full(len(shades), np.inf)
    for count in range(_MOST_RESTORED + 1):
        if count == len(found):
            if counts[misfit > 70].sum() < 20:
                break
            # JPEG scatters an ink's colour, whereas soft edges only fade it.
            far = misfit > (0.7 if lossy else 0.95) * misfit.max()
            far &= _distance(shades, shades[misfit.argmax()]) < 80
            found.append(np.average(shades[far], axis=0, weights=counts[far]))
        offsets = shades - found[count]
        for other in found[: count + 1]:
            line = other - found[count]
            share = np.clip(offsets @ line / max(line @ line, 1), 0, 1)
            misfit = np.minimum(misfit, np.linalg.norm(offsets - share[:, None] * line, axis=1))
    return np.rint(found).astype(np.uint8)


def _without_seams(colour: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Drop the colours that JPEG makes up where two others meet."""
    if len(colours) > _MOST_RESTORED:
        return colours
    nears = [(_distance(colour, one) <= COLOUR_TOLERANCE).view(np.uint8) for one in colours]
    around, kept = np.zeros(colour.shape[:2], np.uint8), list[int]()
    for number in np.argsort([-np.count_nonzero(near) for near in nears], kind="stable"):
        near = nears[number]
        count = np.count_nonzero(near)
        is_thin = 20 * np.count_nonzero(cv2.erode(near, np.ones((4, 4), np.uint8))) <= count
        if not (kept and is_thin and np.count_nonzero((around > 1) & near) >= 0.7 * count):
            kept.append(number)
            around += cv2.dilate(near, np.ones((9, 9), np.uint8)) > 0
    return colours[kept]


def _nearest(colour: np.ndarray, colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each pixel the nearest colour of those nearby, as a blend may look like a third."""
    best, least = np.zeros(colour.shape[:2], np.uint8), np.full(colour.shape[:2], np.inf, "f4")
    colours = colours[: _MOST_RESTORED + 1]
    for number, solid in enumerate(colours):
        near = (_distance(colour, solid) <= COLOUR_TOLERANCE).view(np.uint8)
        cores = cv2.erode(near, np.ones((3, 3), np.uint8))
        # A thin stroke has no core.
        cores = cores if 10 * np.count_nonzero(cores) > np.count_nonzero(near) else near
        far = cv2.dilate(cores, np.ones((9, 9), np.uint8)) == 0
        gaps = colour - solid.astype(np.float32)
        cost = np.sqrt(np.einsum("ijk,ijk->ij", gaps, gaps)) + np.float32(120) * far
        best[cost < least] = number
        np.minimum(least, cost, out=least)
    return best, _distance(colour, colours[best])
