"""Segment the main moving object in every frame of a clip, without labels.

Occlusion boundaries propose the object in every fourth frame, and optical flow propagates those
masks. Each frame is then segmented by a graph cut on three cues: the propagated masks, a classifier
of colour and texture, and background subtraction that allows for the camera's motion.
"""

from copy import copy

import cv2
import numpy as np
from scipy import ndimage
from scipy.special import logit

from learnseg._parallel import thread_map
from learnseg.boosting import GradientBoosting
from learnseg.features.filters import blur
from learnseg.features.views import brightness
from learnseg.grouping.colours import ColourModel
from learnseg.inference import contrast_weights
from learnseg.inference.smoothing import contrast_cut
from learnseg.objcut.geometry import largest_piece
from learnseg.occlusion.discovery import discover_objects, shipped_detector
from learnseg.occlusion.flow import camera_homography, dense_flow, pixel_grid

_SEED_STEP = 4
_SMALLEST_AREA = 150
_N_REFERENCE_FRAMES = 10
_N_ROUNDS = 3
_SMOOTHNESS = 1.8


def moving_masks(frames: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """Return the main moving object of (T, H, W, 3) uint8 frames, as (T, H, W) bool.

    If nothing moves, the masks are empty.
    """
    seeds = _seeds(frames, n_jobs)
    if not seeds:
        return np.zeros(frames.shape[:3], bool)
    greys, times = [brightness(frame) for frame in frames], range(len(frames))

    def flows(step: int) -> list[np.ndarray]:
        others = np.clip(np.add(times, step), 0, times[-1])
        return list(thread_map(lambda t: dense_flow(greys[t], greys[others[t]]), times, n_jobs))

    forward, backward = flows(1), flows(-1)
    beliefs = _propagate(seeds, forward, backward)
    cameras = _camera_motion(forward, beliefs > 0.1)
    masks = beliefs > 0.5
    for _ in range(_N_ROUNDS):
        masks = _cut_frames(frames, masks, beliefs, cameras, n_jobs)
        beliefs = _propagate(dict(enumerate(masks)), forward, backward)
    return masks


def _seeds(frames: np.ndarray, n_jobs: int | None) -> dict[int, np.ndarray]:
    """In some frames, the proposal that scores well and is most like those of the other frames."""
    times = range(min(_SEED_STEP, len(frames)) // 2, len(frames), _SEED_STEP)
    detector = copy(shipped_detector()).set_params(n_jobs=1)
    found = thread_map(lambda t: discover_objects(frames, t, detector), times, n_jobs)
    choices = {
        time: sized
        for time, proposals in zip(times, found, strict=True)
        if (sized := [one for one in proposals if one.mask.sum() >= _SMALLEST_AREA])
    }
    if not choices:
        return {}
    best = np.array([proposals[0].mask for proposals in choices.values()])
    usual = np.median(best.sum(axis=(1, 2)))
    own, rest = (ColourModel.fit(frames[list(choices)][side]) for side in (best, ~best))
    seeds = {}
    for time, proposals in choices.items():
        likely = own.cost(frames[time]) < rest.cost(frames[time])
        scores = [
            one.score * likely[one.mask].mean() * min(ratio, 1 / ratio)
            for one in proposals
            for ratio in [one.mask.sum() / usual]
        ]
        seeds[time] = proposals[int(np.argmax(scores))].mask
    return seeds


def _propagate(
    masks: dict[int, np.ndarray], forward: list[np.ndarray], backward: list[np.ndarray]
) -> np.ndarray:
    """Carry masks along the flow both ways, and average them with weights that fade in time."""
    fade = 0.85 if len(masks) < len(forward) else 0.6
    total = np.zeros((len(forward), *forward[0].shape), np.float32)
    for flows, order in (backward, range(len(forward))), (forward, reversed(range(len(forward)))):
        carried = np.zeros_like(total[0])  # The weighted masks, and the weights.
        for time in order:
            carried = fade * _warp_by_flow(carried, flows[time])
            total[time] += carried
            if time in masks:
                carried += np.dstack([masks[time], np.ones_like(masks[time])])
    for time, mask in masks.items():
        total[time] += np.dstack([mask, np.ones_like(mask)])
    return total[..., 0] / total[..., 1].clip(1e-9)


def _warp_by_flow(plane: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Return the value of `plane` at the place where each pixel flows."""
    return cv2.remap(plane, pixel_grid(flow.shape) + flow, None, cv2.INTER_LINEAR)


def _camera_motion(forward: list[np.ndarray], objects: np.ndarray) -> list[np.ndarray]:
    """The homography from the first frame to each, fitted to the flow of the background."""
    cameras = [np.eye(3)]
    step = max(1, int(np.sqrt(objects[0].size / 1500)))
    for flow, mask in zip(forward[:-1], objects, strict=False):
        outside = ~ndimage.maximum_filter(mask, 9)[::step, ::step]
        starts, moves = (field[::step, ::step][outside] for field in (pixel_grid(mask.shape), flow))
        found = camera_homography(starts, moves, min_points=9)
        cameras.append((np.eye(3) if found is None else found) @ cameras[-1])
    return cameras


def _cut_frames(
    frames: np.ndarray,
    masks: np.ndarray,
    beliefs: np.ndarray,
    cameras: list[np.ndarray],
    n_jobs: int | None,
) -> np.ndarray:
    radius = int(0.35 * np.sqrt(masks.sum(axis=(1, 2)).max())) + 2
    near = ndimage.maximum_filter(masks, (1, 2 * radius + 1, 2 * radius + 1))
    appearance = _fit_appearance(frames, masks, near & ~masks & (beliefs < 0.05))
    # Frames for background subtraction. The fourth channel marks their background pixels.
    references = {
        time: np.dstack([frames[time], ~ndimage.maximum_filter(masks[time], 5) * np.uint8(255)])
        for time in np.linspace(0, len(frames) - 1, _N_REFERENCE_FRAMES).astype(int)
    }

    def cut(time: int) -> np.ndarray:
        mask = np.zeros_like(masks[time])
        if not masks[time].any():
            return mask
        box = ndimage.find_objects(near[time].view(np.uint8))[0]
        pixels = frames[time][box]
        corner = np.array([[1, 0, box[1].start], [0, 1, box[0].start], [0, 0, 1]])
        to_first = np.linalg.pinv(cameras[time]) @ corner
        backgrounds = [
            (background, cameras[t] @ to_first) for t, background in references.items() if t != time
        ]
        odds = _background_subtraction(pixels, backgrounds)
        odds = odds + 1.5 * (blur(beliefs[time][box], 1) - 0.4)
        if appearance is not None:
            table = _colour_and_texture(pixels).reshape(odds.size, -1)
            shares = appearance.predict_proba(table)[:, 1]
            odds += 0.7 * logit(shares.clip(0.03, 0.97)).reshape(odds.shape)
        odds[~near[time][box]] = -20
        weights = _SMOOTHNESS * (0.1 + contrast_weights(pixels))
        labels = contrast_cut(np.dstack([odds, np.zeros_like(odds)]), weights).labels
        mask[box] = _fill_small_holes(largest_piece(labels > 0))
        return mask

    return np.array(list(thread_map(cut, range(len(frames)), n_jobs)))


def _colour_and_texture(pixels: np.ndarray) -> np.ndarray:
    """Pixel features. Texture separates a leg from ground of the same colour."""
    lab = cv2.cvtColor(pixels / np.float32(255), cv2.COLOR_RGB2Lab)
    lightness, *chroma = cv2.split(lab)
    roughness = blur(np.abs(lightness - blur(lightness, 1)), 1)
    smoothest = cv2.erode(roughness, np.ones((5, 5), np.uint8))
    return np.dstack([lab, roughness, smoothest, *(blur(plane, 2) for plane in chroma)])


def _fit_appearance(
    frames: np.ndarray, inside: np.ndarray, outside: np.ndarray
) -> GradientBoosting | None:
    rng, tables = np.random.default_rng(0), []
    usable = np.flatnonzero(inside.any(axis=(1, 2)) & outside.any(axis=(1, 2)))
    for time in usable[::_SEED_STEP]:
        appearance = _colour_and_texture(frames[time])
        tables.append([rng.choice(appearance[side[time]], 1200) for side in (outside, inside)])
    if not tables:
        return None
    sides = np.concatenate(tables, axis=1)
    booster = GradientBoosting(20, max_depth=5, learning_rate=0.35, n_jobs=1)
    return booster.fit(np.concatenate(sides), np.repeat([0, 1], sides.shape[1]))


def _background_subtraction(
    pixels: np.ndarray, backgrounds: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Log odds that each pixel is not the background, as other frames show it at that spot."""
    square = np.ones((3, 3), np.uint8)
    same, seen = np.zeros((2, *pixels.shape[:2]), np.float32)
    for background, homography in backgrounds:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        background = cv2.warpPerspective(background, homography, pixels.shape[1::-1], flags=flags)
        colours, shown = np.ascontiguousarray(background[..., :3]), background[..., 3] == 255
        # Any colour within a pixel will do, as no homography fits a real scene exactly.
        excess = cv2.subtract(pixels, cv2.dilate(colours, square))
        excess = cv2.add(excess, cv2.subtract(cv2.erode(colours, square), pixels))
        error = excess.mean(axis=2) + 0.3 * cv2.absdiff(pixels, colours).mean(axis=2)
        same += shown * np.exp(-np.square(blur(error.astype(np.float32), 0.8) / 8))
        seen += shown
    return 4 * (0.35 * seen - same) / (seen + 1)


def _fill_small_holes(mask: np.ndarray) -> np.ndarray:
    """Fill small holes. A large one may be the gap between crossed legs."""
    holes, _ = ndimage.label(~mask)
    return mask | (np.bincount(holes.ravel()) < 0.004 * mask.sum())[holes]
