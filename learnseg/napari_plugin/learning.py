"""The tool that learns classes or objects from what is painted on a labels layer."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, PushButton, Select
from napari import Viewer
from napari.layers import Image, Labels
from qtpy.QtWidgets import QFileDialog
from skimage.measure import label

from learnseg import InstanceSegmenter, SemanticSegmenter
from learnseg._checks import require
from learnseg._lazy import LazySequence
from learnseg._progress import track
from learnseg.grouping import link_instances
from learnseg.napari_plugin.panel import Panel, Work, layer_array, painted_on

_UNPAINTED, _BACKGROUND = 0, 1
_HINTS = {
    "Classes": "Paint a few strokes on each class, each with its own label.",
    "Instances": "Fill a few objects with labels from 2 up, and paint their surroundings with 1.",
}
# The efforts with which a correction shows in about two seconds.
_QUICK = {"Classes": 0.35, "Instances": 0.04}


class LearningPanel(Panel):
    """Trains on the paint, shows the result as a layer, and saves the model."""

    def __init__(self, viewer: Viewer) -> None:
        self.viewer = viewer
        self.model: Any = None
        self._settings: Any = None
        self.images = Select(label="Image", choices=self.layers_of(Image))
        self.images.tooltip = "Several layers are the channels of one image."
        self.images.max_height = 64
        self.paint = ComboBox(label="Paint", choices=self.layers_of(Labels))
        self.find = ComboBox(label="Find", choices=list(_HINTS))
        self.training = ComboBox(label="Training", choices=["Quick", "Thorough"])
        inputs = self.images, self.paint, self.find, self.training
        super().__init__(viewer, inputs, "Train", _HINTS["Classes"])
        self.save = PushButton(text="Save model…", enabled=False)
        self.insert(self.index(self.cancel) + 1, self.save)
        self.find.changed.connect(lambda kind: setattr(self.status, "value", _HINTS[kind]))
        self.save.changed.connect(self._save)

    def prepare(self) -> tuple[Work, Callable[[Any], str]]:
        layers, kind = list(self.images.value or self.images.choices), self.find.value
        require(layers, "Open an image first.")
        require(self.images.value or len(layers) == 1, "Select the image, or all its channels.")
        require(self.paint.value is not None, "Add a labels layer, and paint on it.")
        layers.sort(key=self.viewer.layers.index)
        paint, *_ = [painted_on(layer, self.paint.value) for layer in layers]
        require(paint.any(), f"{self.paint.value.name} is blank. {_HINTS[kind]}")
        effort = _QUICK[kind] if self.training.value == "Quick" else 1.0
        settings = kind, effort, list(map(id, layers))
        corrected = copy(self.model) if settings == self._settings and effort < 1 else None

        def show(outcome: tuple[Any, np.ndarray]) -> str:
            (self.model, found), self._settings = outcome, settings
            self.save.enabled = True
            self.show_labels(kind.lower(), found, layers[0])
            count = found.max() if kind == "Instances" else len(self.model.classes_)
            return f"Found {count} {kind.lower()}. Paint over the mistakes, and train again."

        return partial(_learn, kind, list(map(layer_array, layers)), paint, effort, corrected), show

    def _save(self) -> None:
        dialog = QFileDialog(self.native, "Save the model", filter="learnseg models (*.h5)")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix("h5")
        if dialog.exec():
            self.save_model(Path(dialog.selectedFiles()[0]))

    def save_model(self, path: Path) -> None:
        """Write the model whose result is shown."""
        try:
            assert self.model is not None
            self.model.save(path)
        except OSError as error:
            self.report(error)
        else:
            self.status.value = f"Saved. Use it with: learnseg segment IMAGES --model {path} -o OUT"


def _learn(
    kind: str, channels: Sequence[Any], paint: np.ndarray, effort: float, corrected: Any
) -> tuple[Any, np.ndarray]:
    """Train on the slices that hold paint, and segment every slice.

    `corrected` is None, or the model that the same images gave before the paint changed.
    """

    def plane(place: tuple[int, ...]) -> np.ndarray:
        return np.dstack([np.asarray(channel[(*place, ...)]) for channel in channels])

    places = list(np.ndindex(paint.shape[:-2]))
    marked = [place for place in places if paint[place].any()]
    images, strokes = LazySequence(plane, marked), [paint[place] for place in marked]
    unpainted = [one == _UNPAINTED for one in strokes]
    model: Any
    if kind == "Classes":
        model = SemanticSegmenter(unlabelled=_UNPAINTED, effort=effort).fit(images, strokes)
    else:
        require((paint == _BACKGROUND).any() and paint.max() > _BACKGROUND, _HINTS[kind])
        # Objects that do not touch may share a label.
        ids = [label(np.where(one == _BACKGROUND, 0, one)) for one in strokes]
        if corrected is None:
            model = InstanceSegmenter(target="objects", effort=effort).fit(images, ids, unpainted)
        else:
            model = corrected.refit_zones(images, ids, unpainted)
    found = (model.segment(plane(place)) for place in track(places, "Segmenting"))
    stack = link_instances(found) if kind == "Instances" else np.stack(list(found))
    return model, stack.reshape(paint.shape)
