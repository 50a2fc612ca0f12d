"""Checks on predicted maps: errors for the unusable, and warnings for the likely mistakes."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg.io.soft_maps import as_soft_map as as_soft_map

_STRONG = 0.25  # Of the map's peak: fainter pixels say little about a line's width.
# The share of strong pixels that start a solid 2×2 block is about 1 − 1/width for wide lines.
_SOLID_SHARE = 0.4
_FAINT_PEAK = 0.1


class BoundaryMapWarning(UserWarning):
    """The maps can be scored, but probably are not what the benchmark expects."""


class MapTraits(NamedTuple):
    """What the warnings need to know about one map."""

    peak: float
    stretched: bool  # Integers 0 and 1, read as absent and certain.
    inverted: bool
    thick: bool


def map_traits(prediction: ArrayLike, soft_map: NDArray) -> MapTraits:
    """Describe `soft_map`, which `as_soft_map` made from `prediction`."""
    stored = np.asarray(prediction)
    peak = float(soft_map.max())
    strong = soft_map > _STRONG * peak
    solid = strong[1:] & strong[:-1]
    solid = solid[:, 1:] & solid[:, :-1]
    return MapTraits(
        peak=peak,
        stretched=stored.dtype.kind in "ui" and stored.max() == 1,
        inverted=bool(np.count_nonzero(soft_map > 0.5) > soft_map.size / 2),
        thick=bool(np.count_nonzero(solid) > _SOLID_SHARE * np.count_nonzero(strong)),
    )


def warn_about_maps(traits: dict[str, MapTraits], suppressed: bool) -> None:
    """Warn once for each kind of likely mistake in a set of maps, given by name."""

    def warn(names: Sequence[str], message: str) -> None:
        which = f"{len(names)} of {len(traits)} maps (first: {names[0]})"
        warnings.warn(f"{which} {message}", BoundaryMapWarning, stacklevel=4)

    marked = [name for name, trait in traits.items() if trait.peak > 0]
    inverted = [name for name in marked if traits[name].inverted]
    thick = [name for name in marked if traits[name].thick and not traits[name].inverted]
    stretched = [name for name in marked if traits[name].stretched]
    peak = max((trait.peak for trait in traits.values()), default=0)
    if inverted:
        warn(inverted, "look inverted: boundaries must be bright on a dark background")
    if not suppressed and len(thick) > len(marked) / 2:
        warn(
            thick,
            "look unthinned, which lowers the score: published scores follow non-maximum "
            "suppression (--suppress, or suppress=True)",
        )
    if 0 < len(stretched) < len(marked):
        warn(stretched, "hold only the integers 0 and 1, so 1 was read as full strength there")
    if traits and not marked:
        warn(list(traits), "are blank")
    if 0 < peak < _FAINT_PEAK:
        warn(marked, f"are faint, at most {peak:.3g} of full strength: scale them to their range")
