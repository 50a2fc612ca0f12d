"""Learn the textons, each part's texture, and how much each cue says about each part."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize, special
from scipy.cluster.vq import kmeans

from learnseg.objcut.cascade import coarse_poses
from learnseg.objcut.lookups import mean_under
from learnseg.objcut.orientations import oriented_edges
from learnseg.objcut.part_cues import Cues, crop_image, describe_texture
from learnseg.objcut.parts import N_TEXTONS, Part, Poses
from learnseg.objcut.placements import Placement, Reach

_TEXTURE_SAMPLES = 6000
_POSES = 600
_SHARPNESS = 40
# With few figures, or figures that are all alike, the weights stay near these.
_USUAL_WEIGHTS = np.array([10.0, 0.5, 2, 2, 3])
_STIFFNESS = 8


def learn_textons(
    images: Sequence[np.ndarray],
    placements: Sequence[Placement],
    reach: Reach,
    rng: np.random.Generator,
) -> np.ndarray:
    samples = []
    for image, placement in zip(images, placements, strict=True):
        crop, seen = crop_image(image, placement, reach)
        described = describe_texture(crop, oriented_edges(crop))[seen]
        samples.append(rng.choice(described, _TEXTURE_SAMPLES // len(images) + 1))
    points = np.concatenate(samples)
    centres = kmeans(points, rng.choice(points, N_TEXTONS), thresh=1e-3)[0]
    return np.resize(centres, (N_TEXTONS, points.shape[1])).astype(np.float32)


def learn_appearance(
    part: Part,
    cues: Sequence[Cues],
    masks: np.ndarray,
    wholes: np.ndarray,
    rng: np.random.Generator,
) -> Part:
    """Weigh the cues so that, among poses near the truth, those that fit the true mask win."""
    textons = np.array([one.textons for one in cues])
    own, ground = (np.bincount(textons[at], minlength=N_TEXTONS) for at in (masks, ~wholes))
    own, ground = (counts / (counts.sum() + 1) + 0.2 / N_TEXTONS for counts in (own, ground))
    part = replace(part, texture=np.log(own / ground))
    grid, measures, targets = coarse_poses(part), [], []
    for seen, mask, whole in zip(cues, masks, wholes, strict=True):
        figure = whole.astype(np.float32)
        fit = mean_under(mask + figure, part.inside, *grid.arrays)
        near = grid[np.argsort(-fit, kind="stable")[:_POSES]]
        poses = Poses(rng.integers(len(part.prototypes), size=len(near.factors)), *near.arrays[1:])
        inner, _, outer = (mean_under(figure, band, *poses.arrays) for band in part.bands)
        fit = mean_under(figure, part.inside, *poses.arrays) + inner - outer
        measures.append(seen.measure(part, poses))
        targets.append(special.softmax(_SHARPNESS * fit))
    return replace(part, weights=_softmax_weights(np.array(measures), np.array(targets)))


def _softmax_weights(measures: np.ndarray, targets: np.ndarray) -> np.ndarray:
    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(measures @ weights, axis=1)
        strain = weights / _USUAL_WEIGHTS - 1
        slope = np.tensordot(np.exp(logs) - targets, measures, 2)
        value = _STIFFNESS * strain @ strain / 2 - (targets * logs).sum()
        return value, slope + _STIFFNESS * strain / _USUAL_WEIGHTS

    bounds = [(0, 10 * weight) for weight in _USUAL_WEIGHTS]
    return optimize.minimize(loss, _USUAL_WEIGHTS, jac=True, bounds=bounds).x
