"""Move a figure's parts to where they explain an image best, with nearer parts hiding farther ones.

A figure's log posterior has three terms:

- Each pixel earns the gain of the nearest part that covers it, so it is explained once.
- Each stretch of outline earns the edge under it, unless a nearer part hides it.
- The prior holds each part at its parent's joint, and near its usual size, turn and form.

`anneal` takes one limb at a time out of the figure. What the limb would add at each pixel, given
the rest, is then a fixed plane. By Green's theorem a pose's sum over that plane is a sum around its
outline, so thousands of poses are tried in a millisecond. This search is our own.

A figure is an (n_parts, 10) array. A row holds the part's exemplar, its joint's x and y, its log
scale and rotation, and five deformations: stretch, bend, taper, shear and an S-bend.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from learnseg._jit import inlined, kernel
from learnseg.objcut.parts import Links, Part, Poses, parents_first

_ROW = 10
_POINTS = 48
_MOVES = 60  # For a limb. The trunk gets three times as many.
# The deformations' standard deviations.
_TRUNK_FORM, _LIMB_FORM = (0.085, 0.085, 0.11, 0.11, 0.085), (0.1, 0.17, 0.12, 0.085, 0.04)
# Factors on the learned spreads of a joint's x and y, of log scale and of rotation.
_SLACK = np.array([1.7, 1.7, 0.6, 0.65])
_PRIOR_WEIGHT = 1.3
_LIMBS_HOLD = 0.3  # The weight of the limbs' prior while the trunk moves. They can follow later.
_INNER_EDGE = 0.15  # An outline counts this much where it lies over a farther part.


class Puppet(NamedTuple):
    """A pictorial structure as flat arrays. Each part's points are turned so that it lies along x.

    `outlines` and `joints` have a row for each exemplar, and a part's start at `starts[part]`.
    `axes` turn the points back, and `lengths` say how far they reach. `means` and `spreads` are the
    prior of a figure's row, relative to the parent. `ranks` count from the farthest part, in the
    order of `layers`. `limbs` lists the parts that move together, parents first and padded with
    -1; the trunk is alone.
    """

    outlines: np.ndarray
    joints: np.ndarray
    starts: np.ndarray
    axes: np.ndarray
    lengths: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    parents: np.ndarray
    layers: np.ndarray
    ranks: np.ndarray
    limbs: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[Part], links: Links) -> "Puppet":
        parents = [part.parent for part in parts]
        trunk, *others = parents_first(parents)
        limbs = [[trunk]]
        for index in others:
            if parents[index] == trunk:
                limbs.append([index])
            else:
                next(limb for limb in limbs if parents[index] in limb).append(index)
        axes = np.exp(1j * np.angle([part.interior_points.mean() for part in parts]))
        axes[trunk] = 1
        outlines = [_true_outlines(part) / axis for part, axis in zip(parts, axes, strict=True)]
        means, spreads = np.zeros((2, len(parts), _ROW))
        for index, part in enumerate(parts):
            means[index, 3:5] = part.pose[0, 2:]
            if index == trunk:
                spreads[index] = 1, *_SLACK * part.pose[1], *_TRUNK_FORM
            else:
                means[index, 3:5] -= parts[part.parent].pose[0, 2:]
                spreads[index] = 1, *_SLACK * links.spread(part.parent, index), *_LIMB_FORM
        joints = [part.joint_points / axis for part, axis in zip(parts, axes, strict=True)]
        layers = np.array([part.layer for part in parts])
        return cls(
            np.concatenate(outlines),
            np.concatenate(joints),
            np.cumsum([0, *map(len, outlines)]),
            axes,
            np.array([abs(one).max(axis=1).mean() + 1 for one in outlines]),
            means,
            spreads,
            np.array(parents),
            layers,
            np.argsort(np.argsort(layers, kind="stable")),
            np.array([limb + [-1] * (len(parts) - len(limb)) for limb in limbs]),
        )

    def figure(self, chosen: Sequence[Poses], factor: float, shift: complex) -> np.ndarray:
        """Return the figure with one pose of each part, scaled and then shifted."""
        figure = np.zeros((len(chosen), _ROW))
        for row, pose in zip(figure, chosen, strict=True):
            row[0], row[1:5] = pose.exemplars[0], pose.coordinates[0]
        figure[:, 1:3] = factor * figure[:, 1:3] + (shift.real, shift.imag)
        figure[:, 3] += np.log(factor)
        return figure


def _true_outlines(part: Part) -> np.ndarray:
    """Smooth outlines of positive area. Stored ones run half a pixel inside the part's border."""
    count = part.polygons.shape[1]
    points = ndimage.gaussian_filter1d(part.polygons, 0.8, axis=1, mode="wrap")
    areas = (points.conj() * np.roll(points, -1, axis=1)).imag.sum(axis=1)
    points[areas < 0] = points[areas < 0, ::-1]
    tangents = np.roll(points, -1, axis=1) - np.roll(points, 1, axis=1)
    points -= 0.5j * tangents / (abs(tangents) + 1e-9)
    places = np.arange(_POINTS) * count / _POINTS
    return np.array([np.interp(places, np.arange(count), one, period=count) for one in points])


