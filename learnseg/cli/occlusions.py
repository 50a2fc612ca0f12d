"""`learnseg occlusions`."""

import logging
from collections.abc import Iterable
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
        bool, typer.Option("--objects", help="Also write masks of the objects in front.")
    ] = False,
    overwrite: Overwrite = False,
    jobs: Jobs = -1,
) -> None:
    """Find occlusion boundaries in a video, and which side is in front."""
    from learnseg._parallel import thread_map
    from learnseg._progress import track
    from learnseg.cli.batch import recipe_of, say_removed, share_threads
    from learnseg.cli.occlusion_outputs import OcclusionFiles, encode_png, picture_frame
    from learnseg.fingerprints import seen_by
    from learnseg.io import read_frames
    from learnseg.io.outputs import OutputFolder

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

    def work(excerpt: Excerpt) -> tuple[int, bool, list[bytes], bool]:
        number, window, place = excerpt
        found = detector.analyze(window, place)
        pictures = picture_frame(window[place], found, objects)
        seen = bool(seen_by(detector, [window[place]])[0])
        return number, found.moving, [encode_png(picture) for picture in pictures], seen

    results = thread_map(work, _excerpts(frames, only), frame_threads)
    total = frames.estimate_length() if only is None else 1
    written = still = 0
    for number, moving, encoded, seen in track(results, "Finding occlusions", total):
        files.write(number, encoded, seen)
        written, still = written + 1, still + (not moving)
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
