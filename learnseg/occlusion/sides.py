"""Which side of a boundary is in front."""

import cv2
import numpy as np

from learnseg.boosting import Chunk
from learnseg.boosting.forest import Forest
from learnseg.boosting.pools import ArraySource
from learnseg.features.gradients import blur
from learnseg.features.sites import Sites
from learnseg.occlusion.evidence import N_JOINT_CUES, N_SIDE_CUES, MotionEvidence

N_FEATURES = N_JOINT_CUES + 3 * N_SIDE_CUES
_LEAST_PROBABILITY = 0.004
# Votes are pooled along the contour at two scales, as pairs of σ and weight.
_POOLING = ((1.5, 1.0), (5.0, 6.0))


def true_sides(front: np.ndarray, sites: Sites) -> np.ndarray:
    """Return 1 where a site's normal points to the front, −1 where away, and 0 if unknown.

    `front` is an `(H, W)` map in which larger is nearer, or `(H, W, 2)` directions on boundaries.
    """
    if front.ndim == 2:
        ahead, behind = (sites.beside(step, front.shape).read(front) for step in (4, -4))
        return np.sign(ahead - behind)
    down, across = (sites.read(blur(front[..., axis], 1.5)) for axis in (0, 1))
    along_normal = down * sites.sine + across * sites.cosine
    return np.sign(along_normal) * (np.abs(along_normal) > 0.5 * np.hypot(down, across))


def side_samples(evidence: MotionEvidence, truth: np.ndarray) -> Chunk:
    """Return each site with a known side twice, once either way round."""
    known = np.flatnonzero(truth)
    ahead = (truth[known] > 0).astype(np.float32)
    targets = np.append(ahead, 1 - ahead)
    return Chunk(_both_ways(evidence, known), targets, np.ones_like(targets))


def front_directions(
    forest: Forest | None, evidence: MotionEvidence, verdicts: np.ndarray
) -> np.ndarray:
    """Return `(H, W, 2)` vectors toward the figure, as long as the votes near them agree.

    Without a forest, the front is the side that the edge moves with.
    """
    weights = evidence.sites.read(verdicts)
    likely = np.flatnonzero(weights > _LEAST_PROBABILITY)
    if forest is None:
        ahead, behind = evidence.sides[:, 1, likely].astype(np.float32)
        votes = np.tanh((behind - ahead) / 20)
    else:
        source = _both_ways(evidence, likely)
        votes = np.subtract(*forest.predict(source, np.arange(source.n_samples)).reshape(2, -1))
    sites, (height, width) = evidence.sites[likely], verdicts.shape
    sums = np.zeros(((height + 1) // 2, (width + 1) // 2, 3), np.float32)
    ballots = np.column_stack([votes * sites.sine, votes * sites.cosine, np.ones_like(votes)])
    np.add.at(sums, (sites.rows // 2, sites.columns // 2), ballots * np.sqrt(weights[likely, None]))
    pooled = np.sum([blur(sums, sigma) * np.float32(weight) for sigma, weight in _POOLING], axis=0)
    return cv2.resize(pooled[..., :2] / (pooled[..., 2:] + np.float32(0.01)), (width, height))


def _both_ways(evidence: MotionEvidence, chosen: np.ndarray) -> ArraySource:
    joint, sides = evidence.joint[:, chosen], evidence.sides[..., chosen]
    tables = [
        np.vstack(
            [joint, one, other, (128 + one.astype(np.int16) - other).clip(0, 255).astype(np.uint8)]
        )
        for one, other in (sides, sides[::-1])
    ]
    return ArraySource(np.ascontiguousarray(np.hstack(tables).T))
