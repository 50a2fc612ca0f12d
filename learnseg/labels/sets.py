"""The one reading of a set of labels, which every estimator, score and command goes through."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg.io.legend import ask, legend_of, with_legend, with_void
from learnseg.labels.arrays import annotator_arrays
from learnseg.labels.survey import Reading, Survey
from learnseg.labels.targets import (
    FAINTEST_LINE,
    check_target,
    choose_line_target,
    choose_target,
    line_pixels,
)
from learnseg.labels.values import DARKEST_INK, strength, value_kind

_MASKS = ("areas", "outline", "instances", "objects")
# Void that is narrower than this is a rim, drawn along an outline in place of its exact course.
_RIM = 15
_SAMPLED = 24


class LabelSet(NamedTuple):
    """Labels with nothing left to decide, the pixels to leave out, and what they stand for."""

    labels: Sequence[Any]
    ignore: Sequence[Any] | None
    target: str


def interpret_labels(
    labels: Sequence[Any],
    ignore: Sequence[Any] | None = None,
    target: str = "auto",
    names: Sequence[str] | None = None,
    *,
    scoring: bool = False,
) -> LabelSet:
    """Decide once for a set of labels what is void, what is background, and what they stand for.

    Parameters
    ----------
    labels : sequence
        For each image an array, or a list of arrays with one an annotator.
    ignore : sequence, optional
        For each image None, or a mask of pixels to leave out.
    target : {"auto", "lines", "areas", "outline", "regions", "scribbles"}, default "auto"
    names : sequence of str, optional
        What to call the images in errors.
    scoring : bool, default False
        Whether the labels are the truth of a score, which cannot weigh a mean of annotators.

    Returns
    -------
    labels : sequence
        Lazy. Masks have 0 for background.
    ignore : sequence or None
        The given masks, and the void pixels.
    target : str

    Raises
    ------
    ValueError
        If the labels could mean several things. It names the choices; see `LabelOptions`.

    Examples
    --------
    >>> labels, ignore, _ = interpret_labels([np.array([[0, 1, 255]])], target="areas")
    >>> labels[0], ignore[0]
    (array([[0, 1, 0]]), array([[False, False,  True]]))
    """
    survey = _settled(labels, ignore, target, names, partial(choose_target, scoring=scoring))
    meaning = survey.meaning
    if survey.options.shades is None and (meaning == "areas" or (scoring and meaning == "lines")):
        _refuse_means(survey)
    return cleaned_set(survey)


def interpret_as_lines(
    labels: Sequence[Any], ignore: Any, target: str = "auto", names: Sequence[str] | None = None
) -> LabelSet:
    """`interpret_labels` for a method that finds only lines, so masks stand for their outlines."""
    return cleaned_set(_settled(labels, ignore, target, names, choose_line_target))


def _settled(labels: Any, ignore: Any, target: str, names: Any, choose: Any) -> Survey:
    survey = survey_labels(
        labels, ignore, target if target == "auto" else check_target(target), names
    )
    if target != "auto":
        return survey
    _refuse_classes(survey)
    cleaner = Cleaner(survey)
    survey.meaning = choose([one for item in _sample(survey) for one in cleaner.read(item)[0]])
    return (
        survey
        if survey.meaning == "lines"
        else survey_labels(labels, ignore, survey.meaning, names)
    )


def resolve_target(
    labels: Sequence[Any], target: str = "auto", names: Sequence[str] | None = None
) -> str:
    """Decide what a set of labels stands for.

    Parameters
    ----------
    labels : sequence
        For each image an array, or a list of arrays with one an annotator.
    target : {"auto", "lines", "areas", "outline", "regions", "scribbles"}, default "auto"
        Under "auto", labels are lines if most are one pixel thin, and areas if most are wide.
        Any other value is returned as it is.
    names : sequence of str, optional
        What to call the images in errors.

    Returns
    -------
    str
        One of `TARGETS`.

    Raises
    ------
    ValueError
        As `interpret_labels` does.

    Examples
    --------
    >>> resolve_target([np.eye(20, dtype=bool)])
    'lines'
    """
    return interpret_labels(labels, None, target, names).target


def survey_labels(labels: Any, ignore: Any, meaning: str, names: Sequence[str] | None) -> Survey:
    """Check the arguments of a reader, and survey the labels."""
    labels = check_sequence(labels, "labels")
    if ignore is not None and len(ignore := check_sequence(ignore, "ignore")) != len(labels):
        raise ValueError(f"there are {len(labels)} labels but {len(ignore)} ignore masks")
    return Survey(labels, ignore, meaning, names)


def cleaned_set(survey: Survey) -> LabelSet:
    """The surveyed labels, cleaned as they are asked for. Any doubt is raised now."""
    survey = join_parts(survey)
    cleaner, items = Cleaner(survey), range(len(survey.labels))
    for tally in survey.tallies if cleaner.has_background else ():
        survey.marked(tally)
    ignore = LazySequence(cleaner.ignore, items) if survey.has_void else survey.ignore
    return LabelSet(LazySequence(cleaner.label, items), ignore, survey.meaning)


def read_alone(label: Any, target: str) -> tuple[list[np.ndarray], np.ndarray | None]:
    """One image's clean arrays and void pixels. If it is out of its set, it is a set of one."""
    arrays = annotator_arrays(label)
    legends = list(map(legend_of, arrays))
    # Most often it is a mask of 0 and 1, or Berkeley's lines.
    is_plain = (
        all(
            array.dtype.kind in "bu"
            and array.max() <= 1
            and (type(array) is np.ndarray or target == "lines")
            for array in arrays
        )
        and not legends[0].options
    )
    if is_plain or all(legend.settled for legend in legends):
        return arrays, None
    return Cleaner(Survey([arrays], None, target, strict=False)).read(0)


