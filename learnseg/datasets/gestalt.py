"""Generated stimuli whose labels cross gaps that hold no edge at all."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

_SIZE = 128
_GAPS = (10, 30)
_SUPERSAMPLING = 4
# Gap pixels this near to a drawn edge could be found without completing anything.
_CLEARANCE = 3


@dataclass(frozen=True)
class Stimulus:
    """One generated figure with a gap.

    Attributes
    ----------
    image : (H, W) array
        A grey picture.
    label : (H, W) array
        Its thin lines, which cross the gap unless the stimulus is a control.
    gap : (H, W) array
        The blank stretch between two ends.
    is_control : bool

    Examples
    --------
    >>> [stimulus.is_control for stimulus in make_gestalt("modal", 2)]
    [False, True]
    """

    image: np.ndarray
    label: np.ndarray
    gap: np.ndarray
    is_control: bool


@dataclass
class _Figure:
    """Paths of complex points about the origin: filled shapes, labelled edges, and gaps."""

    shapes: list[np.ndarray] = field(default_factory=list)
    edges: list[np.ndarray] = field(default_factory=list)
    gaps: list[np.ndarray] = field(default_factory=list)


def make_gestalt(law: str, n_stimuli: int, random_state: int | None = 0) -> list[Stimulus]:
    """Draw stimuli at any angle, with gaps of 10 to 30 pixels. Every second one is a control.

    Parameters
    ----------
    law : {"parallelism", "modal", "alternate"}
        "parallelism": a broken line beside a whole one is completed. In controls its halves are
        out of line, or it has no partner.
        "modal": notched discs suggest a polygon in front of them, whose sides are completed. In
        controls the discs are turned.
        "alternate": the same figures, read as whole discs behind the polygon. In controls the
        rims are spirals, whose ends miss each other.
    n_stimuli : int
    random_state : int or None, default 0

    Returns
    -------
    list of Stimulus

    Examples
    --------
    >>> [one.is_control for one in make_gestalt("modal", 2)]
    [False, True]
    """
    if law not in _LAWS:
        raise ValueError(f"unknown law {law!r}; choose from {', '.join(_LAWS)}")
    rng = np.random.default_rng(random_state)
    controls = [index % 2 == 1 for index in range(n_stimuli)]
    return [_render(_LAWS[law](rng, control), control, rng) for control in controls]


def _parallel_lines(rng: np.random.Generator, control: bool) -> _Figure:
    half_gap, (left, right) = rng.uniform(*_GAPS) / 2, rng.uniform(38, 50, 2)
    displaced = control and rng.random() < 0.5
    shift = 1j * rng.uniform(6, 12) * displaced
    strokes = [np.array([-left, -half_gap]), np.array([half_gap, right]) + shift]
    if displaced or not control:
        strokes.append(np.array([-left, right]) - 1j * rng.uniform(8, 14))
    bars = [np.append(stroke - 0.75j, stroke[::-1] + 0.75j) for stroke in strokes]
    return _Figure(bars, strokes, [np.array([-half_gap, half_gap + shift])])


def _inducers(rng: np.random.Generator) -> tuple[np.ndarray, float, float]:
    """Return a polygon's corners, half its inner angle, and the radius of the discs on them."""
    count = int(rng.integers(3, 5))
    half_notch = np.pi / 2 - np.pi / count
    radius = rng.uniform(11, 18)
    side = 2 * radius + rng.uniform(*_GAPS)
    corners = side / (2 * np.sin(np.pi / count)) * np.exp(2j * np.pi * np.arange(count) / count)
    return corners, half_notch, radius


def _rim(corner: complex, start: float, stop: float, radii: tuple[float, float]) -> np.ndarray:
    """An arc about `corner`, with angles measured from the direction of the origin."""
    angles = np.angle(-corner) + np.linspace(start, stop, 48)
    return corner + np.linspace(*radii, 48) * np.exp(1j * angles)


def _modal(rng: np.random.Generator, control: bool) -> _Figure:
    corners, notch, radius = _inducers(rng)
    turn = control * rng.choice([-1, 1]) * rng.uniform(0.45, 0.9)
    rims = [_rim(one, turn + notch, turn + 2 * np.pi - notch, (radius, radius)) for one in corners]
    shapes = [np.array([corner, *rim, corner]) for corner, rim in zip(corners, rims, strict=True)]
    gaps = [np.array([rims[index - 1][-1], rim[0]]) for index, rim in enumerate(rims)]
    return _Figure(shapes, shapes, gaps)


def _alternate(rng: np.random.Generator, control: bool) -> _Figure:
    corners, notch, radius = _inducers(rng)
    miss = control * rng.choice([-1, 1]) * rng.uniform(3, 5)
    radii = radius - miss, radius + miss
    rims = [_rim(corner, notch, 2 * np.pi - notch, radii) for corner in corners]
    shapes = [np.append(corner, rim) for corner, rim in zip(corners, rims, strict=True)]
    return _Figure(shapes, rims, [_rim(corner, -notch, notch, radii[::-1]) for corner in corners])


def _render(figure: _Figure, control: bool, rng: np.random.Generator) -> Stimulus:
    rotation = np.exp(2j * np.pi * rng.random())
    centre = complex(*(_SIZE / 2 + rng.uniform(-3, 3, 2)))

    def placed(path: np.ndarray, zoom: int = 1) -> np.ndarray:
        points = (path * rotation + centre) * zoom - (0.5 + 0.5j)
        return np.rint(np.column_stack([points.real, points.imag])).astype(np.int32)

    def traced(paths: list[np.ndarray]) -> np.ndarray:
        blank = np.zeros((_SIZE, _SIZE), np.uint8)
        return cv2.polylines(blank, [placed(path) for path in paths], False, (1,)) > 0

    fine = np.zeros((_SIZE * _SUPERSAMPLING,) * 2, np.float32)
    cv2.fillPoly(fine, [placed(shape, _SUPERSAMPLING) for shape in figure.shapes], (1,))
    ink = cv2.resize(fine, (_SIZE, _SIZE), interpolation=cv2.INTER_AREA)
    paper, pen = rng.uniform(190, 240), rng.uniform(15, 80)
    image = (paper + (pen - paper) * ink + rng.normal(0, 3, ink.shape)).clip(0, 255)

    edges, gaps = traced(figure.edges), traced(figure.gaps)
    from_ink = cv2.distanceTransform((ink < 0.25).astype(np.uint8), cv2.DIST_L2, 5)
    label = edges if control else edges | gaps
    return Stimulus(image.astype(np.uint8), label, gaps & (from_ink > _CLEARANCE), control)


_LAWS: dict[str, Callable[[np.random.Generator, bool], _Figure]] = {
    "parallelism": _parallel_lines,
    "modal": _modal,
    "alternate": _alternate,
}
GESTALT_LAWS = tuple(_LAWS)
