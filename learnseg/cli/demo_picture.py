"""The picture that `learnseg demo` makes: titled rows of captioned images.

Its samples come with learnseg or in scikit-image's wheel; most others are downloads.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from skimage import data

from learnseg.cli.messages import say
from learnseg.cli.occlusion_outputs import draw_occlusions
from learnseg.datasets import make_cells, make_shapes, pasture
from learnseg.edges import BEL, Canny
from learnseg.instances import InstanceSegmenter
from learnseg.io import write_image
from learnseg.registry import load
from learnseg.segmenters import draw_overlay
from learnseg.semantic import SemanticSegmenter

Panel = tuple[str, np.ndarray]

# In inches.
_WIDTH, _GAP, _TITLE, _CAPTION = 13, 0.08, 0.42, 0.3
_BLACK_QUANTILE = 0.99

# Each stroke's class, and its points as (x, y): glands, the stroma between them, and empty space.
_STROKES = (
    (1, [(40, 120), (130, 190), (230, 170)]),
    (1, [(350, 40), (420, 120), (400, 240)]),
    (1, [(40, 250), (110, 350), (100, 470)]),
    (2, [(120, 255), (200, 330), (215, 450)]),
    (2, [(225, 295), (290, 250), (340, 295)]),
    (2, [(215, 272), (262, 232), (280, 195), (305, 240)]),
    (2, [(485, 40), (490, 220), (425, 340)]),
    (3, [(10, 320), (25, 370), (15, 470)]),
    (3, [(305, 60), (340, 130), (368, 180)]),
)
_EFFORT, _CELL_IMAGES = 0.5, 3
_TRAINING_IMAGES, _TEST_IMAGES, _SHAPES_SIZE = 8, 4, (96, 128)
_CAMERAMAN_WINDOW = (2, 60, 330, 510)
_WINDOW_COLOUR, _OUTLINE_COLOUR = (0, 114, 178), (255, 140, 0)


def make_rows(jobs: int) -> dict[str, list[Panel]]:
    """Run the models, and return each row's panels under its title."""
    learned = (
        f"Outlines, learned just now from {_TRAINING_IMAGES} generated images and scored on "
        f"{_TEST_IMAGES} others"
    )
    return {
        "Classes and cells, learned just now from a few labels": _learn_from_few(jobs),
        "Boundaries in photographs": _detect_in_photographs(jobs),
        learned: _learn_shapes(jobs),
        "Objects and depth order": _find_objects(jobs),
    }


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


def stroked_tissue() -> tuple[np.ndarray, np.ndarray]:
    """A stained section, and a few strokes on each of its three kinds of area."""
    image = data.immunohistochemistry()
    strokes = np.zeros(image.shape[:2], np.uint8)
    for value, points in _STROKES:
        cv2.polylines(strokes, [np.array(points)], False, (value,), 7)
    return image, strokes


def _learn_from_few(jobs: int) -> list[Panel]:
    say("Learning three classes from strokes.")
    tissue, strokes = stroked_tissue()
    classes = SemanticSegmenter(unlabelled=0, effort=_EFFORT, n_jobs=jobs).fit([tissue], [strokes])
    say(f"Learning to count cells from {_CELL_IMAGES} generated images.")
    (image, *others), (truth, *ids) = make_cells(_CELL_IMAGES + 1, random_state=0)
    cells = InstanceSegmenter(effort=_EFFORT, n_jobs=jobs).fit(others, ids).segment(image)
    return [
        (f"{len(_STROKES)} strokes", draw_overlay(tissue, strokes)),
        ("Their classes", draw_overlay(tissue, classes.segment(tissue))),
        (f"A new image of {len(np.unique(truth)) - 1} generated cells", np.dstack([image] * 3)),
        (f"{cells.max()} found, after {_CELL_IMAGES} labelled images", draw_overlay(image, cells)),
    ]


def _detect_in_photographs(jobs: int) -> list[Panel]:
    say("Finding boundaries in scikit-image's photographs.")
    detector = load("edges").set_params(n_jobs=jobs)
    panels = []
    for photograph in data.astronaut(), data.coffee():
        panels += [
            ("Photograph", photograph),
            ("Canny, on grey", _bold(Canny().detect(photograph))),
            ('Model "edges"', _bold(detector.detect(photograph))),
        ]
    return panels


def _learn_shapes(jobs: int) -> list[Panel]:
    say(f"Training a detector on {_TRAINING_IMAGES} generated images.")
    learned = BEL(n_jobs=jobs).fit(*make_shapes(_TRAINING_IMAGES, _SHAPES_SIZE, 0))
    images, labels = make_shapes(_TEST_IMAGES, _SHAPES_SIZE, 1)
    detectors = {"Canny": Canny(n_jobs=jobs), "BEL": learned}
    scored = {
        f"{name}, ODS {one.score(images, labels):.2f}": one for name, one in detectors.items()
    }
    print(f"On {len(images)} new generated images: {'; '.join(scored)}")
    panels = []
    for image in images[:2]:
        panels.append(("New image", image))
        panels += [(caption, one.detect(image)) for caption, one in scored.items()]
    return panels


def _find_objects(jobs: int) -> list[Panel]:
    say("Cutting out a person in a window, and finding a cow with none.")
    cameraman = data.camera()
    person = load("pedestrian").set_params(n_jobs=jobs).segment(cameraman, _CAMERAMAN_WINDOW)
    framed = _lifted(cameraman, person)
    cv2.rectangle(framed, _CAMERAMAN_WINDOW[:2], _CAMERAMAN_WINDOW[2:], _WINDOW_COLOUR, 3)
    field = pasture()
    cow = load("cow").set_params(n_jobs=jobs).segment(field)
    say("Finding occlusions in a stereo pair.")
    left, right, _ = data.stereo_motorcycle()
    found = load("occlusions").set_params(n_jobs=jobs).analyze([left, right], reference=0)
    return [
        ('Model "pedestrian", in a given window', framed),
        ('Model "cow", with no window', _lifted(field, cow)),
        (
            'Model "occlusions", on a stereo pair; arrows point to the front',
            draw_occlusions(left, found.boundaries, found.front),
        ),
    ]


def _bold(lines: np.ndarray) -> np.ndarray:
    """Twice as wide, since the picture shows photographs at half their size."""
    return cv2.dilate(lines, np.ones((2, 2), np.uint8))


def _lifted(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The object as it is, outlined, on its faded background."""
    colours = np.broadcast_to(np.atleast_3d(image), (*mask.shape, 3))
    picture = np.where(mask[..., None], colours, colours // 2 + 127).astype(np.uint8, "C")
    outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    return cv2.drawContours(picture, outlines, -1, _OUTLINE_COLOUR, 2, cv2.LINE_AA)
