"""Labels as classes and as instances, and results in the labels' own values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from learnseg._checks import require
from learnseg._lazy import LazySequence
from learnseg.io.legend import VOID, with_legend
from learnseg.io.paint import COLOUR_TOLERANCE, WHITE, colour_bytes, colour_numbers
from learnseg.io.storage import storable
from learnseg.labels.arrays import naming_errors
from learnseg.labels.sets import Cleaner, join_parts, survey_labels
from learnseg.labels.survey import Survey, Tally, as_classes, class_name, colours_of, matches
from learnseg.labels.values import marks, value_kind


@storable
@dataclass(frozen=True, eq=False)
class Classes:
    """The classes of a set of labels, as `read_classes` finds them.

    Attributes
    ----------
    values : ndarray of shape (K,), or uint8 of shape (K, 3)
        Each class's value or colour in the labels, in rising order.
    names : tuple of str
        The names that the files give, or else the values as text.
    colours : uint8 ndarray of shape (K, 3), or None
        The labels' colours or palette.

    Examples
    --------
    >>> classes, _ = read_classes([np.array([[3, 3, 8]])])
    >>> classes.paint(np.array([[1, 0]]))
    array([[8, 3]])
    """

    values: np.ndarray
    names: tuple[str, ...]
    colours: np.ndarray | None = None

    def __post_init__(self) -> None:
        shape = (len(self.names), 3)
        require(self.values.shape in (shape[:1], shape), "each class must have a value and a name")
        require(self.colours is None or self.colours.shape == shape, "each class has one colour")

    def __len__(self) -> int:
        return len(self.names)

    def paint(self, indices: np.ndarray) -> np.ndarray:
        """Return a map of indices in the labels' own values, (H, W), or colours, (H, W, 3)."""
        return self.values[indices]

    def with_names(self, painted: np.ndarray) -> np.ndarray:
        """Let a map from `paint` carry the names, as other labels may number them otherwise."""
        if self.values.ndim == 2 or not self.given_names() or np.ma.isMaskedArray(painted):
            return painted
        return with_legend(painted, names=dict(zip(self.values.tolist(), self.names, strict=True)))

    def given_names(self) -> set[str]:
        """The names that files gave, which are more than a value as text."""
        return {name for value, name in self.names_by_value().items() if name != value}

    def names_by_value(self) -> dict[str, str]:
        """The content of a ``class_names.json``, from which `read_labels` takes names."""
        return dict(zip(_spelled(self.values), self.names, strict=True))

    def index(
        self,
        labels: Sequence[Any],
        ignore: Sequence[Any] | None = None,
        *,
        unlabelled: Any = None,
        names: Sequence[str] | None = None,
    ) -> Sequence[np.ndarray]:
        """Read other labels as indices of these classes. The arguments are `read_classes`'s."""
        survey = join_parts(survey_labels(labels, ignore, "classes", names))
        if survey.options.void is None and self.values.ndim == 1:
            # What was a class in training is not void here, and the reverse.
            survey.void_numbers = [v for v in (VOID, 255, 65535) if v not in self.values.tolist()]
        return _indices(self, survey, unlabelled)


