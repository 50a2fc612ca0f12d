"""A picture made of titled rows of captioned images."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from learnseg.io import write_image

Panel = tuple[str, np.ndarray]

# In inches.
_WIDTH, _GAP, _TITLE, _CAPTION = 13, 0.08, 0.42, 0.3
_BLACK_QUANTILE = 0.99


def save_gallery(path: Path, rows: Mapping[str, Sequence[Panel]]) -> None:
    """Save rows of equal width as a PNG. 2-D images are maps in [0, 1], drawn dark on white."""
    heights = [
        (_WIDTH - _GAP * (len(panels) + 1)) / sum(_aspect(image) for _, image in panels)
        for panels in rows.values()
    ]
    top = sum(heights) + len(rows) * (_TITLE + _CAPTION)
    figure = Figure(figsize=(_WIDTH, top), dpi=140)
    inches = figure.dpi_scale_trans
    for (title, panels), height in zip(rows.items(), heights, strict=True):
        left, bottom = _GAP, top - _TITLE - height
        figure.text(left, bottom + height + 0.1, title, size=13, weight="bold", transform=inches)
        for caption, image in panels:
            width = height * _aspect(image)
            place = np.array([left, bottom, width, height]) / np.tile(figure.get_size_inches(), 2)
            axes = figure.add_axes(tuple(place), xticks=[], yticks=[])
            # Lines one pixel wide fade when they are scaled down, so the strongest are black.
            axes.imshow(image, cmap="gray_r", vmin=0, vmax=np.quantile(image, _BLACK_QUANTILE))
            axes.spines[:].set_color("0.75")
            figure.text(left, bottom - 0.2, caption, size=11, color="0.2", transform=inches)
            left += width + _GAP
        top = bottom - _CAPTION
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    write_image(path, np.asarray(canvas.buffer_rgba())[..., :3], made_by="demo")


def _aspect(image: np.ndarray) -> float:
    return image.shape[1] / image.shape[0]
