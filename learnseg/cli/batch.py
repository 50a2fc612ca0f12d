"""Running a model on many inputs: plan every file, then read, predict and write, losing nothing."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from learnseg import __version__, segmenters
from learnseg._checks import missing_pixels
from learnseg._parallel import thread_count, thread_map
from learnseg._progress import track
from learnseg.cli.messages import report_error, say, some_of
from learnseg.cli.options import Format
from learnseg.cli.predictors import Prediction, Predictor, Strengths
from learnseg.cli.results import Input, ResultWriter, Slice
from learnseg.fingerprints import seen_by
from learnseg.io import IMAGE_SUFFIXES, atomic_write, list_files
from learnseg.io.coco import RESULTS
from learnseg.io.decoding import decode, split_slice, with_slices
from learnseg.io.digests import digest
from learnseg.io.files import reading
from learnseg.io.folders import stem_key
from learnseg.io.forms import read_form
from learnseg.io.images import masked_pixels
from learnseg.io.measurements import MEASUREMENTS
from learnseg.io.outputs import Claim, OutputFolder, Row, content_digest
from learnseg.io.slides import is_zarr, zarr_form
from learnseg.io.windows import Detection, upright_detections
from learnseg.registry import list_methods

_TABLES = {Format.COCO: RESULTS, Format.CSV: MEASUREMENTS}
_CLASS_NAMES = "class_names.json"

Recipe = Callable[[str], str]
Predict = Callable[[tuple[Any, ...]], Prediction]


class Batch:
    """The inputs of `edges` or `segment`. Call `claim`, then `run`.

    With no `formats`, each input gets a PNG or a TIFF. It gets those of `also` in any case.

    Attributes
    ----------
    inputs : list of Input
        Those that could be opened, of `total`.
    finished : dict
        Each input's claim once its files are written, with its rows for the shared tables.
    n_objects : dict
        How many objects a finder found in each finished input.
    failed : bool
    """

    def __init__(
        self,
        command: str,
        given: Sequence[Path],
        output: Path,
        formats: Collection[Format],
        also: Collection[Format] = (),
    ) -> None:
        self.command, self.output, self.formats = command, output, {*formats, *also}
        self.n_objects: dict[Input, int] = {}
        self.inputs: list[Input] = []
        self.finished: dict[Claim, dict[str, list[Row]]] = {}
        self.failed = False
        self._all_empty: list[Input] = []
        self._files = _gather(given)
        self._unopened: dict[Path, Exception] = {}
        for file in self._files:
            try:
                self.inputs.append(_open(file, formats, also))
            except (OSError, ValueError) as error:
                self._unopened[file] = error
        self.total = len(self._files)

    def slices(self) -> list[Path]:
        """Every image, and every slice of a stack."""
        return [*(path for one in self.inputs for path in one.slices), *self._unopened]

    def claim(
        self, predictor: Predictor, recipe: Recipe, overwrite: bool, also_read: Sequence[Path] = ()
    ) -> None:
        """Raise before any work is done if a result could not be saved safely."""
        self._predictor = predictor
        self._folder = OutputFolder(
            self.output,
            self.command,
            recipe,
            overwrite=overwrite,
            inputs=[*(split_slice(file)[0] for file in self._files), *also_read],
            tables=list(_TABLES.values()),
        )
        self._claims: dict[Input, Claim] = {}
        for one in self.inputs:
            plan = ResultWriter(self.command, one, predictor, self.output)
            identify = partial(_identify, one.file)
            self._claims[one] = Claim(stem_key(one.file), identify, *plan.names_and_keys())
        self._refuse_rivals()
        tables = [table.name for asked, table in _TABLES.items() if asked in self.formats]
        self._names_claim = self._claim_class_names()
        self._folder.check([*self._claims.values(), *self._names_claim], tables)

    def run(
        self,
        description: str,
        jobs: int,
        scheduler: str | None,
        windows: Mapping[Path, list[Detection]] | None = None,
        known_empty: Collection[Input] = (),
    ) -> None:
        """Write every input's results. Those that fail are reported, and the rest go on."""
        self._windows, self._known_empty = windows or {}, set(known_empty)
        self._empty: list[str] = []
        for unopened in self._unopened.items():
            self._fail(*unopened)
        singles = [one for one in self.inputs if len(one.slices) == 1 and not one.form.large]
        others = [one for one in self.inputs if len(one.slices) > 1 or one.form.large]
        try:
            with self._predicting(jobs, scheduler) as (predict, threads):
                # Threads take whole images, which also overlaps their decoding and encoding.
                outcomes = thread_map(partial(self._attempt, predict, 1), singles, threads)
                for source, error in chain(
                    track(outcomes, description, len(singles)),
                    map(partial(self._attempt, predict, threads), others),
                ):
                    if error is not None:
                        self._fail(source.file, error)
        finally:  # After Ctrl-C too, so that the tables go with the files that were written.
            self._write_shared_files()
        say_removed(self._folder)
        if self._empty:
            say(f"warning: nothing was found in {some_of(sorted(self._empty))}; the mask is empty")

    @contextmanager
    def _predicting(self, jobs: int, scheduler: str | None) -> Iterator[tuple[Predict, int]]:
        """Yield a function that predicts here or on a cluster, and how many calls at once."""
        predictor, n_images = self._predictor, max(len(self.slices()), 1)
        threads, inner = share_threads(jobs, n_images)
        predictor.model.set_params(n_jobs=inner if scheduler is None else 1)
        predict = partial(_apply, predictor)
        self._jobs, self._client = jobs, None
        if scheduler is None:
            yield predict, threads
            return
        from learnseg.compare.workers import open_workers

        with open_workers(jobs, scheduler) as cluster:
            self._client = cluster.client
            yield cluster.share(predict), min(cluster.width(), n_images)

    def _attempt(
        self, predict: Predict, threads: int, source: Input
    ) -> tuple[Input, Exception | None]:
        try:
            if source.form.large:
                self._convert_slide(source)
            else:
                see = partial(self._see, predict)
                self._convert(source, thread_map(see, source.slices, threads))
        except Exception as error:
            if os.environ.get("LEARNSEG_DEBUG"):
                raise
            return source, error
        return source, None

    def _see(self, predict: Predict, path: Path) -> Slice:
        windows = self._windows.get(path, [])
        if windows:
            segmenters.windows.check_window_count(len(windows))
        with reading(path) as file:
            raster = decode(file)
            image = masked_pixels(raster)
        found = predict((image, path, upright_detections(windows, path, image.shape)))
        return Slice(path, image, missing_pixels(image), found, raster.orientation)

    def _convert(self, source: Input, slices: Iterator[Slice]) -> None:
        """Write an input's results from its good windows; then raise for the bad ones."""
        first, claim = next(slices), self._claims[source]
        errors, empty = [], []
        seen: dict[str, bool] = {}
        if len(source.slices) > 1:
            slices = iter(track(slices, source.file.name, len(source.slices) - 1))
        elif 0 < len(first.found.errors) == len(self._windows.get(first.path, ())):
            _raise_all(first.found.errors)
        with self._folder.writing(claim, first.orientation, partial(_seen_slices, seen)) as drafts:
            writer = ResultWriter(self.command, source, self._predictor, drafts)
            for one in chain([first], slices):
                writer.add(one)
                seen[one.path.stem] = seen_by(self._predictor.model, [one.image])[0]
                errors += one.found.errors
                empty += one.found.empty
            rows = writer.finish()
        self._note_finished(writer, rows, empty)
        if errors:
            _raise_all(errors)

    def _convert_slide(self, source: Input) -> None:
        from learnseg.cli.slides import SlideWriter

        with self._folder.writing(self._claims[source]) as drafts:
            writer = SlideWriter(self.command, source, self._predictor, drafts)
            rows = writer.run(self._jobs, self._client)
        self._note_finished(writer, rows, [])

    def _note_finished(self, writer: ResultWriter, rows: Any, empty_windows: list[str]) -> None:
        source = writer.source
        self.finished[self._claims[source]], self.n_objects[source] = rows, writer.n_objects
        cut = not isinstance(self._predictor, Strengths) or Strengths.CUT_FORMATS & {*self.formats}
        if cut and not writer.found_something:
            self._all_empty.append(source)
            empty_windows = [] if source in self._known_empty else [source.file.name]
        self._empty += empty_windows

    @property
    def n_empty(self) -> int:
        """How many of the finished inputs have an empty mask."""
        return len(self._all_empty)

    def _fail(self, file: Path, error: Exception) -> None:
        report_error(error, file)
        self.failed = True

    def _refuse_rivals(self) -> None:
        owners: dict[str, Input] = {}
        for one, claim in self._claims.items():
            # Case is ignored because the file systems of macOS and Windows ignore it.
            places = {str((self.output / n).resolve()).casefold(): n for n in claim.files}
            places |= {stem_key(path): f"{path.stem}.*" for path in (one.file, *one.slices)}
            for place, name in places.items():
                if (rival := owners.setdefault(place, one)) is not one:
                    raise ValueError(
                        f"{rival.file} and {one.file} would both be written to "
                        f"{self.output / name}; rename one, or give each its own output folder"
                    )

    def _claim_class_names(self) -> list[Claim]:
        """A folder has one set of classes. Only a rerun of the same images may change it."""
        if not (classes := self._predictor.classes):
            return []

        def identify() -> list[str]:
            sources = sorted(claim.source for claim in self._claims.values())
            return [digest(classes.names_by_value()), digest(sources)]

        return [Claim(_CLASS_NAMES, identify, [_CLASS_NAMES])]

    def _write_shared_files(self) -> None:
        done = [claim for claim in self._claims.values() if claim in self.finished]
        for claim in self._names_claim if done else ():
            with (
                self._folder.writing(claim) as drafts,
                atomic_write(drafts / _CLASS_NAMES, "w") as stream,
            ):
                json.dump(self._predictor.classes.names_by_value(), stream, ensure_ascii=False)
        self._folder.update_tables({claim: self.finished[claim] for claim in done})


