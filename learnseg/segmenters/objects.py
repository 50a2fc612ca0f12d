"""Training objects, from images, windows and masks as people save them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.exceptions import NotFittedError

from learnseg._checks import check_image, check_sequence
from learnseg._lazy import LazySequence
from learnseg.features.geometry import Box, pixel_spans
from learnseg.fingerprints import Fingerprints
from learnseg.labels.sets import cleaned_set, read_alone, survey_labels
from learnseg.labels.values import marks, value_kind
from learnseg.pixels.input_format import InputFormat
from learnseg.segmenters.windows import box_iou, check_window, describe_window, split_input, widened

# How far, as a share of its size, a loose window may miss a part of its object.
_SLACK = 0.2


@dataclass(frozen=True, eq=False)
class TrainingObject:
    """One object to learn from, as `training_objects` gives it.

    Attributes
    ----------
    pixels : (H, W, C) uint8 array
        Its whole image.
    window : (x0, y0, x1, y1)
    mask : (H, W) bool array
    group : int
        Numbers the distinct photographs from 0, so that a split can keep each one together.

    Examples
    --------
    >>> mask = np.pad(np.ones((4, 4), bool), 3)
    >>> one = training_objects([(mask * np.uint8(200), (3, 3, 7, 7))], [mask])[0][0]
    >>> one.pixels.shape, int(one.mask.sum()), one.group
    ((10, 10, 1), 16, 0)
    """

    pixels: np.ndarray
    window: Box
    mask: np.ndarray
    group: int


def training_objects(
    inputs: Sequence[Any], masks: Sequence[Any], input_format: InputFormat | None = None
) -> tuple[Sequence[TrainingObject], InputFormat]:
    """Return the objects, which load whenever they are asked for, and their images' format.

    Parameters
    ----------
    inputs : sequence of images or (image, window) pairs
        A bare image's window is all of it.
    masks : sequence of (H, W) arrays
        Each input's object. Of instance ids, it is the one that best fits the window.
    input_format : InputFormat, optional
        A fitted model's format, to which the images are brought. By default they decide it.

    Returns
    -------
    objects : sequence of TrainingObject
    input_format : InputFormat
        The images' channels and range of values, for a `Segmenter` to keep as `input_format_`.

    Examples
    --------
    >>> ids = np.zeros((20, 40), np.uint8)
    >>> ids[5:15, 5:15], ids[5:10, 25:35] = 1, 2
    >>> objects, _ = training_objects([(ids * 100, (24, 4, 36, 11))], [ids])
    >>> int(objects[0].mask.sum())
    50
    """
    inputs, masks = check_pairing(inputs, masks)
    numbers: dict[bytes, int] = {}
    groups: dict[int, int] = {}

    def photograph(index: int) -> np.ndarray:
        image, window = split_input(inputs[index])
        with naming_object(index):
            image = check_image(image)
            check_window(window, image.shape)
        digest = sha256(np.ascontiguousarray(image).data).digest()
        groups[index] = numbers.setdefault(digest, len(numbers))
        return image

    own_format = InputFormat.of(LazySequence(photograph, range(len(inputs))))
    input_format = input_format or own_format

    def load(index: int) -> TrainingObject:
        image, window = split_input(inputs[index])
        with naming_object(index):
            pixels = input_format.prepare(image)
            mask = training_mask(masks[index], window, pixels.shape)
        return TrainingObject(pixels, check_window(window, pixels.shape), mask, groups[index])

    return LazySequence(load, range(len(inputs))), input_format


def images_of(inputs: Sequence[Any]) -> Sequence[Any]:
    """Return each input's image, without its window."""
    return LazySequence(lambda index: split_input(inputs[index])[0], range(len(inputs)))


def have_windows(inputs: Sequence[Any]) -> bool:
    """Whether a segmenter's training inputs come with windows, so that it will need them too."""
    return all(split_input(item)[1] is not None for item in inputs)


def fingerprints_of(objects: Sequence[TrainingObject]) -> Fingerprints:
    """Return the fingerprints of the objects' images, for a segmenter to keep as `seen_`."""
    return Fingerprints.of(LazySequence(lambda index: objects[index].pixels, range(len(objects))))


def object_mask(label: Any, window: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return the object that a label marks in an image of `shape`.

    Of instance ids, that is the one whose box best fits the window, or all if the window is None.
    """
    ids = instance_ids(label)
    if ids.shape != shape[:2]:
        raise ValueError(
            f"the mask is {ids.shape[1]}×{ids.shape[0]} but its image is {shape[1]}×{shape[0]}"
        )
    if window is None or ids.dtype == bool or not ids.any():
        return ids.astype(bool, copy=False)
    box = check_window(window, shape)
    return ids == 1 + np.argmax([box_iou(own, box) for own in tight_windows(ids)])


def training_mask(label: Any, window: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `object_mask` less other objects' pieces, and refuse one with nothing to learn."""
    mask = object_mask(label, window, shape)
    if not mask.any():
        raise ValueError("the mask is empty")
    if mask.all():
        raise ValueError("the mask marks the whole image, and no background")
    if window is None:
        return mask
    box = check_window(window, shape)
    if not _under(mask, box).any():
        raise ValueError(f"the mask lies outside its window {describe_window(box)}")
    near = widened(box, _SLACK)
    if np.count_nonzero(_under(mask, near)) == np.count_nonzero(mask):
        return mask
    pieces, count = ndimage.label(mask, np.ones((3, 3)))
    whole, nearby, inside = (
        np.bincount(part.ravel(), minlength=count + 1)[1:]
        for part in (pieces, _under(pieces, near), _under(pieces, box))
    )
    return np.append(False, (2 * nearby > whole) | (inside == inside.max()))[pieces]


def instance_ids(label: Any) -> np.ndarray:
    """Return a label's instances, numbered from 1, or a bool mask if it has only one."""
    (array, *others), _ = read_alone(label, "objects")
    if others:
        raise ValueError(f"an object has one mask, but this has {len(others) + 1}")
    marked = marks(array, kind := value_kind(array))
    if kind == "soft" or len(objects := np.unique(array[marked])) < 2:
        return marked
    return np.where(marked, np.searchsorted(objects, array) + 1, 0)


def object_labels(masks: Sequence[Any], names: Sequence[str] | None = None) -> Sequence[Any]:
    """Read a set of masks or instances. Void is no object, and several files are objects."""
    return cleaned_set(survey_labels(masks, None, "objects", names)).labels


def tight_windows(ids: np.ndarray) -> list[Box]:
    """Return the box around each instance of `instance_ids`."""
    spans = ndimage.find_objects(ids.astype(np.int32))
    return [(float(x.start), float(y.start), float(x.stop), float(y.stop)) for y, x in spans]


def check_pairing(inputs: Any, masks: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """Return the inputs and the masks as sequences of one length, the masks read as a set."""
    inputs, masks = check_sequence(inputs, "inputs"), check_sequence(masks, "masks")
    if len(inputs) != len(masks):
        raise ValueError(f"there are {len(inputs)} inputs but {len(masks)} masks")
    return inputs, object_labels(masks)


@contextmanager
def naming_object(index: int) -> Iterator[None]:
    """Say which input of a set a ValueError concerns."""
    try:
        yield
    except NotFittedError:
        raise
    except ValueError as error:
        raise ValueError(f"inputs[{index}]: {error}") from error


def _under(array: np.ndarray, box: Box) -> np.ndarray:
    """The pixels that a box touches."""
    return array[pixel_spans(box, array.shape)]
