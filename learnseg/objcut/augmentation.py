"""Augment a video's figures with new proportions, poses, coats and backgrounds.

A clip shows one individual in one scene, which a model would otherwise learn by heart. The copies
use no picture but the clips' and any that the caller lends. Working images are float32 RGB, with 1
for white.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage
from scipy.special import expit

from learnseg.features.filters import blur
from learnseg.features.geometry import Roi, as_box, mask_box
from learnseg.objcut.geometry import (
    dilated,
    distance_inside,
    largest_piece,
    meeting_point,
    points_of,
    warp_similarity,
)
from learnseg.objcut.part_tracks import joint_tree
from learnseg.objcut.parts import Figure

_ANY_HUE = 0.05  # The probability of a random hue in place of the video's.
_TILE_TRIES = 12
_SIDE = 105  # At most, the object has the area of a square of this side.
_SMALLEST_DILATED = 75**2
_SWING, _STRIDE = 0.13, 0.25  # The spread of a part's turn, and of a leg's, in radians.
_SHARE_IN_SCENES = 0.65
_BODY_RADIUS = 0.36  # Of the largest disc that fits in the object.
_MOST_DROOP, _MOST_RISE = 1.1, 0.6


def augment_figures(
    figures: Sequence[Figure],
    count: int,
    rng: np.random.Generator,
    scenes: Sequence[np.ndarray] = (),
) -> list[Figure]:
    """Return `count` altered copies of figures, so that a model does not learn one individual.

    They may have more parts, since legs get knees. Most copies stand before parts of the `scenes`,
    if there are any. These are RGB uint8 images.

    Examples
    --------
    >>> parts = np.pad(np.ones((1, 20, 30), bool), ((0, 0), (20, 20), (20, 20)))
    >>> figure = Figure(np.zeros((60, 70, 3), np.uint8), parts, np.zeros(1, int))
    >>> len(augment_figures([figure], 3, np.random.default_rng(0)))
    3
    """
    # Prefer the widest figures, which show the object from the side.
    boxes = np.array([mask_box(figure.mask) for figure in figures])
    odds = ((boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])) ** 9
    figures, parents = _with_whole_legs(figures)
    joints = [_joints(figure, parents) for figure in figures]
    return [
        _augmented(figures[index], joints[index], figures, scenes, rng)
        for index in rng.choice(len(figures), count, p=odds / odds.sum())
    ]


def recoated(
    image: np.ndarray, mask: np.ndarray, lender: Figure, rng: np.random.Generator
) -> np.ndarray:
    """Return an RGB photograph in which the object wears a random coat in `lender`'s colours."""
    figure = Figure(image, mask[None], np.zeros(1, int))
    scene, share = image / np.float32(255), blur(mask.astype(np.float32), 0.7)[..., None]
    coat = _soiled(_random_coat(figure, rng, _coat_pattern(lender)[1]), mask, scene, rng)
    return np.rint(255 * (scene + share * (coat - scene)).clip(0, 1)).astype(np.uint8)


