"""Find the objects of a clip from its occlusion boundaries, with no model of any class."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from learnseg.edges.shipped import SHIPPED
from learnseg.grouping.proposals import Candidates, Proposal, check_max_objects, propose_objects
from learnseg.io.frames import sliding_windows
from learnseg.occlusion.clips import REACH, as_clip
from learnseg.occlusion.detector import OcclusionAnalysis, OcclusionDetector
from learnseg.occlusion.tracking import follow
from learnseg.persistence import read_estimator


def discover_objects(
    frames: Any,
    reference: int | None = None,
    detector: OcclusionDetector | None = None,
    *,
    max_objects: int = 10,
) -> list[Proposal]:
    """Return the likely objects in one frame of a clip, best first. With no motion there are none.

    Parameters
    ----------
    frames : sequence of images, or Clip
        Two or more.
    reference : int, optional
        The frame to find them in, as for `OcclusionDetector.analyze`.
    detector : OcclusionDetector, optional
        By default the shipped one.
    max_objects : int, default 10

    Returns
    -------
    list of Proposal
        Each has a `mask`, a `box` and a `score`. They may overlap.

    References
    ----------
    Stein and Hebert, "Detecting & Using Object Boundaries" (project page), which proposes this
    use of occlusion boundaries and gives no formulas.

    Examples
    --------
    >>> from learnseg.datasets import make_layered_clips
    >>> frames = make_layered_clips(1)[0].frames
    >>> discover_objects(frames)[0].mask.shape
    (96, 96)
    >>> discover_objects([frames[0]] * 3)
    []
    """
    check_max_objects(max_objects)
    clip = as_clip(frames, reference)
    analysis = (shipped_detector() if detector is None else detector).analyze(clip)
    return objects_from(analysis, clip.frames[clip.reference], max_objects=max_objects)


def objects_from(
    analysis: OcclusionAnalysis, image: ArrayLike, *, max_objects: int = 10
) -> list[Proposal]:
    """Return what `discover_objects` does, from an analysis that you already have.

    Parameters
    ----------
    analysis : OcclusionAnalysis
    image : (H, W) or (H, W, 3) array
        The analysis's reference frame.
    max_objects : int, default 10

    Returns
    -------
    list of Proposal

    Examples
    --------
    >>> import learnseg as ls
    >>> from learnseg.datasets import make_layered_clips
    >>> frames = make_layered_clips(1)[0].frames
    >>> found = ls.load("occlusions").analyze(frames, 2)
    >>> len(objects_from(found, frames[2], max_objects=1))
    1
    """
    check_max_objects(max_objects)
    if not analysis.moving:
        return []
    return propose_objects(
        image,
        analysis.boundaries,
        analysis.front,
        flow=analysis.flow,
        figure=analysis.figure,
        max_objects=max_objects,
    )


def track_objects(
    frames: Any, detector: OcclusionDetector | None = None, *, max_objects: int = 10
) -> Iterator[np.ndarray]:
    """Yield the moving objects of each frame of a video. An object keeps its number.

    Parameters
    ----------
    frames : sequence of images
        Two or more. They are read as they are needed, so memory does not grow with their number.
    detector : OcclusionDetector, optional
        By default the shipped one.
    max_objects : int, default 10
        The most that are followed at once.

    Yields
    ------
    (H, W) int32 array
        0 for the background, and objects from 1 in the order of their appearance.

    Examples
    --------
    >>> from learnseg.datasets import make_layered_clips
    >>> frames = make_layered_clips(1, n_frames=3)[0].frames
    >>> [bool((numbers == 1).any()) for numbers in track_objects(frames)]
    [True, True, True]
    """
    check_max_objects(max_objects)
    analyze = (shipped_detector() if detector is None else detector).analyze
    windows = sliding_windows(as_clip(frames).frames, REACH)
    found = (candidates_from(analyze(near, place), near[place]) for _, near, place in windows)
    return follow(found, max_objects)


def candidates_from(analysis: OcclusionAnalysis, image: ArrayLike) -> Candidates:
    """Return what `follow` takes of one frame."""
    return Candidates.of(image, analysis.boundaries, analysis.front, analysis.flow, analysis.figure)


@cache
def shipped_detector() -> OcclusionDetector:
    """Return the shipped detector. Callers share it, so copy it before setting a parameter."""
    return read_estimator(SHIPPED / "occlusions.h5")
