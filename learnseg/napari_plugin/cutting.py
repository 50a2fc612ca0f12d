"""The tool that cuts objects out of boxes, or one object from strokes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox
from napari import Viewer
from napari.layers import Image, Labels, Shapes

from learnseg import list_methods, load, segment_from_seeds
from learnseg._checks import require
from learnseg.napari_plugin.panel import Panel, Work, layer_array, painted_on, plane_shape

_HINT = (
    "Draw a box around each object on a shapes layer. Or, on a labels layer, paint the object "
    "with 1 and its background with 2."
)


class CuttingPanel(Panel):
    """Shows the objects that a shapes layer or a labels layer marks, as a labels layer."""

    def __init__(self, viewer: Viewer) -> None:
        self.viewer = viewer
        self.image = ComboBox(label="Image", choices=self.layers_of(Image))
        self.marks = ComboBox(label="Boxes or strokes", choices=self.layers_of(Shapes, Labels))
        models = list_methods("objects", ready=True)
        self.model = ComboBox(label="Model for boxes", choices=models, value="grabcut")
        super().__init__(viewer, [self.image, self.marks, self.model], "Cut out", _HINT)
        self.marks.changed.connect(self._offer_model)
        self._offer_model()

    def prepare(self) -> tuple[Work, Callable[[Any], str]]:
        image, marks = self.image.value, self.marks.value
        require(image is not None, "Open an image first.")
        require(marks is not None, _HINT)
        shape = plane_shape(image)
        require(len(shape) == 2, f"{image.name} is a stack; cut objects out of one slice of it.")
        if isinstance(marks, Labels):
            work = partial(segment_from_seeds, layer_array(image), painted_on(image, marks))
        else:
            require(marks.data, _HINT)
            windows = [_window(corners, marks, image) for corners in marks.data]
            work = partial(_cut_boxes, self.model.value, layer_array(image), windows)

        def show(found: np.ndarray) -> str:
            self.show_labels("cut-out", found.astype(np.int32), image)
            count = np.count_nonzero(np.unique(found))
            return f"Cut out {count} of {len(marks.data) if isinstance(marks, Shapes) else 1}."

        return work, show

    def _offer_model(self) -> None:
        self.model.enabled = not isinstance(self.marks.value, Labels)


def _window(corners: np.ndarray, shapes: Shapes, image: Image) -> tuple[float, ...]:
    """A shape's box in the image's pixels. napari's coordinates are those of pixels' centres."""
    points = np.array([image.world_to_data(shapes.data_to_world(one)) for one in corners]) + 0.5
    return *points.min(axis=0)[::-1], *points.max(axis=0)[::-1]


def _cut_boxes(model: str, image: Any, windows: list[tuple[float, ...]]) -> np.ndarray:
    return load(model).segment_instances(np.asarray(image), windows)