def _with_whole_legs(figures: Sequence[Figure]) -> tuple[list[Figure], dict[int, int]]:
    """Give the parts that an object stands on what one clip may fail to show of them.

    A leg starts where it leaves the body. One that is only glimpsed behind another becomes that
    one's twin, and one that moved as a single piece gets a knee, whose part comes last. Also
    returns each part's parent, parents first.
    """
    whole = max(figures, key=lambda figure: figure.parts.any(axis=(1, 2)).sum())
    parents = {part: parent for part, (parent, _) in joint_tree(whole.parts).items()}
    trunk, bodies = next(iter(parents)), [_body(figure.mask) for figure in figures]
    drops, areas, attached = np.zeros((3, len(whole.parts)))
    for figure, body in zip(figures, bodies, strict=True):
        drops += figure.parts[:, mask_box(body)[3] :].any(axis=2).sum(axis=1)
        areas += figure.parts.sum(axis=(1, 2))
        attached += (figure.parts & dilated(body)).any(axis=(1, 2)) / len(figures)
    low = {part: up for part, up in parents.items() if drops[part] > 0.2 * drops.max()}
    low.pop(trunk, None)
    twins = {k: up for k, up in parents.items() if up in low and areas[k] < areas[up] / 4}
    legs = [k for k in low if k not in twins and attached[k] > 0.5]
    twins = {k: up for k, up in twins.items() if up in legs}
    parents |= dict.fromkeys([*legs, *twins], trunk)
    stiff = [k for k in [*legs, *twins] if twins.get(k, k) not in parents.values()]
    changed = []
    for figure, body in zip(figures, bodies, strict=True):
        parts, shanks = figure.parts.copy(), []
        parts[trunk] |= parts[legs].any(axis=0) & body
        parts[legs] &= ~body
        parts[list(twins)] = parts[list(twins.values())]
        for leg in stiff:
            knee = sum(mask_box(parts[leg])[1::2]) // 2
            shanks.append(parts[leg] & (np.arange(len(body)) >= knee)[:, None])
            parts[leg, knee + 1 :] = False
        layers = np.append(figure.layers, figure.layers[stiff])
        changed.append(Figure(figure.image, np.array([*parts, *shanks]), layers))
    return changed, parents | dict(enumerate(stiff, len(whole.parts)))


def _body(mask: np.ndarray) -> np.ndarray:
    """The part of a mask that thick discs cover."""
    depth = distance_inside(mask)
    radius = _BODY_RADIUS * depth.max()
    return mask & (distance_inside(~largest_piece(depth >= radius)) <= radius + 1)


def _joints(figure: Figure, parents: dict[int, int]) -> dict[int, tuple[int, complex]]:
    """Each part that a figure shows, with its parent and the x + iy where the two meet."""
    joints: dict[int, tuple[int, complex]] = {}
    for part, parent in parents.items():
        if figure.parts[part].any():
            parent = parent if parent in joints else next(iter(joints), part)
            joints[part] = (
                parent,
                meeting_point(figure.parts[part], dilated(figure.parts[parent], 5)),
            )
    return joints