def recipe_of(model: str, *settings: Any, threshold: float | None = None) -> Recipe:
    """What decides each file: a model, by name or content, its settings, and perhaps a cut."""
    named = model in list_methods(ready=True) or not Path(model).is_file()
    common = digest(__version__, model if named else content_digest(Path(model)), settings)
    cut = ("masks/", "overlays/")

    def recipe(name: str) -> str:
        is_cut = name.startswith(cut) or name in (RESULTS.name, MEASUREMENTS.name)
        return digest(common, threshold if is_cut else None)[:16]

    return recipe


def say_removed(folder: OutputFolder) -> None:
    """Tell of an earlier run's files that were removed, and not written again."""
    if gone := [name for name in folder.removed if not (folder.path / name).exists()]:
        say(f"Removed outdated results of an earlier run: {some_of(gone)}")


def share_threads(jobs: int, n_images: int) -> tuple[int, int]:
    """Return the number of images to work on at once, and the threads of each."""
    at_once = min(thread_count(jobs), n_images)
    return at_once, thread_count(jobs) // at_once


def _gather(inputs: Sequence[Path]) -> list[Path]:
    """Return each distinct file, as it was named."""
    sources: dict[Path, Path] = {}
    for given in inputs:
        files = (
            list_files(given, IMAGE_SUFFIXES) if given.is_dir() and not is_zarr(given) else [given]
        )
        if files != [given]:
            files += sorted(filter(is_zarr, given.glob("[!.]*/")))
        if not files:
            raise ValueError(f"{given} holds no images (subfolders are not searched)")
        for file in files:
            sources.setdefault(file.resolve(), file)
    return list(sources.values())


def _open(file: Path, formats: Collection[Format], also: Collection[Format]) -> Input:
    form, slices = zarr_form(file) if is_zarr(file) else read_form(file), with_slices([file])
    if not form.alike and {Format.TIFF, Format.PROBABILITIES} & {*formats}:
        raise ValueError(f"{file}: its slices differ in size, so use --format png")
    as_tiff = Format.TIFF in formats or (form.needs_tiff and Format.PNG not in formats)
    formats = formats or [Format.TIFF if as_tiff else Format.PNG]
    return Input(file, slices, form, [*formats, *also], as_tiff)


def _seen_slices(seen: Mapping[str, bool], name: str) -> list[int]:
    """A file of results is named after its one slice, or else holds them all."""
    stem = Path(name).stem
    return [i for i, one in enumerate([seen[stem]] if stem in seen else seen.values()) if one]


def _identify(file: Path) -> list[str]:
    return [content_digest(split_slice(file)[0])]


def _apply(predictor: Predictor, arguments: tuple[Any, ...]) -> Prediction:
    return predictor(*arguments)


def _raise_all(errors: Iterable[str]) -> None:
    raise ExceptionGroup("bad windows", [ValueError(error) for error in dict.fromkeys(errors)])
