"""A comparison as HTML that needs no other file.

Thumbnails of each method's best and worst items.
"""

import base64
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from learnseg._checks import check_image
from learnseg.compare.plots import Drawings, colour
from learnseg.compare.runs import Run
from learnseg.compare.summary import Summary
from learnseg.compare.tables import SIGNATURE, numeric_columns, one_line
from learnseg.compare.tasks import TASKS
from learnseg.datasets import Dataset
from learnseg.labels import annotator_maps, ignored_pixels, region_borders
from learnseg.labels.values import clear_ignored
from learnseg.metrics.counts import is_segmentation_list
from learnseg.metrics.inputs import as_soft_map

Predictions = Callable[[Run, int], Any]

# Indexed by predicted + 2 × true, and then ignored.
VERDICTS = {
    "background": (255, 255, 255),
    "wrongly added": (213, 94, 0),
    "missed": (86, 180, 233),
    "found": (60, 60, 60),
    "ignored": (225, 225, 225),
}
_SIDE = 280
_MOST_EACH_END = 3
_MOST_CARDS = 60  # About 3 MB.
_WINDOW_MARGIN = 0.2


@dataclass(frozen=True)
class Card:
    """One item: its id and score, and JPEG files of its image, truth and prediction."""

    id: str
    score: float
    pictures: tuple[bytes, ...]


def best_and_worst(
    run: Run, dataset: Dataset, predictions: Predictions, methods: int
) -> dict[str, list[Card]]:
    """The cards at both ends of a run's ranking; fewer if many `methods` share the page."""
    scores = TASKS[run.task].item_scores(run.counts)
    order = np.argsort(-scores, kind="stable").tolist()
    each = max(1, min(_MOST_EACH_END, _MOST_CARDS // (2 * methods), len(order) // 2))
    ends = {"Best": order[:each], "Worst": order[each:][::-1][:each]}
    cards: dict[str, list[Card]] = {}
    for end, indices in ends.items():
        for index in indices:
            if (prediction := predictions(run, index)) is not None:
                pictures = _pictures(run, dataset, index, prediction)
                cards.setdefault(end, []).append(Card(run.ids[index], scores[index], pictures))
    return cards


def _pictures(run: Run, dataset: Dataset, index: int, prediction: Any) -> tuple[bytes, ...]:
    target = "areas" if run.task == "masks" else run.protocol.get("target", dataset.target)
    ignore = None if dataset.ignore is None else dataset.ignore[index]
    label = clear_ignored(dataset.labels[index], ignore)
    truth = np.array(annotator_maps(label, target), np.float32).mean(axis=0)
    if is_segmentation_list(prediction):
        prediction = np.mean([region_borders(one) for one in prediction], axis=0)
    found = as_soft_map(prediction).astype(np.float32)
    if run.task == "boundaries":
        maps = [_lines(truth), _lines(found)]
    else:
        ignored, wanted = ignored_pixels(label, target, ignore), truth >= 0.5
        palette = np.array(list(VERDICTS.values()), np.uint8)
        verdicts = [3 * wanted, (found >= 0.5) + 2 * wanted]
        maps = [palette[v if ignored is None else np.where(ignored, -1, v)] for v in verdicts]
    crop = _around(None if dataset.windows is None else dataset.windows[index], truth.shape)
    return tuple(_jpeg(one[crop]) for one in (_photograph(dataset.images[index]), *maps))


def _photograph(image: Any) -> NDArray[np.uint8]:
    pixels = check_image(image)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype == np.uint8:
        return pixels
    # Data such as 12 bits in 16 would otherwise be black.
    pixels = pixels.astype(np.float32)
    return (255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)


def _lines(strength: NDArray) -> NDArray[np.uint8]:
    """Dark lines on white, widened so that they survive scaling down."""
    width = int(np.ceil(max(strength.shape) / _SIDE))
    wide = cv2.dilate(strength, np.ones((width, width), np.uint8))
    return (255 * (1 - wide / (wide.max() or 1))).astype(np.uint8)


def _around(window: Any, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The part of the image to show: an object's window with a margin, or all of it."""
    if window is None:
        return (slice(None),)
    x0, y0, x1, y1 = window
    margin = _WINDOW_MARGIN * max(x1 - x0, y1 - y0)
    return tuple(
        slice(int(np.clip(low - margin, 0, size - 1)), int(np.clip(high + margin + 1, 1, size)))
        for low, high, size in zip((y0, x0), (y1, x1), shape, strict=True)
    )


def _jpeg(pixels: NDArray[np.uint8]) -> bytes:
    picture, stream = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(stream, "JPEG", quality=75, optimize=True)
    return stream.getvalue()


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("learnseg.compare"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(data_url=_data_url, setting=_setting, one_line=one_line, colour=colour)
_TEMPLATES.globals.update(numeric_columns=numeric_columns, signature=SIGNATURE, verdicts=VERDICTS)


def table_fragment(summary: Summary) -> str:
    """The table and its notes alone, with no style sheet that could reach a notebook's own."""
    return _TEMPLATES.get_template("table.html").render(summary=summary)


def whole_page(
    summary: Summary,
    drawings: Drawings,
    galleries: Mapping[str, dict[str, list[Card]]],
) -> str:
    """The page, given each chart's SVG and each method's cards."""
    machines: list[dict[str, Any]] = []
    for standing in summary.standings:
        machine = {"Software": standing.run.versions, "Hardware": standing.run.hardware}
        if machine not in (known["facts"] for known in machines):
            machines.append({"facts": machine, "names": []})
        next(m for m in machines if m["facts"] == machine)["names"].append(standing.run.name)
    return _TEMPLATES.get_template("page.html").render(
        summary=summary, drawings=drawings, galleries=galleries, machines=machines
    )
