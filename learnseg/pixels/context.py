"""Views of what earlier stages found, for the stages after them."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from learnseg._consistency import require
from learnseg.features.pyramid import N_LEVELS
from learnseg.features.sites import Sites
from learnseg.pixels.appearance import appearance_planes
from learnseg.pixels.colour_cues import N_COLOUR_CUES, colour_cues
from learnseg.pixels.region_cues import N_REGION_CUES, region_cues
from learnseg.pixels.scene import Evidence, Scene

_EVERY_LEVEL = tuple(range(N_LEVELS))
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Context:
    """Planes to read around each site, then values that belong to the site alone."""

    compute: Evidence
    n_planes: int
    n_cues: int
    levels: tuple[int, ...] = _EVERY_LEVEL
    reads: str = "marks"


@dataclass(frozen=True)
class Given:
    """A context whose `Evidence` the caller puts in each scene, under `name`."""

    name: str
    n_planes: int
    n_cues: int
    levels: tuple[int, ...] = _EVERY_LEVEL

    def __post_init__(self) -> None:
        counted = all(isinstance(n, int) and n >= 0 for n in (self.n_planes, self.n_cues))
        require(counted and isinstance(self.name, str), "bad context")

    def compute(self, scene: Scene, sites: Sites) -> tuple[list, list]:
        require(self.name in scene.given, f"the model needs {self.name}, which was not given")
        planes, cues = scene.given[self.name](scene, sites)
        fitting = (len(planes), len(cues)) == (self.n_planes, self.n_cues)
        require(fitting, f"the model was trained on another kind of {self.name}")
        return planes, cues


def find_context(context: str | Given) -> Context | Given:
    return context if isinstance(context, Given) else CONTEXTS[context]


def _dense_map(name: str, scene: Scene, sites: Sites) -> tuple[list, list]:
    found = scene.maps[name]
    # The root spends more of the byte on faint evidence, the plain value on strong.
    return [cv2.convertScaleAbs(plane, alpha=255) for plane in (found, np.sqrt(found))], []


def _edges(scene: Scene, sites: Sites) -> tuple[list, list]:
    """The verdicts on candidates, and how each compares with the rest of the image."""
    found = scene.maps["marks"]
    as_bytes, own = cv2.convertScaleAbs(found, alpha=255), sites.read(found)
    own_bytes = sites.read(as_bytes)
    share_stronger = np.cumsum(np.bincount(own_bytes, minlength=256)[::-1])[::-1] / found.size
    cues = [
        255 * np.sqrt(own),
        600 * np.sqrt(share_stronger)[own_bytes],
        np.full(len(own), 5000 * own.sum() / found.size),
        np.full(len(own), 10_000 * np.square(own).sum() / found.size),
    ]
    return [cv2.dilate(as_bytes, _NEIGHBOURS)], cues


def _regions(sigma: float, halved: bool, scene: Scene, sites: Sites) -> tuple[list, list]:
    levels, cues = region_cues(scene.picture, scene.maps["marks"], sites, sigma, halved)
    return [cv2.dilate(sites.paint(levels, scene.shape, np.uint8), _NEIGHBOURS)], cues


def _appearance(scene: Scene, sites: Sites) -> tuple[list, list]:
    return appearance_planes(scene.picture, scene.maps["areas"]), []


def _outline(scene: Scene, sites: Sites) -> tuple[list, list]:
    """The signed distance to the outline of the latest areas."""
    inside = (scene.maps["areas"] > 0.5).view(np.uint8)
    depth, gap = (cv2.distanceTransform(side, cv2.DIST_L2, 3) for side in (inside, 1 - inside))
    return [], [128 + 6 * sites.read(depth.clip(0, 99) - gap.clip(0, 99))]


def _continuation(scene: Scene, sites: Sites) -> tuple[list, list]:
    found = scene.continuation()
    return [found.support, found.straight_support], [sites.read(found.curvature)]


def _colours(scene: Scene, sites: Sites) -> tuple[list, list]:
    return [], colour_cues(scene.picture, sites.read(scene.maps["marks"]), sites)


CONTEXTS = {
    "marks": Context(partial(_dense_map, "marks"), 2, 0),
    "areas": Context(partial(_dense_map, "areas"), 2, 0, reads="areas"),
    "appearance": Context(_appearance, 3, 0, reads="areas"),
    "outline": Context(_outline, 0, 1, reads="areas"),
    "continuation": Context(_continuation, 2, 1, _EVERY_LEVEL[:4]),
    "edges": Context(_edges, 1, 4),
    "regions": Context(partial(_regions, 1.0, False), 1, N_REGION_CUES, _EVERY_LEVEL[1:]),
    "coarse-regions": Context(partial(_regions, 2.5, True), 1, N_REGION_CUES, _EVERY_LEVEL[1:]),
    "colours": Context(_colours, 0, N_COLOUR_CUES),
}
