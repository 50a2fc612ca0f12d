"""New coats and new scenes, made from a figure's own. Pictures are float32 RGB, 1 being white."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import expit

from learnseg.features.gradients import blur
from learnseg.objcut.figures import Figure
from learnseg.objcut.points import moved

_ANY_HUE = 0.05  # How often a colour owes nothing to the video.
_TILE_TRIES = 12


def new_coat(figure: Figure, rng: np.random.Generator) -> np.ndarray:
    """Keep an object's shading, under two new colours in its own pattern, in blotches, or plain."""
    picture, mask = figure.image / np.float32(255), figure.mask
    centred = picture - picture[mask].mean(axis=0)
    along = centred @ np.linalg.eigh(centred[mask].T @ centred[mask])[1][:, -1]
    pattern = expit(6 * along / (along[mask].std() + 1e-3))[..., None]
    tones = [np.average(picture[mask], 0, side[mask, 0] + 1e-6) for side in (pattern, 1 - pattern)]
    flat = pattern * tones[0].mean() + (1 - pattern) * tones[1].mean()
    shading = (picture.mean(axis=2, keepdims=True) + 0.02) / (flat + 0.02)
    size, rows = np.sqrt(mask.sum()), np.nonzero(mask)[0]
    lowness = (np.arange(len(mask))[:, None, None] - rows.mean()) / (rows.std() + 1)
    if rng.random() > 0.1:
        field = _blotches(mask.shape, size * rng.uniform(0.08, 0.35), rng)
        field += rng.uniform(0, 1.4) * lowness.astype(np.float32) - rng.uniform(0, 2.8)
        # A face or a leg may have a colour of its own.
        own = rng.uniform(1.5, 4, len(figure.parts)) * (rng.random(len(figure.parts)) < 0.25)
        own[figure.parts.sum(axis=(1, 2)).argmax()] = 0
        field += blur(own[figure.part_map].astype(np.float32) * mask, size / 30)[..., None]
        if rng.random() < 0.4:  # So may the underside.
            field += 4 * _side(mask, 1j * size * rng.uniform(0.06, 0.2))
        pattern = expit(rng.uniform(4, 25) * field)
    # The second colour is the lighter of the object's own, and most often stays light.
    dark, light = sorted(tones, key=np.mean)
    first = _tinted(dark if rng.random() < 0.85 else light, 0.08, 0.9, rng)
    second = _tinted(light, 0.3 if rng.random() < 0.2 else 0.75, 1, rng)
    # Sunlight has a colour, leaves deep shade, and shows the grain of the coat.
    away = _side(mask, size * rng.uniform(0.04, 0.2) * np.exp(1j * np.pi * rng.random()))
    shade = np.maximum(expit(5 * (_blotches(mask.shape, size / 3, rng) - 1)), away)
    shade *= rng.uniform(-0.2, 0.9, 1).clip(0)
    grain = rng.uniform(0, 0.12) * _blotches(mask.shape, 3, rng)
    lighting = (1 - shade) * np.exp(grain + rng.normal(0.03, 0.06) * np.array([1, 0.2, -1.6]))
    coat = lighting * (first + pattern * (second - first))
    return (shading ** rng.uniform(0.25, 1.2) * coat).astype(np.float32)


