"""What is known of a label besides its values: what its file said, and what its user chose."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NoReturn

import numpy as np

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence

# The value of pixels that have no label.
VOID = -1

_CHOICES = {
    "several": ("annotators", "parts"),
    "shades": ("any", "majority"),
    "drawn_on": ("upright", "stored"),
}


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """How to read labels that could mean several things. An error says when one is needed.

    A class is given by its number, its name, or its colour: (r, g, b), "#rrggbb" or "white".

    Parameters
    ----------
    background : class, optional
        What is not marked in a mask. By default 0, or the page's colour.
    void : class, list of classes, or "none", optional
        What is left out of training and scoring. By default 255 among class ids.
    categories : class or list of classes, optional
        Keep only these. All else is background.
    several : {"annotators", "parts"}, optional
        Whether an image's several files are each a whole label, or together make one.
    shades : {"any", "majority"}, optional
        In a mean of annotators, mark what any of them drew, or what most of them did.
    drawn_on : {"upright", "stored"}, optional
        Whether labels were drawn on a photograph as viewers show it, or on its stored pixels.
    ending : str, optional
        Use only the files whose names end so, such as "labelIds" or ".json".
    skip_unlabelled : bool, default False
        Leave out the images that have no label.
    images : path, optional
        When a folder of predictions is scored, the photographs that they were made from. Labels
        are then laid on them as in training, whatever their EXIF rotation.

    Examples
    --------
    >>> from learnseg.labels import marked_pixels
    >>> black_on_white = np.uint8([[255, 0, 255]])
    >>> (label,) = LabelOptions(background="white").apply([black_on_white])
    >>> marked_pixels(label)
    array([[False,  True, False]])
    """

    background: Any = None
    void: Any = None
    categories: Any = None
    several: str | None = None
    shades: str | None = None
    drawn_on: str | None = None
    ending: str | None = None
    skip_unlabelled: bool = False
    images: Any = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be {' or '.join(choices)}, not {value!r}")

    def apply(self, labels: Sequence[Any]) -> Sequence[Any]:
        """Return labels that every estimator and score reads with these options.

        Parameters
        ----------
        labels : sequence
            For each image an array, or a list of arrays.

        Returns
        -------
        sequence
            Lazy. The arrays keep their values.
        """
        for name in {"drawn_on", "ending", "skip_unlabelled", "images"} & set(self.given()):
            raise ValueError(f"{name} applies to folders of labels, and these are already read")
        if not self:
            return labels
        return LazySequence(self.attach, check_sequence(labels, "labels"))

    def attach(self, label: Any) -> Any:
        """`apply` for one image."""
        if isinstance(label, list | tuple) and np.ndim(label[0]) != 1:
            return list(map(self.attach, label))
        return with_legend(label, options=self) if self else label

    def __bool__(self) -> bool:
        return bool(self.given())

    def given(self) -> list[str]:
        """The names of the options that are not at their defaults."""
        return [one.name for one in fields(self) if getattr(self, one.name) is not one.default]


def ask(doubt: str, option: str, choices: Mapping[Any, str]) -> NoReturn:
    """Stop, and name each of an option's values with what it would mean."""
    flag = "--" + option.replace("_", "-")
    listed = ", or ".join(f"{flag} {value} {meaning}" for value, meaning in choices.items())
    python = f"{option}={str(next(iter(choices)))!r}"
    python = python if option == "target" else f"LabelOptions({python})"
    raise ValueError(f"{doubt}; give {listed} (in Python, {python})")


@dataclass(frozen=True, kw_only=True)
class Legend:
    """What a label's values stand for. Colours are numbers, 0xRRGGBB."""

    # The values are colours, or the strength of one ink, with 0 and 255 in the palette.
    painted: bool = False
    palette: Mapping[int, int] = field(default_factory=dict)
    # Its colours were restored from a damaged picture, and so differ a little from file to file.
    inexact: bool = False
    lossy: bool = False
    # The classes' names, by value or by colour.
    names: Mapping[int, str] = field(default_factory=dict)
    colour_names: Mapping[int, str] = field(default_factory=dict)
    # If the values number objects on a background of 0, the name of each one's class.
    objects: Mapping[int, str] | None = None
    # Negative values are known to be void, and 0 to be the background.
    has_void: bool = False
    has_background: bool = False
    # If it is one of its image's several files, what sets its name apart.
    part: str | None = None
    options: LabelOptions = LabelOptions()
    # It has been read with its set, so nothing is left to decide. If `ids`, none is a shade.
    settled: bool = False
    ids: bool = False


class Label(np.ndarray):
    """An array with a `Legend`, which its crops and copies keep, and computed results lose."""

    legend = Legend()
    # The regions that a MATLAB file holds beside these lines.
    segmentation: np.ndarray | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.legend = Label.legend if self.dtype == bool != source.dtype else legend_of(source)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        is_new = function in (np.empty_like, np.full_like, np.ones_like, np.zeros_like)
        return np.asarray(result) if is_new else result

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:
            return self
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __reduce__(self) -> Any:
        return _restore, (np.asarray(self), vars(self))

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _restore(values: np.ndarray, attributes: dict[str, Any]) -> Label:
    label = values.view(Label)
    vars(label).update(attributes)
    return label


def legend_of(label: Any) -> Legend:
    """A label's legend, which is empty for a plain array."""
    return getattr(label, "legend", Label.legend)


def with_legend(label: Any, **facts: Any) -> Label:
    """Return a view of the label whose legend has these facts too."""
    if isinstance(label, np.ma.MaskedArray):
        label = with_void(label.data, np.ma.getmaskarray(label))
    view = np.asarray(label).view(Label)
    view.legend = replace(legend_of(label), **facts)
    view.segmentation = getattr(label, "segmentation", None)
    return view


def with_void(label: np.ndarray, void: np.ndarray) -> np.ndarray:
    """Return the label with `VOID` at these pixels."""
    if not void.any():
        return label
    signed = label.astype(np.promote_types(label.dtype, np.int8))
    signed[void] = VOID
    return with_legend(signed, has_void=True)
