"""One value a pixel from labels that were saved with colours, a palette or transparency."""

import numpy as np

from learnseg._checks import full_scale
from learnseg.io.decoding import Raster, is_grey

# How far, as a share of full scale, rounding may move a blend of ink and page off their line.
_BLEND_TOLERANCE = 0.012


def label_values(raster: Raster) -> np.ndarray:
    """Return grey values, palette indices, the strength of a single ink, or an id a colour."""
    colour, alpha = raster.colour, raster.alpha
    if colour.shape[2] not in (1, 3):
        raise ValueError(
            f"a label has one value or colour a pixel, but this has shape {colour.shape}; "
            "several annotators are a list of labels"
        )
    if alpha is not None and alpha.min() == alpha.max():
        alpha = np.zeros_like(alpha) if alpha.max() == 0 else None
    if raster.indices is not None and _indices_are_classes(raster.indices, colour, alpha):
        return raster.indices
    if alpha is not None:
        return _layer_values(colour, alpha)
    if is_grey(colour):
        # ImageJ and tifffile store a mask's marks as high values, but have viewers show them black.
        return 255 - colour[..., 0] if raster.negative else colour[..., 0]
    strength = _single_ink(colour, raster.lossy)
    return _colour_ids(colour) if strength is None else strength


def _indices_are_classes(indices: np.ndarray, colour: np.ndarray, alpha: np.ndarray | None) -> bool:
    """Optimisers and GIF writers order a palette freely, so only the background at 0 is trusted."""
    background = ~colour.any(axis=2) if alpha is None else alpha == 0
    return not is_grey(colour) and not indices[background].any()


def _layer_values(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """On a transparent layer, what was painted is marked, in black too."""
    paint = colour[alpha > alpha.max() / 2]
    if (paint == paint[:1]).all():
        return alpha
    ids = colour[..., 0] if is_grey(colour) else _colour_ids(colour)
    return np.where(alpha > 0, ids, 0)


def _single_ink(colour: np.ndarray, lossy: bool) -> np.ndarray | None:
    """Return the grey image that one coloured ink on a black or white page stands for."""
    white = full_scale(colour.dtype)
    planes = np.moveaxis(colour, 2, 0).copy()  # numpy is slow along a short last axis.
    on_white = np.mean(planes.min(axis=0) > white / 2) > 0.5
    if on_white:
        planes = white - planes
    inked = planes.any(axis=0)
    ink = planes[:, inked].astype(np.float32)
    amount = ink.max(axis=0)
    hue = ink[:, amount.argmax(), None] / amount.max()
    off_hue = np.abs(ink - hue * amount).max(axis=0) / white
    if lossy:  # Such formats smear colour around every stroke.
        is_single = np.count_nonzero(off_hue > 0.3) < 0.02 * inked.size
    else:
        is_single = off_hue.max() <= _BLEND_TOLERANCE
    if not is_single:
        return None
    strength = np.zeros(inked.shape, np.uint8)
    strength[inked] = np.rint(amount * (255 / amount.max()))
    return 255 - strength if on_white else strength


def _colour_ids(colour: np.ndarray) -> np.ndarray:
    """Number colours as 0xRRGGBB, so that a class has the same id in every file."""
    scale = 255 if colour.dtype.itemsize > 2 and colour.max() > 1 else full_scale(colour.dtype)
    levels = np.rint(colour * np.float32(255 / scale)).astype(np.int32)
    return levels[..., 0] << 16 | levels[..., 1] << 8 | levels[..., 2]