def new_scene(figures: Sequence[Figure], mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A background for `mask`: bands and blots of the figures' backgrounds, and its shadow."""
    height, width = mask.shape
    rows = np.linspace(0, 1, height, dtype=np.float32)[:, None, None]
    scene = _backdrop(figures, mask.shape, rng)
    for level in np.sort(rng.uniform(0.05, 0.85, rng.integers(3)))[::-1]:
        waves = rng.uniform(0, 0.2) ** 2 * 5 * _blotches(mask.shape, rng.uniform(20, 90), rng)
        share = expit((level + waves - rows) * rng.uniform(25, 150))
        scene += share * (_backdrop(figures, mask.shape, rng, far=True) - scene)
    lowest = np.flatnonzero(mask.any(axis=1))[-1]
    squash = np.array([[1, 0, rng.normal(0, 0.1 * width)], [0, 0.1, 0.92 * lowest]])
    shadow = blur(cv2.warpAffine(mask.astype(np.float32), squash, (width, height)), 2)
    return scene * (1 - rng.uniform(-0.5, 0.7, 1).clip(0).astype(np.float32) * shadow[..., None])


def _backdrop(
    figures: Sequence[Figure], shape: tuple[int, ...], rng: np.random.Generator, far: bool = False
) -> np.ndarray:
    figure = figures[int(rng.integers(len(figures)))]
    mask = figure.mask
    size = np.maximum(np.array(mask.shape) // 4, 1)
    corners = rng.integers(0, mask.shape - size + 1, (_TILE_TRIES, 2))
    boxes = [np.s_[y : y + size[0], x : x + size[1]] for y, x in corners]
    # Even ground is preferred, since one odd thing would be repeated all over the scene.
    costs = [3000 * mask[box].mean() + figure.image[box].std(axis=(0, 1)).mean() for box in boxes]
    tile = figure.image[boxes[np.argmin(costs + rng.normal(0, 9, len(costs)))]] / np.float32(255)
    turn = rng.choice([0, 90]) * far + rng.normal(0, 8)
    matrix = cv2.getRotationMatrix2D((0, 0), turn, np.exp(rng.uniform(-0.2, 1)))
    tile = cv2.warpAffine(tile, matrix, shape[::-1], borderMode=cv2.BORDER_REFLECT)
    tile = blur(tile, np.exp(rng.uniform(-1.5, 1.4)))
    tone = tile.mean(axis=(0, 1)) + 0.01
    colour = _tinted(tone, 0.06 if far else 0.25, 0.7 if far else 0.8, rng, greying=0)
    if far and rng.random() < 0.12:  # A sky, or a wall.
        return np.full_like(tile, _with_hue(rng.uniform(0, 360), 0.25 * rng.random(), 0.9))
    lighting = np.exp(rng.uniform(0, 0.3 + 0.5 * far) * _blotches(shape, rng.uniform(8, 60), rng))
    tile = tile * lighting * (colour / tone)
    # Bright spots keep their hue, which clipping would turn white.
    return (tile / np.maximum(tile.max(axis=2, keepdims=True), 1)).astype(np.float32)


def _tinted(
    colour: np.ndarray, least: float, most: float, rng: np.random.Generator, greying: float = 0.35
) -> np.ndarray:
    """A colour of about the same hue, or grey, with its brightness drawn from a range."""
    hue, saturation, _ = cv2.cvtColor(colour.astype(np.float32)[None, None], cv2.COLOR_RGB2HSV)[
        0, 0
    ]
    hue, saturation = hue + rng.normal(0, 8 if greying else 14), saturation * rng.uniform(0.7, 1.8)
    if rng.random() < _ANY_HUE:
        hue, saturation = rng.uniform(0, 360), rng.uniform(0, 0.6)
    if rng.random() < greying:
        return _with_hue(
            hue, 0.35 * saturation * rng.random(), least * (most / least) ** rng.random() ** 2
        )
    return _with_hue(hue, saturation, rng.uniform(least, most))


def _with_hue(hue: float, saturation: float, value: float) -> np.ndarray:
    colour = np.array([[[hue % 360, min(saturation, 0.92), value]]], np.float32)
    return cv2.cvtColor(colour, cv2.COLOR_HSV2RGB)[0, 0]


def _side(mask: np.ndarray, step: complex) -> np.ndarray:
    """(H, W, 1): 1 where a `step` of x + iy leaves the mask, with a soft border."""
    beyond = moved(mask.astype(np.float32), 1, -step, mask.shape)
    return 1 - blur(beyond, abs(step) / 5)[..., None]


def _blotches(shape: tuple[int, ...], size: float, rng: np.random.Generator) -> np.ndarray:
    """(H, W, 1) smooth noise of about unit spread, with ragged detail."""
    field = np.zeros(shape, np.float32)
    for scale, weight in (size, 1), (size / 3, 0.35):
        coarse = rng.standard_normal([int(side / max(scale, 1)) + 2 for side in shape], np.float32)
        field += weight * cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return field[..., None]