@kernel
def anneal(
    puppet: Puppet,
    figure: np.ndarray,
    gains: np.ndarray,
    edges: np.ndarray,
    temperature: float,
    rng: np.random.Generator,
) -> float:
    """Move each limb of `figure` in turn, in place, and return the figure's log posterior.

    `gains` is (n_parts, H, W) float32: what each part earns for showing at each pixel. `edges` is
    (H, W, 2) float32: each edge's strength, times the cosine and sine of twice its direction.
    """
    outlines, cover = _painted(puppet, figure, gains)
    for padded in puppet.limbs:
        limb = padded[: np.count_nonzero(padded >= 0)]
        for part in limb:
            _toggle(cover, outlines[part], puppet.ranks[part])
        planes, corner = _planes(puppet, figure, limb, outlines, cover, gains, edges)
        rival = figure.copy()
        score = _walk(puppet, figure, limb, planes, corner, temperature, np.int64(0), rng)
        # Small moves cannot take a leg past another, so each limb is also drawn afresh.
        if puppet.parents[limb[0]] >= 0:
            other = _walk(puppet, rival, limb, planes, corner, temperature, np.int64(_MOVES), rng)
            _copy(rival if other > score else figure, figure, limb)
        outlines = outlines_of(puppet, figure)
        for part in limb:
            _toggle(cover, outlines[part], puppet.ranks[part])
    total = log_likelihood(puppet, figure, gains, edges)
    for part in range(len(figure)):
        total -= _PRIOR_WEIGHT * _deviation(puppet, figure, part)
    return total


@kernel
def log_likelihood(
    puppet: Puppet, figure: np.ndarray, gains: np.ndarray, edges: np.ndarray
) -> float:
    """Return what a figure's visible pixels and outline earn. The arguments are as in `anneal`."""
    outlines, cover = _painted(puppet, figure, gains)
    total = 0.0
    for y in range(cover.shape[0]):
        for x in range(cover.shape[1]):
            if cover[y, x]:
                total += gains[_nearest(puppet.ranks, cover[y, x]), y, x]
    for part in range(len(figure)):
        for index in range(_POINTS):
            _, _, edge, shown = _edge_at(outlines[part], index, cover, edges, puppet.ranks[part])
            total += edge * shown
    return total


@kernel
def outlines_of(puppet: Puppet, figure: np.ndarray) -> np.ndarray:
    """Return each part's polygon, as x + iy."""
    outlines = np.empty((len(figure), _POINTS), np.complex128)
    for part in range(len(figure)):
        _trace(puppet, figure, part, outlines[part])
    return outlines


