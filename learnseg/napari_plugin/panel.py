"""What the two tools share: work off the interface's thread, and results as labels layers."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from threading import Event
from typing import Any

import numpy as np
from magicgui.widgets import Container, Label, ProgressBar, PushButton
from napari import Viewer
from napari.layers import Image, Labels, Layer
from napari.utils.notifications import show_error
from qtpy.QtCore import Qt
from superqt.utils import create_worker, ensure_main_thread

from learnseg._checks import MAX_PIXELS, require
from learnseg._progress import observed

Work = Callable[[], Any]


class _Cancelled(Exception):
    pass


class Panel(Container):
    """A dock widget with a button that starts one piece of work at a time.

    A subclass writes `prepare`, which reads the layers on the interface's thread. It returns the
    work, which must not touch the interface, and a function that shows the work's result.
    """

    def __init__(self, viewer: Viewer, inputs: Sequence[Any], action: str, hint: str) -> None:
        self.viewer = viewer
        self.start = PushButton(text=action)
        self.cancel = PushButton(text="Cancel", enabled=False)
        self.progress = ProgressBar(visible=False)
        self.status = Label(value=hint)
        # Messages quote the names of layers and files, which are not markup.
        self.status.native.setTextFormat(Qt.TextFormat.PlainText)
        self.status.native.setWordWrap(True)
        self._stop: Event | None = None
        self._shown: dict[str, tuple[Labels, np.ndarray]] = {}
        self.status.native.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.status.min_height = 120
        controls = [self.start, self.cancel, self.progress, self.status]
        super().__init__(widgets=[Container(widgets=inputs), *controls], labels=False)
        self.native.layout().addStretch()
        self.start.changed.connect(self._start)
        self.cancel.changed.connect(self._cancel)

    def prepare(self) -> tuple[Work, Callable[[Any], str]]:
        """Return the work, and a function that shows its result and returns a message."""
        raise NotImplementedError

    @property
    def busy(self) -> bool:
        return self._stop is not None

    def layers_of(self, *kinds: type) -> Callable[[Any], list[tuple[str, Layer]]]:
        """The choices of a menu: the layers of some kinds, less this panel's results."""

        def choices(_: Any) -> list[tuple[str, Layer]]:
            own = [layer for layer, _ in getattr(self, "_shown", {}).values()]
            found: list[Layer] = [one for one in self.viewer.layers if isinstance(one, kinds)]
            return [(one.name, one) for one in found if one not in own]

        return choices

    def show_labels(self, name: str, labels: np.ndarray, over: Layer) -> None:
        """Show a result in place of the last one, unless the user has painted on that."""
        last: tuple[Any, Any] = self._shown.get(name, (None, None))
        layer, shown = last
        reusable = layer in self.viewer.layers and np.array_equal(layer.data, shown)
        if not reusable or layer.ndim != labels.ndim:
            layer, selected = (
                Labels(labels, name=name, opacity=0.4),
                set(self.viewer.layers.selection),
            )
            self._shown[name] = layer, labels
            self.viewer.layers.append(layer)
            self.viewer.layers.selection = selected  # So that the brush stays where it was.
        layer.data, self._shown[name] = labels.copy(), (layer, labels)
        for part in "scale", "translate", "rotate", "shear", "affine":
            setattr(layer, part, getattr(over, part))
        self.reset_choices()

    def report(self, error: Exception) -> None:
        self.status.value = str(error) or type(error).__name__
        show_error(self.status.value)

    def _start(self) -> None:
        try:
            work, show = self.prepare()
        except Exception as error:
            self.report(error)
            return
        stop = Event()
        self._set_running(stop)
        self.status.value = "Working"
        handlers = {
            "returned": partial(self._finish, stop, show),
            "errored": partial(self._finish, stop, None),
        }
        create_worker(self._run, work, stop, _connect=handlers)

    def _run(self, work: Work, stop: Event) -> Any:
        def step(description: str, done: int, total: int | None) -> None:
            if stop.is_set():
                raise _Cancelled
            ensure_main_thread(self._show_progress)(stop, description, done, total)

        with observed(step):
            return work()

    def _show_progress(self, stop: Event, description: str, done: int, total: int | None) -> None:
        if stop is self._stop:
            self.status.value = description
            self.progress.max, self.progress.value = total or 0, done if total else 0

    def _finish(self, stop: Event, show: Callable[[Any], str] | None, outcome: Any) -> None:
        if stop is not self._stop:  # It was cancelled.
            return
        self._set_running(None)
        if show is None:
            self.report(outcome)
        else:
            self.status.value = show(outcome)

    def _cancel(self) -> None:
        if self._stop is not None:
            self._stop.set()  # The thread ends at its next step, and its result is dropped.
            self._set_running(None)
            self.status.value = "Cancelled"

    def _set_running(self, stop: Event | None) -> None:
        self._stop = stop
        self.start.enabled = not self.busy
        self.cancel.enabled = self.progress.visible = self.busy
        self.progress.max = 0


def plane_shape(layer: Image | Labels) -> tuple[int, ...]:
    """The layer's shape at full resolution, without its axis of colours."""
    shape = tuple(map(int, layer.level_shapes[0]))
    require(
        prod(shape) <= MAX_PIXELS,
        f"{layer.name} has over {MAX_PIXELS // 10**6} megapixels. Train on a crop of it, save the "
        "model, and run learnseg segment on the whole.",
    )
    return shape


def layer_array(layer: Image | Labels) -> Any:
    """The layer's data at full resolution, which may be lazy."""
    return layer.data[0] if layer.multiscale else layer.data


def painted_on(image: Image, paint: Labels) -> np.ndarray:
    """A copy of a labels layer, which the user may go on painting, checked against its image."""
    shape, wanted = plane_shape(paint), plane_shape(image)
    require(shape == wanted, f"{paint.name} has the shape {shape}, but {image.name} has {wanted}.")
    corners = np.zeros(len(shape)), np.array(shape)
    require(
        all(np.allclose(paint.data_to_world(one), image.data_to_world(one)) for one in corners),
        f"{paint.name} does not lie on {image.name}; give both the same scale and position.",
    )
    return np.array(layer_array(paint))
