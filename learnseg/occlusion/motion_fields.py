"""Maps of a frame's velocities, their jumps and how well they match."""

from typing import Any

import cv2
import numpy as np

from learnseg.features.gradients import blur, derivatives
from learnseg.features.sites import Sites
from learnseg.occlusion.flow import Motion, lengths
from learnseg.occlusion.patches import Patches

NEIGHBOURS = np.ones((3, 3), np.uint8)


class MotionFields:
    """Maps at the size of the flow. Velocities are complex, so that `abs` gives their length."""

    def __init__(self, motion: Motion, patches: Patches) -> None:
        self.motion, self.patches = motion, patches
        offsets = motion.offsets.astype(np.float32)
        # Least squares, under which the far frames count most.
        weights, is_near = offsets / np.square(offsets).sum(), np.abs(offsets) == 1
        flows = motion.flows.view(np.complex64)[..., 0]
        self.smooth: Any = sum(flow * weight for flow, weight in zip(flows, weights, strict=True))
        near = flows[is_near] * offsets[is_near, None, None]
        self.near = (near[0] + near[-1]) * np.float32(0.5)
        self.unsteadiness = np.abs(near[0] - self.smooth) + np.abs(near[-1] - self.smooth)
        velocities = np.einsum("knc,n->kc", patches.flows, weights)
        speeds = lengths(velocities)
        self.spread = np.float32(np.percentile(speeds.take(patches.labels[::4, ::4]), 98) + 0.05)
        enclosure = patches.enclosure(velocities, 0.008 * float(self.spread))
        by_patch = np.column_stack([velocities, speeds, enclosure]) / self.spread
        self.motions = by_patch.take(patches.labels, axis=0)
        self.sharp = velocities.view(np.complex64)[:, 0].take(patches.labels)
        ranges = cv2.morphologyEx(self.motions[..., :2].copy(), cv2.MORPH_GRADIENT, NEIGHBOURS)
        self.jumps = lengths(ranges)
        slopes = (derivatives(np.asarray(part(self.smooth)), 1) for part in (np.real, np.imag))
        self.smooth_jumps = cv2.magnitude(*(cv2.magnitude(*pair) for pair in slopes)) / self.spread
        errors = np.array([blur(cv2.patchNaNs(error.copy(), 4), 1) for error in motion.errors])
        self.errors = np.dstack([errors.min(axis=0), errors.max(axis=0)])

    def places(self, sites: Sites, distance: float) -> np.ndarray:
        """Return the flat indices of the pixels this far along the normals."""
        height, width = self.jumps.shape
        shrink, half = np.float32(0.5**self.motion.halvings), np.float32(0.5)
        rows = sites.rows.astype(np.float32) * shrink + distance * sites.sine + half
        columns = sites.columns.astype(np.float32) * shrink + distance * sites.cosine + half
        return rows.clip(0, height - 1).astype(np.intp) * width + columns.clip(0, width - 1).astype(
            np.intp
        )

    def read(self, plane: np.ndarray, sites: Sites, distance: float) -> np.ndarray:
        return plane.take(self.places(sites, distance))
