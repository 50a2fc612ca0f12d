"""Turning many input images into one output file each, without losing anything."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from learnseg._parallel import thread_count, thread_map
from learnseg._progress import track
from learnseg.cli.messages import report_error
from learnseg.io import IMAGE_SUFFIXES, check_writable, list_files
from learnseg.io.decoding import with_slices
from learnseg.io.images import is_own_image
from learnseg.io.predictions import hierarchy_path, is_own_ucm


def plan_outputs(
    command: str, inputs: Sequence[Path], folder: Path, written: bool = True
) -> dict[Path, Path]:
    """Map each image, given directly or in a folder, to `folder/<stem>.png`.

    Raises before any work is done if an output would replace an input, another output, or any
    file that `command` did not write. Outputs that will not be `written` replace nothing.
    """
    sources = _gather(inputs)
    outputs = {source: folder / f"{source.stem}.png" for source in sources.values()}
    claimed: dict[str, Path] = {}
    for source, output in outputs.items():
        # Case is ignored because the file systems of macOS and Windows ignore it.
        rival = claimed.setdefault(str(output.resolve()).casefold(), source)
        if rival != source:
            raise ValueError(
                f"{rival} and {source} would both be written to {output}; "
                "rename one, or run them separately with different output folders"
            )
        if not written:
            continue
        if output.resolve() in sources:
            raise ValueError(f"the input {output} would be overwritten; choose another folder")
        check_own_image(output, command)
    if written:
        check_writable(next(iter(outputs.values())))
    return outputs


def check_hierarchies(outputs: dict[Path, Path]) -> None:
    """Raise before any work is done if the planned maps' hierarchies cannot be saved safely."""
    paths = {hierarchy_path(output): output for output in outputs.values()}
    sources = {source.resolve() for source in outputs}
    for path, output in paths.items():
        if path.resolve() in sources:
            raise ValueError(f"the input {path} would be overwritten; choose another folder")
        check_writable(path)
        # Users' scripts call `write_ucm` too, so the map that it belongs to must vouch for it.
        if path.exists() and not (is_own_ucm(path) and output.exists()):
            raise _foreign(path, "edges")


def check_own_image(path: Path, command: str) -> None:
    """Raise unless `path` is free, or holds an unchanged image that `command` wrote."""
    if path.exists():
        check_writable(path)
        if not is_own_image(path, command):
            raise _foreign(path, command)


def share_threads(jobs: int, n_files: int) -> tuple[int, int]:
    """Return the number of files to work on at once, and the threads of each."""
    # Threads go to whole files first, which also overlaps their decoding and encoding.
    file_threads = min(thread_count(jobs), n_files)
    return file_threads, thread_count(jobs) // file_threads


def run_batch(
    convert: Callable[[Path, Path], None], outputs: dict[Path, Path], description: str, jobs: int
) -> int:
    """Call `convert(source, output)` for every file, report those that fail, and count them."""

    def attempt(source: Path) -> tuple[Path, Exception | None]:
        try:
            convert(source, outputs[source])
        except Exception as error:
            if os.environ.get("LEARNSEG_DEBUG"):
                raise
            return source, error
        return source, None

    failures = 0
    for source, error in track(thread_map(attempt, outputs, jobs), description, len(outputs)):
        if error is not None:
            report_error(error, source)
            failures += 1
    return failures


def _foreign(path: Path, command: str) -> ValueError:
    return ValueError(
        f"{path}, which `learnseg {command}` did not write or which has been edited, would be "
        "overwritten; move it, or choose another folder"
    )


def _gather(inputs: Sequence[Path]) -> dict[Path, Path]:
    """Return each distinct image as it was named, keyed by where it really is."""
    sources: dict[Path, Path] = {}
    for given in inputs:
        files = list_files(given, IMAGE_SUFFIXES) if given.is_dir() else [given]
        if not files:
            raise ValueError(f"{given} holds no images (subfolders are not searched)")
        for file in with_slices(files):
            sources.setdefault(file.resolve(), file)
    return sources
