"""Dense flow from the reference frame, and the part of it that the camera explains.

The flow is OpenCV's DIS (Kroeger et al., "Fast optical flow using dense inverse search", 2016).
Flows here are `(h, w, 2)` float32 arrays in OpenCV's order: along columns, then along rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from learnseg.features.filters import blur
from learnseg.features.views import brightness
from learnseg.io.clips import Clip

_MOST_PIXELS = 200_000  # Larger frames are halved for their flow.
_LEAST_SIDE = 32  # DIS refuses smaller images, or reads outside them.
_CAMERA_SAMPLES = 1200
_FAST = 3.0  # From this many pixels a frame, the third frame away is too different to match.
# Nor does the second help from this speed on, in the fastest hundredth of the frame.
_TOO_FAST = 2.5
_LEAST_MOVING_PIXELS = 25
_BY_FRAME = ("offsets", "others", "cameras", "flows")
_SURROUND = 15  # The side of the square whose mean brightness is taken out of a texture.


@dataclass(frozen=True)
class Motion:
    """The flow from the reference to up to four other frames, at full or half size.

    Attributes
    ----------
    halvings : int
        1 if the arrays are at half the frames' size, or else 0.
    offsets : (n,) int array
        How many frames after the reference each other frame is. The nearest come first.
    reference : (h, w) uint8 array
    others : (n, h, w) uint8 array
    colours : (1 + n, h, w, 3) uint8 array
        The reference and then the others.
    cameras, flows : (n, h, w, 2) float32 arrays
        The camera's flow, and what is left without it.
    """

    halvings: int
    offsets: np.ndarray
    reference: np.ndarray
    others: np.ndarray
    colours: np.ndarray
    cameras: np.ndarray
    flows: np.ndarray

    @classmethod
    def of(cls, clip: Clip, always_far: bool = True) -> "Motion":
        """Measure the frames that `nearby_frames` has read.

        Without `always_far`, only the nearest two are measured if the motion is fast.
        """
        height, width = clip.frames[0].shape[:2]
        halvings = int(height * width > _MOST_PIXELS)
        frames = {
            n - clip.reference: cv2.pyrDown(frame) if halvings else frame
            for n, frame in enumerate(clip.frames)
        }
        greys = {offset: brightness(frame) for offset, frame in frames.items()}
        flows: dict[int, np.ndarray] = {}
        cameras: dict[int, np.ndarray] = {}

        def measure(offset: int) -> None:
            # The search starts from the flow to a nearer frame on the same side, extrapolated.
            nearer = max((n for n in flows if 0 < n / offset < 1), key=abs, default=None)
            guess = (flows[nearer] + cameras[nearer]) * (offset / nearer) if nearer else None
            flow = dense_flow(greys[0], greys[offset], guess)
            cameras[offset] = _camera_flow(flow, next(iter(flows.values()), None))
            flows[offset] = flow - cameras[offset]

        for offset in sorted(greys.keys() & {-1, 1}):
            measure(offset)
        speed = max(np.percentile(lengths(flow[::4, ::4]), 95) for flow in flows.values())
        wanted: tuple[int, ...] = (2, -2, 3, -3) if speed > _FAST else (3, -3, 2, -2)
        if not always_far and _is_fast(list(flows.values())):
            wanted = ()
        for offset in sorted([n for n in wanted if n in greys][: 4 - len(flows)], key=abs):
            measure(offset)
        return cls(
            halvings,
            np.array(list(flows)),
            greys[0],
            np.array([greys[offset] for offset in flows]),
            np.array([frames[offset] for offset in (0, *flows)]),
            np.array(list(cameras.values())),
            np.array(list(flows.values())),
        )

    def without_far_frames_if_fast(self) -> "Motion":
        """Return what `of` gives without `always_far`."""
        count = np.count_nonzero(np.abs(self.offsets) == 1)
        if not _is_fast(self.flows[:count]):
            return self
        kept = {name: getattr(self, name)[:count] for name in _BY_FRAME}
        return replace(self, colours=self.colours[: count + 1], **kept)

    @cached_property
    def textures(self) -> np.ndarray:
        """The reference and then the others, as float32 without slow changes of exposure."""
        frames = (frame.astype(np.float32) for frame in (self.reference, *self.others))
        return np.array([frame - 0.8 * cv2.blur(frame, (_SURROUND, _SURROUND)) for frame in frames])

    @cached_property
    def exposure_gains(self) -> np.ndarray:
        """The factor that undoes each other frame's change of exposure."""
        starts, own = pixel_grid(self.reference.shape)[::4, ::4], self.reference[::4, ::4]
        gains = np.empty(len(self.offsets), np.float32)
        for index, other in enumerate(self.others):
            ends = starts + self.cameras[index, ::4, ::4] + self.flows[index, ::4, ::4]
            seen = cv2.remap(other, ends, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            gains[index] = np.median((own + 1.0) / (seen + 1.0))
        return gains

    def mismatch(self, index: int, flow: np.ndarray) -> np.ndarray:
        """Return how unlike the reference another frame is, with `flow` on top of the camera's.

        It is NaN where a pixel leaves the frame.
        """
        places = pixel_grid(flow.shape) + self.cameras[index] + flow
        other = self.textures[index + 1]
        warped = cv2.remap(other, places, None, cv2.INTER_LINEAR, borderValue=np.nan)
        return np.abs(warped - self.textures[0])

    @cached_property
    def errors(self) -> np.ndarray:
        """The `mismatch` of each flow."""
        return np.array([self.mismatch(index, flow) for index, flow in enumerate(self.flows)])

    @cached_property
    def moving(self) -> bool:
        """Whether some part of the scene matches clearly better with a motion of its own.

        Flow alone cannot say, as it wanders wherever there is more noise than texture.
        """
        for index, flow in reversed(list(enumerate(self.flows))):
            still, own = self.mismatch(index, np.zeros_like(flow)), self.errors[index]
            # Leave out both frames' edges, where the local mean in `textures` is unreliable.
            seen = np.isfinite(still + own).view(np.uint8)
            seen = cv2.erode(seen, np.ones((_SURROUND, _SURROUND), np.uint8), borderValue=(0,))
            still, own = (blur(np.where(seen, error, 0), 2) for error in (still, own))
            better = still > 1.5 * own + 1.5 + 0.5 * np.median(own[::4, ::4])
            if np.count_nonzero(better & (lengths(flow) > 0.4)) >= _LEAST_MOVING_PIXELS:
                return True
        return False

    def velocity(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the motion a frame less the camera's, as (row, column) at the size `shape`."""
        near = np.flatnonzero(np.abs(self.offsets) == 1)
        mean = sum(
            self.flows[index] * np.float32(self.offsets[index] / len(near)) for index in near
        )
        zooms = np.divide(shape[:2], self.reference.shape).astype(np.float32)
        return cv2.resize(np.asarray(mean)[..., ::-1] * zooms, (shape[1], shape[0]))


def _is_fast(flows: Sequence[np.ndarray] | np.ndarray) -> bool:
    """Whether far frames would mislead: they make slow motion measurable, but a fast thing turns
    and bends, and its flow to them is wrong."""
    return bool(min(np.percentile(lengths(flow[::4, ::4]), 99) for flow in flows) > _TOO_FAST)


def dense_flow(
    first: np.ndarray, second: np.ndarray, guess: np.ndarray | None = None
) -> np.ndarray:
    """Return where each pixel of one `(h, w)` uint8 image went in another, by OpenCV's DIS."""
    height, width = first.shape
    margins = (0, max(_LEAST_SIDE - height, 0)), (0, max(_LEAST_SIDE - width, 0))
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    search.setPatchStride(5)
    search.setGradientDescentIterations(10)
    search.setVariationalRefinementIterations(2)
    start = None if guess is None else np.pad(guess, (*margins, (0, 0)), "edge")
    padded = (np.pad(image, margins, "edge") for image in (first, second))
    return np.ascontiguousarray(search.calc(*padded, start)[:height, :width])  # type: ignore[call-overload]


def _camera_flow(flow: np.ndarray, earlier: np.ndarray | None = None) -> np.ndarray:
    """Return the flow of the homography that most of the image follows.

    `earlier` is another frame's flow less its camera's. If it is given, only the pixels that are
    slower than its median are used, so that all frames take the same surface for the ground.
    """
    grid = pixel_grid(flow.shape)
    step = max(1, int(np.sqrt(flow.size / 2 / _CAMERA_SAMPLES)))
    sampled = np.s_[step // 2 :: step, step // 2 :: step]
    starts, moves = grid[sampled].reshape(-1, 2), flow[sampled].reshape(-1, 2)
    if earlier is not None and len(starts) >= 16:
        speeds = lengths(earlier[sampled]).ravel()
        starts, moves = (one[speeds <= np.median(speeds)] for one in (starts, moves))
    homography = camera_homography(starts, moves, min_points=16)
    if homography is not None:
        depths = homography[2, :2] @ grid[[0, 0, -1, -1], [0, -1, 0, -1]].T + homography[2, 2]
        if depths.min() > 0.5 * depths.max():  # A stronger perspective is a failed fit.
            return cv2.perspectiveTransform(grid, homography) - grid
    return np.full_like(flow, np.median(flow, axis=(0, 1)))


def camera_homography(starts: np.ndarray, moves: np.ndarray, min_points: int) -> np.ndarray | None:
    """Fit a 3×3 homography to `(n, 2)` points and their flow, by least median of squares.

    Return None if there are fewer than `min_points`, or if no homography fits.
    """
    if len(starts) < min_points:
        return None
    return cv2.findHomography(starts, starts + moves, cv2.LMEDS)[0]


def warp(frame: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Return a frame's values at the places where the pixels flow. The flow may be smaller."""
    size = frame.shape[1::-1]
    zooms = np.divide(size, flow.shape[1::-1]).astype(np.float32)
    places = pixel_grid(frame.shape) + cv2.resize(flow * zooms, size)
    return cv2.remap(frame, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    """Return each pixel's column and row."""
    grid = np.empty((*shape[:2], 2), np.float32)
    grid[..., 0], grid[..., 1] = np.arange(shape[1]), np.arange(shape[0])[:, None]
    return grid


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the length of each vector along the last axis."""
    return np.sqrt(np.square(vectors[..., 0]) + np.square(vectors[..., 1]))