@dataclass(frozen=True)
class Cleaner:
    """Reads the labels of a survey by its decisions."""

    survey: Survey

    @property
    def has_background(self) -> bool:
        options = self.survey.options
        chosen = options.background is not None or options.categories is not None
        return chosen or self.survey.meaning in _MASKS

    def label(self, item: int) -> Any:
        arrays = self.read(item)[0]
        is_single = len(arrays) == 1 and item not in self.survey.lists
        return arrays[0] if is_single else arrays

    def ignore(self, item: int) -> np.ndarray | None:
        return self.read(item)[1]

    def read(self, item: int) -> tuple[list[np.ndarray], np.ndarray | None]:
        pairs = [self.clean(reading) for reading in self.survey.read(item)]
        left_out = np.any([void for _, void in pairs], axis=0)
        return [array for array, _ in pairs], left_out if left_out.any() else None

    def clean(self, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
        """A label with its background in place of all that is left out, and those pixels."""
        survey, tally = self.survey, reading.tally
        array, shades = np.asarray(reading.array), survey.options.shades
        is_void = survey.void(tally)
        void = is_void[reading.places] if is_void.any() else np.zeros(array.shape, bool)
        shaded = tally.shaded
        left_out, blank = void | reading.covered, 0
        if self.has_background:
            marked = survey.marked(tally)
            if not np.array_equal(marked | is_void, (tally.values != 0) | is_void):
                # Numbers stay small and apart from 0, and scribbles keep their meaning.
                keeps = survey.meaning == "scribbles"
                numbers = tally.values if keeps else np.arange(1, len(marked) + 1)
                array, shaded = (numbers * marked)[reading.places], False
        elif survey.meaning != "scribbles" and left_out.any() and not left_out.all():
            blank = tally.values[np.argmax(tally.counts * ~is_void)]
            blank = array[~left_out].max() if shaded and blank else blank
        if left_out.any():
            array = np.where(left_out, array.dtype.type(blank), array)
        if void.any() and survey.meaning in ("outline", "regions"):
            array, rim = _closed_rims(array, void & ~reading.covered, survey.meaning)
            left_out &= ~rim
        if shades is not None:
            ink = strength(array) if array.max() >= DARKEST_INK or shaded else array > 0
            ink = 1 - ink if not self.has_background and np.mean(ink > 0.5) > 0.5 else ink
            array, shaded = ink > (FAINTEST_LINE if shades == "any" else 0.5), False
        facts = {"has_background": self.has_background}
        return with_legend(array, settled=True, ids=not shaded, **facts), left_out


def _closed_rims(ids: np.ndarray, void: np.ndarray, target: str) -> tuple[np.ndarray, np.ndarray]:
    """Fill the rims of void, as leaving them out would leave out every line, and return them.

    An object ends where its label does. Between two objects or regions, the line is in the middle.
    """
    square = np.ones((_RIM, _RIM), np.uint8)
    rim = void & ~cv2.morphologyEx(void.view(np.uint8), cv2.MORPH_OPEN, square).view(bool)
    if not rim.any() or void.all():
        return ids, np.zeros_like(void)
    nearest = ndimage.distance_transform_edt(void, return_distances=False, return_indices=True)
    filled = rim
    if target == "outline":
        filled = rim & ~cv2.dilate((~void & (ids == 0)).view(np.uint8), square).view(bool)
    return np.where(filled, ids[tuple(nearest)], ids), rim


def some_items(items: Sequence[int]) -> Sequence[int]:
    """Enough of a set's items to tell what all of them are."""
    return items[:: max(1, -(-len(items) // _SAMPLED))]


def _sample(survey: Survey) -> Sequence[int]:
    """Some of the images in which something is marked."""
    return some_items(sorted({t.item for t in survey.tallies if len(t.values) > 1 or t.shaded}))


def _refuse_classes(survey: Survey) -> None:
    if survey.options.categories is not None or survey.options.shades is not None:
        return
    for tally in survey.tallies:
        values = tally.values[~survey.void(tally) & (tally.counts > 0)]
        if len(values) > 2:
            spelled = "#{:06x}" if tally.legend.painted else "{:g}"
            shown = ", ".join(map(spelled.format, values[:5])) + (", ..." * (len(values) > 5))
            choices = {
                "regions": "(borders of a segmentation)",
                "outline": "(of instances)",
                "areas": "(all but the background)",
                "lines": "(strokes of any value)",
                "scribbles": "(0 unlabelled, 1 object, 2 background)",
            }
            doubt = (
                f"{survey.name(tally)} holds {len(values)} classes ({shown}), which is ambiguous"
            )
            ask(doubt, "target", choices)


def _refuse_means(survey: Survey) -> None:
    """A mean of annotators has shades that are neither a blur's nor those of classes."""
    if survey.options.categories is not None:
        return
    for item in _sample(survey):
        for reading in survey.read(item):
            if _is_mean(reading, survey):
                lines = survey.meaning == "lines"
                ask(
                    f"{survey.name(reading.tally)} has shades like a mean of annotators, who are "
                    "scored exactly only from a file each",
                    "shades",
                    {
                        "any": f"to mark every shade{', as one annotator' * lines}",
                        "majority": "to mark those above half",
                    },
                )


def _is_mean(reading: Reading, survey: Survey) -> bool:
    tally = reading.tally
    if tally.legend.settled and not tally.shaded:
        return False
    if tally.shaded:
        if survey.meaning != "lines":
            return False
        cleaned = Cleaner(survey).clean(reading)[0]
        return line_pixels(cleaned, value_kind(cleaned))[1] is not None
    values = tally.values[~survey.void(tally) & (tally.counts > 0)].astype(float)
    if tally.legend.painted or tally.legend.palette or len(values) < 2 or values[0] != 0:
        return False
    # The shares of two to ten annotators.
    steps = [255 / count for count in range(2, 11)]
    if not any(np.abs(values - step * np.rint(values / step)).max() <= 1 for step in steps):
        return False
    if survey.meaning == "lines":
        return bool(DARKEST_INK <= values[-1] < 250) and reading.array.dtype == np.uint8
    # Where all agree, some agree around it, whereas classes border on the background.
    top = (reading.array == values[-1]).view(np.uint8)
    around = reading.array[(cv2.dilate(top, np.ones((3, 3), np.uint8)) - top).view(bool)]
    return len(values) > 2 and values[-1] == 255 and np.mean(around > 0) > 0.5


def join_parts(survey: Survey) -> Survey:
    """Make one label of an image's several files, if they are its parts."""
    # Instances have no annotators, so any list may be their masks.
    any_list = survey.meaning == "instances"
    files = Counter(t.item for t in survey.tallies if any_list or t.legend.part is not None)
    items = [item for item, count in files.items() if count > 1]
    several, meaning = survey.options.several, survey.meaning
    if several is None and items and meaning not in ("regions", "segments", "scribbles"):
        if meaning == "objects":
            several = "parts"
        elif np.mean([_agreement(survey, item) for item in some_items(items)]) < 0.25:
            several = "parts" if meaning == "instances" else _ask_about_files(survey, items[0])
    if several != "parts":
        return survey
    joined = LazySequence(_Parts(_as_masks(survey), meaning), range(len(survey.labels)))
    return Survey(joined, survey.ignore, meaning, survey.names)


def _as_masks(survey: Survey) -> Survey:
    if survey.meaning in ("classes", "regions", "segments"):
        return Survey(survey.labels, survey.ignore, "areas", survey.names)
    return survey


def _agreement(survey: Survey, item: int) -> float:
    """The share of an image's marks that two files have. Lines need only lie near each other."""
    if survey.meaning == "lines":
        arrays = Cleaner(survey).read(item)[0]
        masks = [line_pixels(array, value_kind(array))[0] for array in arrays]
        reach = np.ones((2 * max(3, int(0.01 * np.hypot(*masks[0].shape))) + 1,) * 2, np.uint8)
        votes = np.sum([cv2.dilate(mask.astype(np.uint8), reach) for mask in masks], axis=0)
    else:
        masks = [survey.marked(one.tally)[one.places] for one in survey.read(item)]
        votes = np.sum(masks, axis=0)
    marked = np.any(masks, axis=0)
    return float(np.mean(votes[marked] > 1)) if marked.any() else 1.0


def _ask_about_files(survey: Survey, item: int) -> str:
    ask(
        f"{survey.name(next(t for t in survey.tallies if t.item == item))} is in several files, "
        "which hardly overlap",
        "several",
        {"parts": "if together they make one label", "annotators": "if each is a whole label"},
    )


@dataclass(frozen=True)
class _Parts:
    """Each file is an object, and the ending of its name is its class."""

    survey: Survey
    meaning: str

    def __call__(self, item: int) -> np.ndarray:
        readings = self.survey.read(item)
        ids, void = np.zeros(readings[0].array.shape, np.int32), np.False_
        objects: dict[int, str] = {}
        for reading in readings:
            array, left_out = Cleaner(self.survey).clean(reading)
            kind = value_kind(array)
            if self.meaning == "lines":
                array = line_pixels(array, kind)[0]
            elif kind == "soft":
                array = strength(array) > 0.5
            for value in np.unique(array[array != 0]):
                objects[len(objects) + 1] = reading.tally.legend.part or "object"
                ids[array == value] = len(objects)
            void = void | left_out
        ids = np.minimum(ids, 1) if self.meaning in ("lines", "areas") else ids
        options = replace(self.survey.options, background=None, void=None, categories=None)
        label = with_void(ids, void & (ids == 0))
        return with_legend(label, objects=objects, has_background=True, options=options)
