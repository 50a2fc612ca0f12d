"""Where a stage looks, and how its verdicts there become a map."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from learnseg.features.gradients import Slopes, derivatives, magnitude
from learnseg.features.picture import Picture
from learnseg.features.sites import Sites, edge_candidates, prevailing_normals
from learnseg.pixels.scene import Scene

# Wide enough to carry the direction of a road's sides to its middle.
_STEERING_SCALE = 8.0


@dataclass(frozen=True)
class Siting:
    """`find` takes a scene and a key of `STEERINGS`; `spread` completes a painted map."""

    find: Callable[[Scene, str], Sites]
    spread: Callable[[np.ndarray], np.ndarray]


def _not_at_all(scene: Scene) -> Slopes:
    return np.ones(scene.shape, np.float32), np.zeros(scene.shape, np.float32)


def _by_structure(scene: Scene) -> Slopes:
    """Across the prevailing edges of the latest map, or before there is one, of the image."""
    if not scene.maps:
        normals = scene.picture.fetch("normals", {}, partial(_image_normals, scene.picture))
        return normals["cosine"], normals["sine"]
    latest = scene.maps["marks" if "marks" in scene.maps else "areas"]
    return prevailing_normals([derivatives(latest, 1.6)], _STEERING_SCALE)


def _image_normals(picture: Picture) -> dict[str, np.ndarray]:
    cosine, sine = prevailing_normals(picture.all_slopes(1.6), _STEERING_SCALE)
    return {"cosine": cosine, "sine": sine}


def _by_continuation(scene: Scene) -> Slopes:
    return scene.continuation().cosine, scene.continuation().sine


def _into_areas(scene: Scene) -> Slopes:
    across, down = derivatives(scene.maps["areas"], 2.0)
    across += np.float32(1e-9)  # Where the map is flat, any direction will do.
    length = magnitude(across, down) + np.float32(1e-20)
    return across / length, down / length


# Where the normals come from when sites are not edge candidates, which have their own.
STEERINGS = {
    "none": _not_at_all,
    "structure": _by_structure,
    "continuation": _by_continuation,
    "outline": _into_areas,
}


def _candidates(scene: Scene, steering: str) -> Sites:
    picture = scene.picture

    def find() -> Sites:
        return Sites(**picture.fetch("candidates", {}, lambda: vars(edge_candidates(picture))))

    return picture.remember("candidates", find)


def _lattice(step: int, scene: Scene, steering: str) -> Sites:
    mask = np.zeros(scene.shape, bool)
    mask[::step, ::step] = True
    return Sites.marked(mask, *STEERINGS[steering](scene))


def _between_grid_points(painted: np.ndarray) -> np.ndarray:
    tent = np.array([0.5, 1, 0.5], np.float32)
    height, width = painted.shape
    # An even side ends half-way to a grid point, which repeats the last one.
    padded = np.pad(painted, ((0, 1 - height % 2), (0, 1 - width % 2)), "reflect")
    filled = cv2.sepFilter2D(padded, -1, tent, tent, borderType=cv2.BORDER_CONSTANT)
    return filled[:height, :width]


SITINGS = {
    "candidates": Siting(_candidates, lambda painted: painted),
    "grid": Siting(partial(_lattice, 2), _between_grid_points),
    "all": Siting(partial(_lattice, 1), lambda painted: painted),
}