@kernel
def _walk(
    puppet: Puppet,
    figure: np.ndarray,
    limb: np.ndarray,
    planes: np.ndarray,
    corner: complex,
    temperature: float,
    n_draws: np.int64,
    rng: np.random.Generator,
) -> float:
    """Keep the best of `n_draws` from a limb's prior, make Metropolis moves, and give its score."""
    trial, outline = figure.copy(), np.empty(_POINTS, np.complex128)
    kept, tried = np.zeros(len(limb)), np.zeros(len(limb))
    is_trunk, score = puppet.parents[limb[0]] < 0, -np.inf
    for step in range(n_draws + _MOVES * (3 if is_trunk else 1)):
        first = 0
        if step < n_draws:
            first = 0 if step < 0.6 * n_draws else len(limb) - 1
            for part in limb[first:]:
                _draw(puppet, trial, part, rng)
        elif step:
            first = int(rng.random() * len(limb))
            _nudge(puppet, figure, trial, limb, first, rng)
        total = 0.0
        for index, part in enumerate(limb):
            tried[index] = kept[index]
            if index >= first:
                _trace(puppet, trial, part, outline)
                tried[index] = _around(outline, planes, index, corner)
                tried[index] -= _PRIOR_WEIGHT * _deviation(puppet, trial, part)
            total += tried[index]
        for other in range(1, len(puppet.limbs) if is_trunk else 0):
            total -= _LIMBS_HOLD * _deviation(puppet, trial, puppet.limbs[other, 0])
        heat = 0.0 if step < n_draws else temperature
        if total > score + heat * np.log(1 - rng.random()):
            score, kept, tried = total, tried, kept
            _copy(trial, figure, limb)
        else:
            _copy(figure, trial, limb)
    return score


@inlined
def _copy(source: np.ndarray, target: np.ndarray, limb: np.ndarray) -> None:
    for part in limb:
        for column in range(_ROW):
            target[part, column] = source[part, column]


@kernel
def _draw(puppet: Puppet, figure: np.ndarray, part: int, rng: np.random.Generator) -> None:
    """Draw a part from the prior, given its parent."""
    parent = puppet.parents[part]
    joint = _joint(puppet, figure, part)
    for column in range(1, _ROW):
        width = 1.3 if column == 4 else 0.7
        figure[part, column] = width * puppet.spreads[part, column] * rng.standard_normal()
    figure[part, 0] = int(rng.random() * (puppet.starts[part + 1] - puppet.starts[part]))
    figure[part, 1] += joint.real
    figure[part, 2] += joint.imag
    for column in range(3, 5):
        figure[part, column] += figure[parent, column] + puppet.means[part, column]


@kernel
def _nudge(
    puppet: Puppet,
    figure: np.ndarray,
    trial: np.ndarray,
    limb: np.ndarray,
    first: int,
    rng: np.random.Generator,
) -> None:
    """Change one part of `trial` a little, or its exemplar. The parts that hang from it follow."""
    part = limb[first]
    if rng.random() < 0.25:
        trial[part, 0] = int(rng.random() * (puppet.starts[part + 1] - puppet.starts[part]))
    else:
        for _ in range(2):
            column = 1 + int(rng.random() * (_ROW - 1))
            size = (
                0.8 if column < 3 else min(1.5 / puppet.lengths[part], puppet.spreads[part, column])
            )
            trial[part, column] += size * rng.standard_normal()
    if rng.random() < 0.7:
        for child in limb[first + 1 :]:
            shift = _joint(puppet, trial, child) - _joint(puppet, figure, child)
            trial[child, 1] += shift.real
            trial[child, 2] += shift.imag


@inlined
def _deformed(point: complex, figure: np.ndarray, part: int, length: float) -> complex:
    along, across, share = point.real, point.imag, point.real / length
    bend = along * share * (figure[part, 6] + figure[part, 9] * share)
    return complex(
        along * (1 + figure[part, 5]) + across * figure[part, 8],
        across * (1 - figure[part, 5] + figure[part, 7] * share) + bend,
    )


