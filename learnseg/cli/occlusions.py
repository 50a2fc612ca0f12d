"""`learnseg occlusions`."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from learnseg.cli.messages import say
from learnseg.cli.options import Jobs, Overwrite, load_for, model_option

if TYPE_CHECKING:
    from learnseg.io.frames import Frames

# A frame's number, the frames round it, and its place among them.
Excerpt = tuple[int, list[Any], int]

# These bound memory on a machine with many cores, whose other threads work within a frame.
_FRAMES_AT_ONCE, _PIXELS_AT_ONCE = 4, 8_400_000
_MOST_OBJECTS = 10


def occlusions(
    video: Annotated[
        Path, typer.Argument(metavar="VIDEO|FOLDER", help="A video, or a folder of its frames.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="Gets a map and an overlay a frame."),
    ],
    frame: Annotated[
        int | None,
        typer.Option(metavar="N", help="Only this frame: 0 is the first and -1 the last."),
    ] = None,
    model: Annotated[str, model_option("occlusions")] = "occlusions",
    objects: Annotated[
        bool, typer.Option("--objects", help="Also follow the objects in front, as masks.")
    ] = False,
    overwrite: Overwrite = False,
    jobs: Jobs = -1,
) -> None:
    """Find occlusion boundaries in a video, and which side is in front."""
    from learnseg._parallel import thread_map
    from learnseg._progress import track
    from learnseg.cli.batch import recipe_of, say_removed, share_threads
    from learnseg.cli.occlusion_outputs import FrameResult, OcclusionFiles
    from learnseg.fingerprints import seen_by
    from learnseg.io import read_frames
    from learnseg.io.outputs import OutputFolder
    from learnseg.occlusion.discovery import candidates_from

    frames = read_frames(video)
    if frames.count_to(2) < 2:
        raise ValueError(f"{video} has one frame, and occlusions need two or more")
    only = None if frame is None else _frame_number(frames, frame)
    detector = load_for("occlusions", model)
    inputs = frames.files or [video]
    folder = OutputFolder(
        output, "occlusions", recipe_of(model), overwrite=overwrite, inputs=inputs
    )
    files = OcclusionFiles(frames, folder, only, objects)
    height, width = next(iter(frames)).shape[:2]
    at_once = min(max(_PIXELS_AT_ONCE // (height * width), 1), _FRAMES_AT_ONCE)
    frame_threads, inner_threads = share_threads(jobs, at_once if only is None else 1)
    detector.set_params(n_jobs=inner_threads)
    # The detector remarks on every still frame; one line at the end is enough.
    logging.getLogger("learnseg").setLevel(logging.WARNING)

    def work(excerpt: Excerpt) -> FrameResult:
        number, window, place = excerpt
        image, found = window[place], detector.analyze(window, place)
        pictures, seen = files.encode(image, found), bool(seen_by(detector, [image])[0])
        candidates = candidates_from(found, image) if objects else None
        return FrameResult(number, found.moving, found.boundaries, pictures, seen, candidates)

    moving: list[bool] = []

    def results() -> Iterator[FrameResult]:
        total = frames.estimate_length() if only is None else 1
        found = thread_map(work, _excerpts(frames, only), frame_threads)
        for result in track(found, "Finding occlusions", total):
            moving.append(result.moving)
            yield result

    files.write(_with_objects(results()) if objects else ((one, None) for one in results()))
    written, still = len(moving), moving.count(False)
    say_removed(folder)
    if still == written:
        where = f"in {video}" if only is None else f"round frame {only} of {video}"
        say(f"warning: there is no motion {where}, so no occlusion shows and the maps are empty")
    elif still:
        say(f"warning: there is no motion round {still} of {written} frames; their maps are empty")
    if only is None:
        print(f"Wrote the occlusions of {written} frames to {output}")
    else:
        print(f"Wrote the occlusions of frame {only} to {output / files.names(only)[0]}")


def _with_objects(results: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Pair each frame's result with its objects, which are known a few frames later."""
    from learnseg.occlusion.tracking import follow

    waiting: deque[Any] = deque()

    def candidates() -> Iterator[Any]:
        for result in results:
            waiting.append(result)
            yield result.candidates

    return ((waiting.popleft(), numbers) for numbers in follow(candidates(), _MOST_OBJECTS))


def _frame_number(frames: "Frames", asked: int) -> int:
    number = asked + len(frames) if asked < 0 else asked
    if not 0 <= number < frames.count_to(max(number + 1, 0)):
        raise ValueError(
            f"{frames.path} has no frame {asked}: its {len(frames)} frames are numbered "
            f"0 to {len(frames) - 1}, or -{len(frames)} to -1"
        )
    return number


def _excerpts(frames: "Frames", only: int | None) -> Iterable[Excerpt]:
    from learnseg.io.frames import sliding_windows
    from learnseg.occlusion.clips import REACH

    if only is None:
        return sliding_windows(frames, REACH)
    return [(only, list(frames[max(only - REACH, 0) : only + REACH + 1]), min(only, REACH))]
