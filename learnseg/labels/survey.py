"""One pass over a set of labels, to decide for all of them what is void and what is background."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from PIL import ImageColor
from skimage.measure import label as number_pieces

from learnseg.io.legend import Legend, ask, legend_of, with_legend
from learnseg.io.paint import (
    BLACK,
    COLOUR_TOLERANCE,
    FEW_COLOURS,
    WHITE,
    are_blends,
    colour_bytes,
    colour_numbers,
    restored_greys,
)
from learnseg.labels.arrays import annotator_arrays, label_name, naming_errors
from learnseg.labels.values import DARKEST_INK, covered_pixels, strength, value_kind

_VOC_VOID = 0xE0E0C0
# A grey from this up may be a page.
_LIGHT = 64
# These are found among the lines of a label, whatever their value, and need no background.
_LINES = ("lines", "auto")


@dataclass(frozen=True)
class Tally:
    """The values of one array. Shades are counted as 0 and 255, cut at half."""

    item: int
    values: np.ndarray
    counts: np.ndarray
    on_frame: np.ndarray  # How many of the outermost pixels hold each value.
    legend: Legend
    shaded: bool


@dataclass(frozen=True)
class Reading:
    """One array, its tally, and the pixels that an ignore mask covers."""

    array: np.ndarray
    tally: Tally
    covered: np.ndarray
    levels: np.ndarray

    @cached_property
    def places(self) -> np.ndarray:
        """Each pixel's place among the tally's values."""
        return np.searchsorted(self.tally.values, self.levels)


class Survey:
    """The values of a set of labels, and what follows from them.

    `meaning` is a target, "auto", "classes", "instances", "objects" (one in each window) or
    "segments" (regions whose borders are not wanted). Unless the survey is `strict`, as it
    cannot be of one label that is out of its set, it takes the usual choice where it would ask.
    """

    def __init__(
        self,
        labels: Sequence[Any],
        ignore: Sequence[Any] | None,
        meaning: str,
        names: Sequence[str] | None = None,
        strict: bool = True,
    ) -> None:
        self.labels, self.ignore, self.meaning = labels, ignore, meaning
        self.names, self.strict = names, strict
        self.lists: set[int] = set()  # The items whose label is a list, if only of one.
        self.tallies = [one.tally for item in range(len(labels)) for one in self.read(item)]
        self.options = self.tallies[0].legend.options
        if any(tally.legend.options != self.options for tally in self.tallies):
            raise ValueError("the labels of one set must all have the same LabelOptions")
        for option in "background", "void", "categories":
            for wanted in as_classes(getattr(self.options, option)) if strict else ():
                self.require(wanted, option)

    def read(self, item: int) -> list[Reading]:
        """Read an image's labels."""
        label, mask = self.labels[item], None if self.ignore is None else self.ignore[item]
        with naming_errors(item, self.names, self.strict):
            arrays = annotator_arrays(label)
            self.lists |= {item} if isinstance(label, list) and np.ndim(label[0]) > 1 else set()
            covered = covered_pixels(mask, arrays[0].shape)
            return [self._read_array(array, covered, item) for array in arrays]

    def _read_array(self, array: np.ndarray, covered: np.ndarray, item: int) -> Reading:
        regions = getattr(array, "segmentation", None)
        if regions is not None and self.meaning not in _LINES:
            array = with_legend(regions, options=legend_of(array).options)
        if (shaded := self._is_shaded(array, covered)) and not legend_of(array).painted:
            legend = legend_of(array)
            greys = restored_greys(array, legend.lossy) if array.dtype == np.uint8 else None
            if greys is not None:
                array = with_legend(greys, options=legend.options, part=legend.part)
                shaded = False
        levels = np.asarray(array)
        if shaded:
            shades = strength(np.where(covered, 0, levels))
            if self.strict and shades.size > 1000 and np.mean(abs(shades - 0.5) < 0.3) > 0.4:
                raise ValueError("its middle greys look like a photograph's, not like a label's")
            cut = np.int16(255) * (shades > 0.5)
            levels = np.where((levels < 0) & legend_of(array).has_void, np.int16(-1), cut)
        frame = np.ones(levels.shape, bool)
        frame[1:-1, 1:-1] = False
        # Counting runs of equal pixels is much quicker than counting pixels.
        flat, hidden = levels.ravel(), covered.ravel()
        starts = np.flatnonzero(np.r_[True, (flat[1:] != flat[:-1]) | (hidden[1:] != hidden[:-1])])
        values, places = np.unique(flat[starts], return_inverse=True)
        counts = np.bincount(places, np.diff(starts, append=flat.size) * ~hidden[starts])
        outermost = np.searchsorted(values, levels[frame & ~covered])
        on_frame = np.bincount(outermost, minlength=len(values))
        tally = Tally(item, values, counts, on_frame, legend_of(array), shaded)
        return Reading(array, tally, covered, levels)

    def _is_shaded(self, array: np.ndarray, covered: np.ndarray) -> bool:
        """Whether the values are strengths. Thin strokes fill no region, yet they may be ids."""
        legend = legend_of(array)
        if legend.painted or legend.palette or legend.objects is not None or legend.ids:
            return legend.painted and bool(legend.palette)
        levels = np.asarray(array)
        if legend.has_void or covered.any():
            levels = np.where(covered | (levels < 0) & legend.has_void, 0, levels)
        if legend.lossy and 0 < levels.max() < DARKEST_INK:
            raise ValueError("JPEG has mixed up its small class ids; save the label as PNG")
        if value_kind(levels) != "soft":
            return legend.lossy and len(np.unique(levels)) > FEW_COLOURS
        values = np.unique(levels)
        if (values != np.rint(values)).any():
            return True
        if not ((values >= DARKEST_INK) & (values < 255)).any() and values[-1] <= 255:
            return False
        if self.meaning in _LINES or are_blends(levels):
            return True
        # Spots fill no region either, but each has a value to itself, whereas ripples repeat.
        return len(values) > FEW_COLOURS and number_pieces(levels).max() > 2 * len(values)

    def name(self, tally: Tally) -> str:
        return label_name(tally.item, self.names)

    def require(self, wanted: Any, option: str) -> None:
        """Refuse a class that no label holds. A void number need not occur, though."""
        if option in ("void", "unlabelled") and isinstance(_parse(wanted), Real):
            return
        if not any(matches(tally, wanted).any() for tally in self.tallies):
            known = dict.fromkeys(_spell(t, v) for t in self.tallies for v in t.values[:50])
            raise ValueError(
                f"{option}: no label holds {wanted}; they hold {', '.join(list(known)[:50])}"
            )

    # Void.

    def void(self, tally: Tally) -> np.ndarray:
        """Which of a label's values mean that a pixel is not labelled."""
        values, legend = tally.values, tally.legend
        found = (values < 0) & legend.has_void
        if self.options.void is not None:
            chosen = [matches(tally, one) for one in as_classes(self.options.void)]
            return np.logical_or.reduce([found, *chosen])
        if legend.painted or (self.by_colour and not legend.palette):
            return found | _near(colours_of(tally), _VOC_VOID, legend.inexact)
        if legend.settled or legend.objects is not None or tally.shaded:
            return found
        return found | np.isin(values, self.void_numbers)

    @cached_property
    def void_numbers(self) -> list[float]:
        """Negative numbers among ids, and 255 or 65535 unless it is a mask's white or an id."""
        tallies = [
            t for t in self.tallies if not (t.shaded or t.legend.painted or t.legend.settled)
        ]
        tallies = [tally for tally in tallies if tally.legend.palette or not self.by_colour]
        held = [tally.values[tally.counts > 0].astype(float) for tally in tallies]
        values = np.unique(np.concatenate([[], *held]))
        void = values[values < 0].tolist() if len(values) > 2 else []
        top = values.max(initial=0)
        ids = values[(values > 0) & (values < top)]
        if top not in (255, 65535) or not ids.size or len(values) - len(void) < 3:
            return void
        are_shades = ids[0] >= DARKEST_INK * top / 255 and not any(
            t.legend.palette for t in tallies
        )
        if are_shades or ids[-1] >= 0.98 * top:
            return void
        is_void = any(top in some and np.count_nonzero(some > 0) > 1 for some in held)
        if not is_void:  # The labels that hold it may be white masks, saved by another program.
            if self.meaning in ("objects", "instances") or not self.strict:
                return void
            is_void = self.meaning == "classes" and len(ids) > 1
        # Sparse ids may have 255 among them.
        if self.strict and not (is_void and ids[-1] < max(top / 4, 2 * len(ids))):
            first = next(t for t, some in zip(tallies, held, strict=True) if top in some)
            ask(
                f"{self.name(first)} holds {top:g}, and the other values run up to {ids[-1]:g}",
                "void",
                {f"{top:g}": "to leave those pixels out", "none": "if they are marked"},
            )
        return [*void, top]

    @cached_property
    def has_void(self) -> bool:
        return any(self.void(tally).any() for tally in self.tallies)

    # Which values are the same class.

    @cached_property
    def by_colour(self) -> bool:
        """Whether classes are known by their colours, as indices that differ by file cannot do."""
        legends = [tally.legend for tally in self.tallies]
        if any(legend.painted for legend in legends):
            return True
        pairs = {pair for legend in legends for pair in legend.palette.items()}
        indices, colours = {index for index, _ in pairs}, {colour for _, colour in pairs}
        if len(pairs) > max(len(indices), len(colours)):
            return True
        # Only black is sure to be at index 0 because it is the background.
        zero = {colour for index, colour in pairs if index == 0}
        all_indexed = self.meaning == "classes" and all(legend.palette for legend in legends)
        return bool(zero - {BLACK}) and len(colours) == len(indices) and not all_indexed

    def keys(self, tally: Tally) -> np.ndarray:
        """A label's values as numbers that mean the same in every label of the set."""
        keys = colours_of(tally) if self.by_colour else tally.values
        if tally.legend.inexact:
            return np.array([self._restored.get(key, key) for key in keys.tolist()], keys.dtype)
        return keys

    @cached_property
    def _restored(self) -> dict[int, int]:
        """For each inexact colour or grey, the exact or commoner one that it stands for."""
        scale = 1 if self.by_colour else 0x010101
        exact, inexact = [BLACK, WHITE], Counter[int]()
        for tally in self.tallies:
            colours = colours_of(tally).tolist()
            if tally.legend.inexact:
                inexact.update(dict(zip(colours, tally.counts.tolist(), strict=True)))
            else:
                exact += colours
        known, restored = list(dict.fromkeys(exact)), {}
        for colour, _ in inexact.most_common():
            alike = np.flatnonzero(_near(np.array(known), colour, True))
            known += [] if alike.size else [colour]
            restored[colour // scale] = known[alike[0] if alike.size else -1] // scale
        return restored

    # Background.

    def marked(self, tally: Tally) -> np.ndarray:
        """Which of a label's values are neither background nor void."""
        if self.options.categories is not None:
            found = np.any([matches(tally, one) for one in as_classes(self.options.categories)], 0)
        elif self.options.background is not None:
            found = ~np.any([matches(tally, one) for one in as_classes(self.options.background)], 0)
        elif tally.legend.has_background:
            found = tally.values != 0
        else:
            keys, page = self.keys(tally), self._background
            if self.by_colour and page not in keys and len(keys) > 1:  # From another program.
                leader = keys[tally.on_frame.argmax()]
                page = leader if leader in (BLACK, WHITE) else page
            found = keys != page
        return found & ~self.void(tally)

    @cached_property
    def _background(self) -> float:
        """0 or the lowest value, or the colour of the page, unless the images' frames deny it."""
        frame: dict[float, int] = {}
        for tally in self.tallies:
            if not tally.legend.has_background:
                counted = ~self.void(tally) & (tally.counts > 0)
                keys = self.keys(tally)[counted].tolist()
                for key, count in zip(keys, tally.on_frame[counted].tolist(), strict=True):
                    frame[key] = frame.get(key, 0) + count * (len(keys) > 1)
        if len(frame) < 2:
            return WHITE if self.by_colour and WHITE in frame else 0
        leader, lowest = max(sorted(frame), key=frame.__getitem__), min(frame)
        share = frame[leader] / max(sum(frame.values()), 1)
        usual: float | None
        if self.by_colour:
            pages = [page for page in (BLACK, WHITE) if page in frame and page != leader]
            if (leader == BLACK and share) or share >= 0.9 or (share > 0.5 and not pages):
                return leader
            usual = pages[0] if pages else None
        elif 0 in frame:
            self._check_masks_agree()
            # Black paint on a light page looks like a white mask that fills the frame.
            if leader < _LIGHT or share <= 0.5 or len(frame) > FEW_COLOURS:
                return 0
            usual = 0
        elif (leader == lowest and share > 0.5) or (len(frame) == 2 and share <= 0.5):
            return lowest
        else:
            usual = lowest if len(frame) == 2 else None
        if usual is None and share <= 0.5 and self.meaning != "areas":
            return 0  # Objects fill the images.
        if self.strict:
            others = [key for key in sorted(frame) if key != leader]
            choices = [leader, others[0] if usual is None else usual]
            first, second = (f"'#{k:06x}'" if self.by_colour else f"{k:g}" for k in choices)
            ask(
                f"the labels' background is unclear: {first} covers {share:.0%} of their frames",
                "background",
                {first: f"if {second} is marked", second: f"if {first} is marked"},
            )
        return 0 if usual is None else usual

    def _check_masks_agree(self) -> None:
        """Refuse a mask of 1/2, or one on a white page, among masks on a background of 0."""
        kept = [(tally, ~self.void(tally) & (tally.counts > 0)) for tally in self.tallies]
        if not self.strict or max(np.count_nonzero(some) for _, some in kept) != 2:
            return
        masks = [(t, t.values[some], t.on_frame[some]) for t, some in kept if some.sum() == 2]
        if not any(values[0] == 0 and frame[0] > frame[1] for _, values, frame in masks):
            return
        for tally, (low, high), frame in masks:
            if low != 0 or (high == 255 and frame[0] == 0 < frame[1]):
                ask(
                    f"{self.name(tally)} holds {low:g} and {high:g}, and other labels have a "
                    f"background of 0; if {low or high:g} is its background, save it like them",
                    "background",
                    {0: "if all else is marked"},
                )


def as_classes(option: Any) -> list[Any]:
    """An option's classes as a list. Three numbers in a tuple are one colour."""
    if option is None or (isinstance(option, str) and option == "none"):
        return []
    several = isinstance(option, list | set | range | tuple) and not _is_colour(option)
    return [one for each in option for one in as_classes(each)] if several else [option]


def _is_colour(value: Any) -> bool:
    is_triple = isinstance(value, tuple | np.ndarray) and len(value) == 3
    return is_triple and all(isinstance(one, Real) for one in value)


def _parse(wanted: Any) -> Any:
    """A number, a colour's three bytes, or a name."""
    if isinstance(wanted, str):
        text = wanted.strip("'\" ()").replace("transparent", "0")
        with suppress(ValueError):
            return float(text)
        with suppress(ValueError):
            return ImageColor.getrgb(f"rgb({text})" if "," in text else text)[:3]
    return wanted


def matches(tally: Tally, wanted: Any) -> np.ndarray:
    """Which of a label's values are a class that is given by its name, number or colour."""
    legend, parsed = tally.legend, _parse(wanted)
    names = [class_name(tally, value) for value in tally.values]
    named = np.array(
        [name is not None and name.casefold() == str(wanted).casefold() for name in names]
    )
    if named.any() or isinstance(parsed, str):
        return named
    if legend.objects is not None:
        name = legend.names.get(int(float(parsed))) if isinstance(parsed, Real) else None
        return (tally.values == 0) if parsed == 0 else np.array([n == name for n in names])
    if isinstance(parsed, Real):
        if not legend.painted:
            return np.abs(tally.values - float(parsed)) <= COLOUR_TOLERANCE * legend.inexact
        parsed = (int(float(parsed)),) * 3
    return _near(colours_of(tally), int(colour_numbers(parsed)), legend.inexact)


def class_name(tally: Tally, value: Any) -> str | None:
    """What a label's file calls the class of one of its values."""
    legend = tally.legend
    if legend.objects is not None:
        return legend.objects.get(value, "background" if value == 0 else None)
    colour = legend.palette.get(value, value if legend.painted else None)
    by_value = None if legend.painted else legend.names.get(value)
    return legend.colour_names.get(colour, by_value)  # type: ignore[arg-type]


def colours_of(tally: Tally) -> np.ndarray:
    """The colour in which each of a label's values shows."""
    values, legend = tally.values.astype(np.int64), tally.legend
    if legend.palette:
        return np.array([legend.palette.get(value, value) for value in values.tolist()])
    return values if legend.painted else values * 0x010101


def _near(colours: np.ndarray, colour: int, inexact: bool) -> np.ndarray:
    if not inexact:
        return colours == colour
    gaps = colour_bytes(colours).astype(int) - colour_bytes(colour)
    return np.abs(gaps).max(axis=-1) <= COLOUR_TOLERANCE


def _spell(tally: Tally, value: Any) -> str:
    if tally.legend.painted and not class_name(tally, value):
        return f"#{int(tally.legend.palette.get(value, value)) & WHITE:06x}"
    return class_name(tally, value) or f"{value:g}"