def _augmented(
    figure: Figure,
    joints: dict[int, tuple[int, complex]],
    figures: Sequence[Figure],
    scenes: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> Figure:
    """Redraw a figure, layer by layer, in a random pose, coat and background."""
    matrices = _random_poses(figure, joints, rng)
    outlines = np.hstack([matrices[k][:2] @ _homogeneous_points(figure.parts[k]) for k in joints])
    low, extent = outlines.min(axis=1), np.ptp(outlines, axis=1) + 1
    size = np.ceil(extent * rng.uniform(1.35, 1.7, 2)).astype(int) + 8
    corner = low - (size - extent) * rng.uniform(0.3, 0.7, 2)
    coat = np.dstack([_random_coat(figure, rng), figure.mask.astype(np.float32)])
    body = np.zeros((size[1], size[0], 4), np.float32)
    parts = np.zeros((len(figure.parts), size[1], size[0]), bool)
    for part in sorted(joints, key=lambda k: figure.layers[k]):
        matrix = matrices[part][:2] - np.outer(corner, [0, 0, 1])
        parent, joint = joints[part]
        stretch = np.linalg.norm(np.linalg.solve(matrices[parent], matrices[part])[:2, :2], 2)
        sprite = coat * _with_round_joint(figure, part, parent, joint, float(stretch))[..., None]
        drawn = cv2.warpAffine(sprite, matrix, size.tolist())
        body += drawn - drawn[..., 3:] * body
        parts[part] = drawn[..., 3] > 0.5
    mask = parts.max(axis=0)
    scene = _random_background(figures, scenes, mask, rng)
    image = _soiled(body[..., :3], mask, scene, rng) + (1 - body[..., 3:]) * scene
    image = blur(image, rng.uniform(0.2, 0.7))
    image += rng.normal(0, rng.uniform(0, 0.012), (*image.shape[:2], 1))
    if mask.sum() > _SMALLEST_DILATED:  # Drawn masks include the blurred edge, so these do too.
        parts = ndimage.maximum_filter(parts, (1, 3, 3))
    return Figure(np.rint(255 * image.clip(0, 1)).astype(np.uint8), parts, figure.layers)


def _random_poses(
    figure: Figure, joints: dict[int, tuple[int, complex]], rng: np.random.Generator
) -> dict[int, np.ndarray]:
    """Each part's 3×3 matrix. Limbs swing a little, and one held out sideways may droop or rise."""
    zoom = min(1, _SIDE / np.sqrt(figure.mask.sum()))
    ground = points_of(figure.mask).imag.max()
    legginess = rng.uniform(1, 1.5)  # Motion misses feet, which rest on the ground.
    matrices: dict[int, np.ndarray] = {}
    for part, (parent, joint) in joints.items():
        if part == parent:
            length, height = zoom * np.exp(rng.normal([0.05, -0.02], [0.1, 0.07]))
            matrices[part] = _affine_about(joint, 0, rng.normal(0, 0.04), length, height)
            continue
        limb = [part]
        for other, (above, _) in joints.items():
            limb += [other] * (above in limb)
        offsets = points_of(figure.parts[limb].max(axis=0)) - joint
        axis = np.angle(offsets.mean())
        rotation = rng.normal(0, _SWING)
        length, width = np.exp(rng.normal([0.08, 0.02], [0.15, 0.1]))
        if joints[parent][0] == parent and abs(np.cos(axis)) > 0.8:
            droop = rng.uniform(0.6, _MOST_DROOP) if rng.random() < 0.35 else 0
            rotation = np.sign(np.cos(axis)) * (droop or rng.uniform(-_MOST_RISE, 0.3))
            # A lowered neck stretches.
            length, width = length * (1 + 0.55 * droop), width * rng.uniform(0.8, 1.1)
        elif joints[parent][0] == parent and np.sin(axis) > 0.6:
            axis, rotation, length = np.pi / 2, rotation * _STRIDE / _SWING, legginess * length**0.3
            if rng.random() < 0.9:  # From a low viewpoint all feet are level.
                length *= np.clip((ground - joint.imag) / offsets.imag.max(), 1, 2.2)
        elif np.sin(axis) > 0.7:  # Below a knee.
            rotation, length = 0.6 * rotation * _STRIDE / _SWING, 1
        elif joints[parent][0] != parent:  # A head on a neck.
            rotation, length, width = rotation / 2, (length / 1.2) ** 0.5, (width / 1.1) ** 0.5
        matrices[part] = matrices[parent] @ _affine_about(joint, axis, rotation, length, width)
    return matrices


def _affine_about(
    joint: complex, axis: float, rotation: float, length: float, width: float
) -> np.ndarray:
    """Stretch along and across the direction `axis`, and turn, with `joint` held still."""
    after, before = (
        cv2.getRotationMatrix2D((0, 0), np.degrees(a), 1) for a in (-axis - rotation, axis)
    )
    linear, pivot = after[:, :2] * [length, width] @ before[:, :2], [joint.real, joint.imag]
    return np.vstack([np.column_stack([linear, pivot - linear @ pivot]), [0, 0, 1]])


def _with_round_joint(
    figure: Figure, part: int, parent: int, joint: complex, stretch: float
) -> np.ndarray:
    """A part with a round end in its parent, so that turning it opens no gap."""
    own = figure.parts[part]
    if part == parent:
        return own
    seam = points_of(dilated(own) & figure.parts[parent])
    radius = min(np.abs(seam - joint).max(initial=0), 2 * distance_inside(own).max()) / stretch
    disc = np.zeros(own.shape, np.uint8)
    cv2.circle(disc, (round(joint.real), round(joint.imag)), int(0.85 * radius), (1,), -1)
    return own | (disc.view(bool) & figure.parts[parent])


def _homogeneous_points(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask)
    return np.array([columns, rows, np.ones(len(rows))])


def _coat_pattern(figure: Figure) -> tuple[np.ndarray, list[np.ndarray]]:
    """Split an object's colours in two. Return the first's share of each pixel, and both."""
    image, mask = figure.image / np.float32(255), figure.mask
    centred = image - image[mask].mean(axis=0)
    along = centred @ np.linalg.eigh(centred[mask].T @ centred[mask])[1][:, -1]
    pattern = expit(6 * along / (along[mask].std() + 1e-3))[..., None]
    tones = [np.average(image[mask], 0, side[mask, 0] + 1e-6) for side in (pattern, 1 - pattern)]
    return pattern, tones


def _random_coat(
    figure: Figure, rng: np.random.Generator, colours: list[np.ndarray] | None = None
) -> np.ndarray:
    """Keep an object's shading, under two new colours in its own pattern, in blotches, or plain.

    The new colours are like its own two, or else like the two `colours`.
    """
    image, mask = figure.image / np.float32(255), figure.mask
    pattern, tones = _coat_pattern(figure)
    flat = pattern * tones[0].mean() + (1 - pattern) * tones[1].mean()
    shading = (image.mean(axis=2, keepdims=True) + 0.02) / (flat + 0.02)
    size, rows = np.sqrt(mask.sum()), np.nonzero(mask)[0]
    relative_row = (np.arange(len(mask))[:, None, None] - rows.mean()) / (rows.std() + 1)
    if rng.random() > 0.1:
        field = _smooth_noise(mask.shape, size * rng.uniform(0.08, 0.35), rng)
        field += rng.uniform(0, 1.4) * relative_row.astype(np.float32) - rng.uniform(-0.6, 2.4)
        # A face or a leg may have a colour of its own.
        own = rng.uniform(1.5, 4, len(figure.parts)) * (rng.random(len(figure.parts)) < 0.25)
        own[figure.parts.sum(axis=(1, 2)).argmax()] = 0
        field += blur(own[figure.part_map].astype(np.float32) * mask, size / 30)[..., None]
        if rng.random() < 0.4:  # So may the underside.
            field += 4 * _edge_facing(mask, 1j * size * rng.uniform(0.06, 0.2))
        pattern = expit(rng.uniform(4, 25) * field)
    # The second colour is the lighter of the object's own, and most often stays light.
    dark, light = sorted(colours or tones, key=np.mean)
    first = _tinted(dark if rng.random() < 0.85 else light, 0.08, 0.9, rng)
    second = _tinted(light, 0.3 if rng.random() < 0.2 else 0.75, 1, rng)
    # Sunlight has a colour, leaves deep shade, and shows the grain of the coat.
    away = _edge_facing(mask, size * rng.uniform(0.04, 0.2) * np.exp(1j * np.pi * rng.random()))
    shade = np.maximum(expit(5 * (_smooth_noise(mask.shape, size / 3, rng) - 1)), away)
    shade *= rng.uniform(-0.2, 0.9, 1).clip(0)
    grain = rng.uniform(0, 0.12) * _smooth_noise(mask.shape, 3, rng)
    lighting = (1 - shade) * np.exp(grain + rng.normal(0.03, 0.06) * np.array([1, 0.2, -1.6]))
    coat = lighting * (first + pattern * (second - first))
    return (shading ** rng.uniform(0.25, 1.2) * coat).astype(np.float32)


def _soiled(
    coat: np.ndarray, mask: np.ndarray, scene: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Maybe bring an object's lower half towards the ground's colour, as dirt and its light do."""
    rows = np.nonzero(mask)[0]
    depth = (np.arange(len(mask), dtype=np.float32) - rows.mean()) / (rows.std() + 1)
    share = expit(rng.uniform(2, 6) * (depth - rng.uniform(-0.3, 1.2))).astype(np.float32)
    ground = np.average(scene.mean(axis=1), 0, share + 1e-6)
    own = np.average(coat[mask], 0, share[rows] + 1e-6)
    change = ((ground + 0.03) / (own + 0.03)).clip(0.2, 2).astype(np.float32)
    return coat * change ** (share[:, None, None] * float(np.clip(rng.uniform(-0.7, 1.2), 0, 1)))


def _random_background(
    figures: Sequence[Figure],
    scenes: Sequence[np.ndarray],
    mask: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """A background for `mask`: bands of scenes or of the figures' backgrounds, and its shadow."""
    height, width = mask.shape
    rows = np.linspace(0, 1, height, dtype=np.float32)[:, None, None]
    in_scenes = len(scenes) > 0 and rng.random() < _SHARE_IN_SCENES

    def band(far: bool) -> np.ndarray:
        if in_scenes and (far or rng.random() < 0.6):
            return _random_view(scenes[int(rng.integers(len(scenes)))], mask.shape, rng)
        return _random_texture(figures, mask.shape, rng, far)

    scene = band(far=False)
    for level in np.sort(rng.uniform(0.05, 0.85, rng.integers(in_scenes, 3)))[::-1]:
        waves = rng.uniform(0, 0.2) ** 2 * 5 * _smooth_noise(mask.shape, rng.uniform(20, 90), rng)
        share = expit((level + waves - rows) * rng.uniform(25, 150))
        scene += share * (band(far=True) - scene)
    if in_scenes:  # Many places are duller than those that people photograph.
        scene += float(rng.random() ** 2) * (scene.mean(axis=2, keepdims=True) - scene)
    lowest = np.flatnonzero(mask.any(axis=1))[-1]
    squash = np.array([[1, 0, rng.normal(0, 0.1 * width)], [0, 0.1, 0.92 * lowest]])
    shadow = blur(cv2.warpAffine(mask.astype(np.float32), squash, (width, height)), 2)
    return scene * (1 - rng.uniform(-0.5, 0.7, 1).clip(0).astype(np.float32) * shadow[..., None])


def _random_view(scene: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """A random part of a photograph, at `shape`."""
    room = np.array(scene.shape[1::-1])
    size = np.multiply(shape[::-1], (room / shape[::-1]).min() * rng.uniform(0.3, 1))
    corner = rng.random(2) * (room - size)
    roi = Roi(as_box(np.array([corner, corner + size])), (shape[0], shape[1]))
    return roi.crop(scene) / np.float32(255)


def _random_texture(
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
    rotation = rng.choice([0, 90]) * far + rng.normal(0, 8)
    matrix = cv2.getRotationMatrix2D((0, 0), rotation, np.exp(rng.uniform(-0.2, 1)))
    tile = cv2.warpAffine(tile, matrix, shape[::-1], borderMode=cv2.BORDER_REFLECT)
    tile = blur(tile, np.exp(rng.uniform(-1.5, 1.4)))
    tone = tile.mean(axis=(0, 1)) + 0.01
    colour = _tinted(tone, 0.06 if far else 0.25, 0.7 if far else 0.8, rng, greying=0)
    if far and rng.random() < 0.12:  # A sky, or a wall.
        return np.full_like(tile, _with_hue(rng.uniform(0, 360), 0.25 * rng.random(), 0.9))
    contrast = rng.uniform(0, 0.3 + 0.5 * far)
    lighting = np.exp(contrast * _smooth_noise(shape, rng.uniform(8, 60), rng))
    tile = tile * lighting * (colour / tone)
    # Bright spots keep their hue, which clipping would turn white.
    return (tile / np.maximum(tile.max(axis=2, keepdims=True), 1)).astype(np.float32)


def _tinted(
    colour: np.ndarray, least: float, most: float, rng: np.random.Generator, greying: float = 0.35
) -> np.ndarray:
    """A colour of about the same hue, or grey, with its brightness drawn from a range."""
    hsv = cv2.cvtColor(colour.astype(np.float32)[None, None], cv2.COLOR_RGB2HSV)
    hue, saturation, _ = hsv[0, 0]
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


def _edge_facing(mask: np.ndarray, step: complex) -> np.ndarray:
    """(H, W, 1): 1 where a `step` of x + iy leaves the mask, with a soft border."""
    beyond = warp_similarity(mask.astype(np.float32), 1, -step, mask.shape)
    return 1 - blur(beyond, abs(step) / 5)[..., None]


def _smooth_noise(shape: tuple[int, ...], size: float, rng: np.random.Generator) -> np.ndarray:
    """(H, W, 1) smooth noise of about unit spread, with ragged detail."""
    field = np.zeros(shape, np.float32)
    for scale, weight in (size, 1), (size / 3, 0.35):
        coarse = rng.standard_normal([int(side / max(scale, 1)) + 2 for side in shape], np.float32)
        field += weight * cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return field[..., None]
