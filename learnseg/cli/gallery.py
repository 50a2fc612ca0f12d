"""A picture made of captioned rows of images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from learnseg.io import atomic_write

Row = tuple[str, Sequence[np.ndarray]]

_WIDTH_INCHES = 13
_CAPTION_INCHES = 0.4
_BLACK_QUANTILE = 0.99


def save_gallery(path: Path, rows: Sequence[Row]) -> None:
    """Save rows of equal width as a PNG. 2-D images are maps in [0, 1], drawn dark on white."""
    aspects = [[image.shape[1] / image.shape[0] for image in images] for _, images in rows]
    heights = [_WIDTH_INCHES / sum(row) + _CAPTION_INCHES for row in aspects]
    figure = Figure(figsize=(_WIDTH_INCHES, sum(heights)), layout="constrained")
    bands = figure.subfigures(len(rows), squeeze=False, height_ratios=heights)
    for band, (caption, images), widths in zip(bands.flat, rows, aspects, strict=True):
        band.suptitle(caption, x=0.005, ha="left")
        panels = band.subplots(1, len(images), squeeze=False, width_ratios=widths)
        for panel, image in zip(panels.flat, images, strict=True):
            # Lines one pixel wide fade when they are scaled down, so the strongest are black.
            panel.imshow(image, cmap="gray_r", vmin=0, vmax=np.quantile(image, _BLACK_QUANTILE))
            panel.set(xticks=[], yticks=[])
    with atomic_write(path) as stream:
        figure.savefig(stream, format="png", dpi=140)
