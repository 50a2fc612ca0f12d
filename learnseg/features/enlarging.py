"""Draw the thin lines of a reduced image's boundary map at full size.

Each pixel of a line becomes a point, which moves to the crest of the soft map and then onto the
full image's edge. Neighbouring points are joined. The lines thus keep their strengths and stay
connected, and the work grows with their length, not with the image's area.
"""

import numpy as np

from learnseg._jit import kernel
from learnseg.features.filters import blur
from learnseg.features.suppression import normal_orientation

# In pixels of the small map.
_REACH = 1.0  # A point looks for the edge this far to either side,
_PULL = 0.6  # and prefers one within this distance.
_STEPS = 6  # Samples across each side,
_ALONG = 5  # and along the edge.


def enlarge_lines(lines: np.ndarray, soft: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return thin `lines` of a `soft` map at the size of an `(H, W, C)` uint8 image."""
    rows, columns = np.nonzero(lines)
    strengths = lines[rows, columns]
    angles = normal_orientation(soft)[rows, columns].astype(float)
    normals = np.column_stack([np.sin(angles), np.cos(angles)])
    points = np.column_stack([rows, columns]).astype(float)
    links = _links(lines, rows, columns)
    # Lines that reach the frame must go on reaching it, or their regions would open.
    first, last = points == 0, points == np.subtract(lines.shape, 1)

    points += normals * _crest_offsets(blur(soft, 0.7)[..., None], points, normals)[:, None]
    zoom = np.divide(pixels.shape[:2], lines.shape)
    points, normals = (points + 0.5) * zoom - 0.5, normals * zoom
    moves = normals * _edge_offsets(np.ascontiguousarray(pixels), points, normals)[:, None]
    points = _smoothed(points + moves, links, strengths)

    ends = np.subtract(pixels.shape[:2], 1)
    points = np.where(first, 0, np.where(last, ends, points.clip(0, ends)))
    enlarged = np.zeros(pixels.shape[:2], np.float32)
    _draw(enlarged, np.rint(points).astype(np.int64), links, strengths)
    return enlarged


def _links(lines: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Pair neighbouring points, unless stronger links join them within a square of four pixels.

    Such a link would draw a small loop, and connects nothing more at any threshold.
    """
    numbers = np.full(np.add(lines.shape, 2), -1)
    numbers[rows + 1, columns + 1] = np.arange(len(rows))
    return _spanning_links(numbers, lines[rows, columns])


@kernel
def _spanning_links(numbers: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    # Corners 0 1 / 2 3. The order breaks ties, and is the same for a link in both its squares.
    one, other = np.array([0, 2, 0, 1, 0, 1]), np.array([1, 3, 2, 3, 3, 2])
    ends = np.full((len(strengths), 4), -1)  # Each point's partner in four directions.
    direction = np.array([0, 0, 1, 1, 2, 3])
    corners, groups, levels = np.empty(4, np.int64), np.empty(4, np.int64), np.empty(6)
    for y in range(numbers.shape[0] - 1):
        for x in range(numbers.shape[1] - 1):
            for corner in range(4):
                corners[corner], groups[corner] = numbers[y + corner // 2, x + corner % 2], corner
            for link in range(6):
                a, b = corners[one[link]], corners[other[link]]
                levels[link] = min(strengths[a], strengths[b]) if min(a, b) >= 0 else 0
            for _ in range(6):
                link = int(levels.argmax())
                if levels[link] == 0:
                    break
                levels[link] = 0
                start, kept, gone = corners[one[link]], groups[one[link]], groups[other[link]]
                if kept == gone:
                    ends[start, direction[link]] = -2
                elif ends[start, direction[link]] == -1:
                    ends[start, direction[link]] = corners[other[link]]
                for corner in range(4):
                    groups[corner] = kept if groups[corner] == gone else groups[corner]
    links, count = np.empty((ends.size, 2), np.int64), 0
    for start in range(len(ends)):
        for end in ends[start]:
            if end >= 0:
                links[count, 0], links[count, 1], count = start, end, count + 1
    return links[:count]


@kernel
def _crest_offsets(soft: np.ndarray, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The top of the parabola through three values across each line."""
    offsets = np.zeros(len(points))
    for i in range(len(points)):
        y, x, down, across = points[i, 0], points[i, 1], normals[i, 0], normals[i, 1]
        before, after = _read(soft, y - down, x - across, 0), _read(soft, y + down, x + across, 0)
        bend = 2 * _read(soft, y, x, 0) - before - after
        if bend > 0:
            offsets[i] = min(max((after - before) / (2 * bend), -0.75), 0.75)
    return offsets


@kernel
def _edge_offsets(pixels: np.ndarray, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The mean place of the steep slopes in each point's profile across its line."""
    offsets, profile = np.zeros(len(points)), np.empty(2 * _STEPS + 3)
    slopes = np.empty(2 * _STEPS + 1)
    for i in range(len(points)):
        y, x, down, across = points[i, 0], points[i, 1], normals[i, 0], normals[i, 1]
        slopes[:] = 0
        for channel in range(pixels.shape[2]):
            for step in range(len(profile)):
                out, profile[step] = _REACH * (step - _STEPS - 1) / _STEPS, 0
                for beside in range(_ALONG):
                    along = (beside - _ALONG // 2) / _ALONG
                    row, column = y + out * down + along * across, x + out * across - along * down
                    profile[step] += _read(pixels, row, column, channel)
            for step in range(len(slopes)):
                slopes[step] += (profile[step + 2] - profile[step]) ** 2
        total = 1e-6
        for step in range(len(slopes)):
            out = _REACH * (step - _STEPS) / _STEPS
            weight = slopes[step] ** 2 * np.exp(-0.5 * (out / _PULL) ** 2)
            offsets[i], total = offsets[i] + weight * out, total + weight
        offsets[i] /= total
    return offsets


@kernel
def _read(image: np.ndarray, y: float, x: float, channel: int) -> float:
    """Bilinear interpolation, with a border that repeats."""
    y, x = min(max(y, 0), image.shape[0] - 1), min(max(x, 0), image.shape[1] - 1)
    top, left = int(y), int(x)
    bottom, right = min(top + 1, image.shape[0] - 1), min(left + 1, image.shape[1] - 1)
    upper = image[top, left, channel] * (left + 1 - x) + image[top, right, channel] * (x - left)
    lower = image[bottom, left, channel] * (left + 1 - x)
    lower += image[bottom, right, channel] * (x - left)
    return upper + (lower - upper) * (y - top)


def _smoothed(points: np.ndarray, links: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """Average each point with its neighbours on the line. A faint branch pulls little."""
    sums, weights = points * 2 * strengths[:, None], 2.0 * strengths
    for own, other in links.T, links.T[::-1]:
        pull = np.minimum(strengths[own], strengths[other])
        np.add.at(sums, own, points[other] * pull[:, None])
        np.add.at(weights, own, pull)
    return sums / weights[:, None]


@kernel
def _draw(canvas: np.ndarray, points: np.ndarray, links: np.ndarray, strengths: np.ndarray) -> None:
    """Draw each link at the strength of its weaker end, and each point at its own."""
    for i in range(len(points)):
        canvas[points[i, 0], points[i, 1]] = max(canvas[points[i, 0], points[i, 1]], strengths[i])
    for link in range(len(links)):
        start, end = links[link, 0], links[link, 1]
        level = min(strengths[start], strengths[end])
        down, across = points[end, 0] - points[start, 0], points[end, 1] - points[start, 1]
        length = max(abs(down), abs(across))
        for step in range(1, length):
            y = points[start, 0] + round(down * step / length)
            x = points[start, 1] + round(across * step / length)
            canvas[y, x] = max(canvas[y, x], level)