@inlined
def _trace(puppet: Puppet, figure: np.ndarray, part: int, outline: np.ndarray) -> None:
    factor = puppet.axes[part] * np.exp(complex(figure[part, 3], figure[part, 4]))
    row, length = puppet.starts[part] + int(figure[part, 0]), puppet.lengths[part]
    position = complex(figure[part, 1], figure[part, 2])
    for index in range(_POINTS):
        point = _deformed(puppet.outlines[row, index], figure, part, length)
        outline[index] = position + factor * point


@inlined
def _joint(puppet: Puppet, figure: np.ndarray, part: int) -> complex:
    """Where a part's parent expects its joint."""
    parent = puppet.parents[part]
    factor = puppet.axes[parent] * np.exp(complex(figure[parent, 3], figure[parent, 4]))
    point = puppet.joints[puppet.starts[parent] + int(figure[parent, 0]), part]
    point = _deformed(point, figure, parent, puppet.lengths[parent])
    return complex(figure[parent, 1], figure[parent, 2]) + factor * point


@inlined
def _deviation(puppet: Puppet, figure: np.ndarray, part: int) -> float:
    """A part's negative log prior. The trunk's position and size are free."""
    parent, total = puppet.parents[part], 0.0
    for column in range(3 if parent >= 0 else 4, _ROW):
        value = figure[part, column] - puppet.means[part, column]
        if parent >= 0 and column < 5:
            value -= figure[parent, column]
        total += (value / puppet.spreads[part, column]) ** 2
    if parent >= 0:
        gap = complex(figure[part, 1], figure[part, 2]) - _joint(puppet, figure, part)
        total += (gap.real / puppet.spreads[part, 1]) ** 2 + (
            gap.imag / puppet.spreads[part, 2]
        ) ** 2
    return total / 2


@inlined
def _around(outline: np.ndarray, planes: np.ndarray, plane: int, corner: complex) -> float:
    """What an outline earns: the gains inside it, by their sums along rows, and its edges."""
    total, last = 0.0, outline[-1]
    for point in outline:
        step, middle, last = point - last, (point + last) / 2 - corner, point
        x = min(max(middle.real, 0.0), planes.shape[2] - 1.001)
        y = min(max(middle.imag, 0.0), planes.shape[1] - 1.001)
        row, column = np.uint64(y), np.uint64(x)
        right, down = x - column, y - row
        below, beside = row + np.uint64(1), column + np.uint64(1)
        doubled = step * step * (1 / np.sqrt(step.real**2 + step.imag**2 + 1e-9))
        for r, c, share in (
            (row, column, (1 - right) * (1 - down)),
            (row, beside, right * (1 - down)),
            (below, column, (1 - right) * down),
            (below, beside, right * down),
        ):
            edge = planes[plane, r, c, 1] * doubled.real + planes[plane, r, c, 2] * doubled.imag
            total += share * (planes[plane, r, c, 0] * step.imag + edge)
    return total


