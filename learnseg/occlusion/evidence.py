"""What motion and BEL say about each edge candidate, as planes and cues for the pixel classifier.

No cue depends on the direction of time or of the motion, and the camera's motion is taken out.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from learnseg.edges import BEL
from learnseg.features.picture import Picture
from learnseg.features.sites import Sites
from learnseg.occlusion.cue_bytes import as_bytes, log_bytes, root_bytes
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.motion_cues import motion_cues
from learnseg.occlusion.motion_fields import NEIGHBOURS, MotionFields
from learnseg.occlusion.parallax import Parallax
from learnseg.occlusion.parallax_cues import N_PARALLAX_CUES, parallax_cues, speed_steps
from learnseg.occlusion.parted_regions import PartedRegions
from learnseg.occlusion.patches import Patches
from learnseg.pixels.appearance import appearance_planes
from learnseg.pixels.context import Given
from learnseg.pixels.scene import Scene
from learnseg.pixels.siting import SITINGS

N_JOINT_CUES, N_SIDE_CUES = N_PARALLAX_CUES + 36, 28
MOTION = Given("motion", 10, N_JOINT_CUES + 2 * N_SIDE_CUES, (1, 2, 3, 4, 5, 6))
MOVING_REGIONS = Given("moving regions", 1, 18, (1, 2, 3, 4, 5))

# Rows of `joint`: three sizes of the step in parallax, the patches' jump, and its gain in matching.
_POOLED_CUES = [3, 6, 19, -3, -2]
_WEAKEST_EDGE = 0.012
_MOST_SITES = 18_000


@dataclass(frozen=True)
class MotionEvidence:
    """The measurements of one reference frame.

    Attributes
    ----------
    chosen : int array
        The edge candidates that were measured; `sites` holds them.
    sites : Sites
    planes : list of uint8 arrays
    joint : (N_JOINT_CUES, n_sites) uint8 array
        Cues that do not change when the sides are swapped.
    sides : (2, N_SIDE_CUES, n_sites) uint8 array
        The side that the normal points to, and the other. The first cue is the side's speed, and
        the second how badly the side's motion explains the edge itself.
    motions : (H / 2, W / 2, 4) float16 array
        Velocity, speed and enclosure, in units of the clip's spread of speeds.
    """

    chosen: np.ndarray
    sites: Sites
    planes: list[np.ndarray]
    joint: np.ndarray
    sides: np.ndarray
    motions: np.ndarray

    @classmethod
    def measure(
        cls, image: np.ndarray, picture: Picture, motion: Motion, detector: BEL, sweep: bool = True
    ) -> "MotionEvidence":
        """`picture` is that of the reference frame, `image`; it keeps what later stages need."""
        scene = Scene(picture)
        for stage in detector.classifier_.stages:
            scene.maps["marks"] = stage.apply(scene, 1)
        edges = scene.maps["marks"]
        parallax = Parallax.of(motion) if sweep else None
        sharpest = replace(motion, flows=parallax.flows) if parallax else motion
        fields = MotionFields(motion, Patches.of(sharpest, edges))

        candidates = SITINGS["candidates"].find(scene, "none")
        steps = speed_steps(parallax) if parallax else np.zeros_like(fields.jumps)
        sliding = fields.read(np.maximum(fields.jumps, steps), candidates, 0).clip(0, 1)
        promise = candidates.read(edges) + 0.05 * sliding
        chosen = np.sort(np.argsort(-promise, kind="stable")[:_MOST_SITES])
        chosen = chosen[promise[chosen] > _WEAKEST_EDGE]
        sites = candidates[chosen]

        motions = fields.motions[:: 2 - motion.halvings, :: 2 - motion.halvings]
        regions = PartedRegions(edges, sites, motions, 1.5)
        joint, sides = motion_cues(fields, sites, sites.read(edges), regions)
        swept = np.zeros((N_PARALLAX_CUES, len(sites)), np.uint8)
        if parallax:
            swept = log_bytes(parallax_cues(parallax, edges, sites, fields.places, regions.mean))
        joint = np.vstack([joint[:1], swept, joint[1:]])
        figure = (motions[..., 2:].sum(axis=2) * np.float32(1.2)).clip(0, 1)
        planes = [
            cv2.dilate(root_bytes(edges), NEIGHBOURS),
            *map(root_bytes, (fields.jumps / 2, fields.smooth_jumps * 2, steps / 2)),
            *(root_bytes(fields.motions[..., channel] / 3) for channel in (2, 3)),
            root_bytes(fields.errors[..., 1] / 40),
            *appearance_planes(Picture(cv2.pyrDown(image)), figure),
        ]
        return cls(chosen, sites, planes, joint, sides, motions.astype(np.float16))

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in (*self.planes, self.joint, self.sides, self.motions))

    @property
    def given(self) -> dict:
        return {MOTION.name: self._local, MOVING_REGIONS.name: self._regional}

    def _local(self, scene: Scene, sites: Sites) -> tuple[list, list]:
        faster_first = np.where(self.sides[0, 0] >= self.sides[1, 0], self.sides, self.sides[::-1])
        return self.planes, self._for_all(np.vstack([self.joint, *faster_first]), len(sites))

    def _regional(self, scene: Scene, sites: Sites) -> tuple[list, list]:
        marks = scene.maps["marks"]
        regions = PartedRegions(marks, self.sites, self.motions.astype(np.float32), 2.5)
        level = self.sites.paint(root_bytes(regions.level), scene.shape, np.uint8)
        order = np.argsort(regions.sides[:, 0], axis=0)[:, None]
        smaller_first = np.take_along_axis(regions.sides, order, axis=0)
        pooled = [regions.mean(self.sites.read(marks)) * 255, regions.mean(self.joint[0])]
        pooled += [regions.mean(cue) for cue in self.joint[_POOLED_CUES]]
        cues = np.vstack([regions.joint, *smaller_first, as_bytes(pooled)])
        return [cv2.dilate(level, NEIGHBOURS)], self._for_all(cues, len(sites))

    def _for_all(self, cues: np.ndarray, n_candidates: int) -> list[np.ndarray]:
        table = np.zeros((len(cues), n_candidates), np.uint8)
        for row, cue in zip(table, cues, strict=True):
            row[self.chosen] = cue
        return list(table)