def read_classes(
    labels: Sequence[Any],
    ignore: Sequence[Any] | None = None,
    *,
    unlabelled: Any = None,
    names: Sequence[str] | None = None,
) -> tuple[Classes, Sequence[np.ndarray]]:
    """Find the classes of a set of masks or strokes, and number them from 0.

    Parameters
    ----------
    labels : sequence
        For each image an array of values, (H, W), or of colours, (H, W, 3 or 4).
    ignore : sequence, optional
        For each image None, or a mask of pixels to leave out.
    unlabelled : number, colour or name, optional
        The page around strokes. A transparent page is 0. By default all but void is a class.
    names : sequence of str, optional
        What to call the images in errors.

    Returns
    -------
    classes : Classes
    indices : sequence of int16 ndarray of shape (H, W)
        Lazy. Pixels that are void, unlabelled or ignored hold `VOID`, which is -1, and so do
        those on which most annotators do not agree.

    Examples
    --------
    >>> classes, indices = read_classes([np.uint8([[0, 3, 8, 255]])], unlabelled=0)
    >>> classes.values, indices[0]
    (array([3, 8], dtype=uint8), array([[-1,  0,  1, -1]], dtype=int16))
    """
    survey = join_parts(survey_labels(labels, ignore, "classes", names))
    if survey.options.background is not None:
        raise ValueError("classes have no background; leave a page out as unlabelled")
    require(survey.options.shades is None, "shades applies to lines and masks, not to classes")
    for page in as_classes(unlabelled):
        survey.require(page, "unlabelled")
    numbers = _numbers_of_names(survey)
    named: dict[Any, str | None] = {}
    colours = {}
    for tally in survey.tallies:
        kept, other = _kept(survey, tally, unlabelled)
        for place in np.flatnonzero(kept):
            name = "background" if other[place] else class_name(tally, tally.values[place])
            key = 0 if other[place] else numbers.get(name, survey.keys(tally)[place].item())
            named[key] = named.get(key) or name
            if tally.legend.palette and not other[place]:
                colours[key] = colours_of(tally)[place]
    keys = sorted(named)
    require(len(keys) < 2**15, f"there are {len(keys):,} classes; are these labels?")
    if survey.by_colour and not numbers:
        values = palette = colour_bytes(keys)
    else:
        dtype = np.result_type(*{tally.values.dtype for tally in survey.tallies})
        # Shades, shapes and labels with void have no type of their own.
        if numbers or any(t.shaded or t.legend.has_void for t in survey.tallies):
            dtype = np.min_scalar_type(int(max(keys, default=0)))
        values = np.array(keys, dtype)
        has_palette = keys and all(key in colours for key in keys)
        palette = colour_bytes([colours[key] for key in keys]) if has_palette else None  # type: ignore[assignment]
    spelled = zip(keys, _spelled(values), strict=True)
    classes = Classes(values, tuple(named[key] or text for key, text in spelled), palette)
    return classes, _indices(classes, survey, unlabelled)


def _spelled(values: np.ndarray) -> list[str]:
    if values.ndim == 2:
        return [f"#{number:06x}" for number in colour_numbers(values).tolist()]
    return [f"{value:.12g}" for value in values.tolist()]


def _numbers_of_names(survey: Survey) -> dict[str | None, int]:
    """Shapes name their classes. Those that no file numbers follow in alphabetical order."""
    legends = [tally.legend for tally in survey.tallies]
    if all(legend.objects is None for legend in legends):
        return {}
    numbers: dict[str | None, int] = {"background": 0}
    for number, name in (pair for legend in legends for pair in legend.names.items()):
        if name not in numbers and number not in numbers.values():
            numbers[name] = number
    found = {class_name(tally, value) for tally in survey.tallies for value in tally.values}
    for name in sorted(filter(None, found - numbers.keys())):
        numbers[name] = max(numbers.values()) + 1
    return numbers


def _kept(survey: Survey, tally: Tally, unlabelled: Any) -> tuple[np.ndarray, np.ndarray]:
    """Which of a label's values are classes, and which of those are outside the categories."""
    kept = ~survey.void(tally) & (tally.counts > 0)
    for page in as_classes(unlabelled):
        kept &= ~matches(tally, page)
    if survey.options.categories is None:
        return kept, np.zeros_like(kept)
    chosen = survey.marked(tally)
    require(not (chosen & (survey.keys(tally) == 0)).any(), "the category 0 is the background")
    return kept, ~chosen


def _indices(classes: Classes, survey: Survey, unlabelled: Any) -> Sequence[np.ndarray]:
    for tally in survey.tallies:
        _places(classes, survey, tally, unlabelled)
    return LazySequence(
        partial(_read_indices, classes, survey, unlabelled), range(len(survey.labels))
    )