@kernel
def _planes(
    puppet: Puppet,
    figure: np.ndarray,
    limb: np.ndarray,
    outlines: np.ndarray,
    cover: np.ndarray,
    gains: np.ndarray,
    edges: np.ndarray,
) -> tuple[np.ndarray, complex]:
    """What each of a limb's parts would earn near its joint, given the parts in `cover`.

    The three channels are the gains' running sum along each row, and the edges that would show.
    Also returns the x + iy of the first pixel.
    """
    joint, reach = complex(figure[limb[0], 1], figure[limb[0], 2]), 4.0
    for part in limb:
        reach += 1.2 * puppet.lengths[part] * np.exp(figure[part, 3])
    left = min(max(int(joint.real - reach), 0), cover.shape[1] - 2)
    top = min(max(int(joint.imag - reach), 0), cover.shape[0] - 2)
    width = max(min(int(joint.real + reach), cover.shape[1]) - left, 2)
    height = max(min(int(joint.imag + reach), cover.shape[0]) - top, 2)
    planes = np.zeros((len(limb), height, width, 3), np.float32)
    moving = np.zeros(len(figure), np.bool_)
    for part in limb:
        moving[part] = True
    for plane, part in enumerate(limb):
        rank = puppet.ranks[part]
        # Covering another part's outline takes its edge away.
        for other in range(len(figure)):
            for index in range(0 if moving[other] else _POINTS):
                y, x, edge, shown = _edge_at(
                    outlines[other], index, cover, edges, puppet.ranks[other]
                )
                if 0 <= y - top < height and 0 <= x - left < width:
                    left_over = min(shown, _INNER_EDGE) if puppet.ranks[other] > rank else 0.0
                    planes[plane, y - top, x - left, 0] -= edge * (shown - left_over)
        for row in range(1, height - 1):
            running = 0.0
            for column in range(width):
                y, x = top + row, left + column
                gain, shown = gains[part, y, x], 1.0
                if cover[y, x]:
                    nearest = _nearest(puppet.ranks, cover[y, x])
                    in_front = rank > puppet.ranks[nearest]
                    gain = gain - gains[nearest, y, x] if in_front else 0.0
                    shown = _INNER_EDGE if in_front else 0.0
                gain += planes[plane, row, column, 0]
                planes[plane, row, column, 0] = running + gain / 2
                running += gain
                if 0 < column < width - 1:
                    planes[plane, row, column, 1] = shown * edges[y, x, 0]
                    planes[plane, row, column, 2] = shown * edges[y, x, 1]
        planes[plane, 0], planes[plane, -1] = 0, 0
    return planes, complex(left, top)


@inlined
def _nearest(ranks: np.ndarray, bits: np.uint64) -> int:
    nearest = -1
    for part in range(len(ranks)):
        if bits >> np.uint64(ranks[part]) == 1:
            nearest = part
    return nearest


@kernel
def _edge_at(
    outline: np.ndarray, index: int, cover: np.ndarray, edges: np.ndarray, rank: int
) -> tuple[int, int, float, float]:
    """A side of an outline: its row and column, the edge under it, and how much of that counts."""
    start, end = outline[index - 1], outline[index]
    step, middle = end - start, (start + end) / 2
    y = min(max(int(middle.imag + 0.5), 0), cover.shape[0] - 1)
    x = min(max(int(middle.real + 0.5), 0), cover.shape[1] - 1)
    doubled = step * step * (1 / (abs(step) + 1e-9))
    own = np.uint64(1) << np.uint64(rank)
    others = cover[y, x] & ~own
    shown = 1.0 if others == 0 else _INNER_EDGE if others < own else 0.0
    return y, x, edges[y, x, 0] * doubled.real + edges[y, x, 1] * doubled.imag, shown


@kernel
def _painted(
    puppet: Puppet, figure: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The parts' outlines, and a plane with the bit of each part's rank where it lies."""
    outlines, cover = outlines_of(puppet, figure), np.zeros(gains.shape[1:], np.uint64)
    for part in range(len(figure)):
        _toggle(cover, outlines[part], puppet.ranks[part])
    return outlines, cover


@kernel
def _toggle(cover: np.ndarray, outline: np.ndarray, rank: int) -> None:
    """Flip the bit `rank` of the pixels inside an outline."""
    bit, last, leftmost = np.uint64(1) << np.uint64(rank), outline[-1], np.inf
    for point in outline:
        leftmost = min(leftmost, point.real)
    # Each side flips the pixels to its left. Only those inside are flipped an odd number of times.
    for point in outline:
        low, high = min(last.imag, point.imag), max(last.imag, point.imag)
        for y in range(max(int(np.ceil(low)), 0), min(int(np.ceil(high)), cover.shape[0])):
            crossing = last.real + (y - last.imag) * (point - last).real / (point - last).imag
            for x in range(max(int(leftmost), 0), min(int(np.ceil(crossing)), cover.shape[1])):
                cover[y, x] ^= bit
        last = point