def _read_indices(classes: Classes, survey: Survey, unlabelled: Any, item: int) -> np.ndarray:
    readings = survey.read(item)
    maps = np.array([_places(classes, survey, r.tally, unlabelled)[r.places] for r in readings])
    maps[:, readings[0].covered] = VOID
    agreed = maps[0] if len(maps) == 1 else np.full_like(maps[0], VOID)
    for one in maps if len(maps) > 1 else ():
        wins = (one != VOID) & (2 * (maps == one).sum(axis=0) > (maps != VOID).sum(axis=0))
        agreed[wins] = one[wins]
    return agreed


def _places(classes: Classes, survey: Survey, tally: Tally, unlabelled: Any) -> np.ndarray:
    """The index of each of a label's values: by its name if that is known, else by its value."""
    kept, other = _kept(survey, tally, unlabelled)
    by_colour = classes.values.ndim == 2 or (survey.by_colour and classes.colours is not None)
    keys = np.where(other, 0, colours_of(tally) & WHITE if by_colour else survey.keys(tally))
    known = classes.colours if by_colour and classes.colours is not None else classes.values
    places = np.full(len(keys), VOID, np.int16)
    for place in np.flatnonzero(kept):
        name = None if other[place] else class_name(tally, tally.values[place])
        wanted = colour_bytes(keys[place]) if by_colour else keys[place]
        gaps = np.abs(known.astype(float) - wanted).reshape(len(known), -1).max(axis=1)
        is_shape = tally.legend.objects is not None and keys[place] != 0
        slack = 2 * COLOUR_TOLERANCE if tally.legend.inexact or by_colour else 0
        if name is not None and classes.names.count(name) == 1:
            places[place] = classes.names.index(name)
        elif not is_shape and gaps.min() <= slack:
            places[place] = gaps.argmin()
        else:
            raise ValueError(
                f"{survey.name(tally)} holds {name or _spelled(np.array([wanted]))[0]}, which is "
                f"none of the classes {', '.join(classes.names[:50])}; to leave it out, give it "
                "as --void (in Python, LabelOptions(void=...))"
            )
    return places


def read_instances(
    labels: Sequence[Any],
    ignore: Sequence[Any] | None = None,
    *,
    names: Sequence[str] | None = None,
) -> Sequence[np.ndarray]:
    """Read a set's instances, whether they are truth or predictions.

    Parameters
    ----------
    labels : sequence
        For each image its ids or colours, or a list of masks with one an object. If every label
        has only two levels, their connected pieces are the objects.
    ignore : sequence, optional
        For each image None, or a mask of pixels to leave out.
    names : sequence of str, optional
        What to call the images in errors.

    Returns
    -------
    sequence of int32 ndarray of shape (H, W)
        Lazy. The background is 0, objects are numbered from 1, and void pixels hold -1.

    Examples
    --------
    >>> read_instances([np.uint8([[0, 7, 9, 255]])])[0]
    array([[ 0,  1,  2, -1]], dtype=int32)
    """
    survey = join_parts(survey_labels(labels, ignore, "instances", names))
    are_masks = all(
        tally.legend.objects is None and np.count_nonzero(survey.marked(tally)) < 2
        for tally in survey.tallies
    )
    read = partial(_read_ids, Cleaner(survey), are_masks, names)
    return LazySequence(read, range(len(survey.labels)))


def _read_ids(
    cleaner: Cleaner, are_masks: bool, names: Sequence[str] | None, item: int
) -> np.ndarray:
    (array, *others), mask = cleaner.read(item)
    with naming_errors(item, names):
        require(not others, "its files overlap; if they are its objects, give --several parts")
    marked = marks(array, value_kind(array))
    if are_masks or value_kind(array) == "soft":
        ids = cv2.connectedComponents(np.asarray(marked, np.uint8))[1]
    else:
        ids = np.where(marked, np.searchsorted(np.unique(array[marked]), array) + 1, 0)
    return (ids if mask is None else np.where(mask, VOID, ids)).astype(np.int32)
