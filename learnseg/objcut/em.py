"""Expectation maximisation: sample poses given the labelling, then cut their weighted energies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from learnseg.grouping.colours import ColourModel
from learnseg.inference.smoothing import contrast_cut, pair_weights
from learnseg.objcut.shapes import Proposals, Shape

# No probability comes nearer than this to 0 or 1.
SUREST = 1e-3
# Distances are in units of this share of the square root of the shape's area.
_UNIT = 0.04
# Beyond these distances inside and outside, the shape term grows no more.
_DEEPEST, _FARTHEST = 3.0, 8.0
# Histograms count every third row and column.
_SPARSE = np.s_[::3, ::3]
_BOUNDARY_HOLD = 4.0


@dataclass(frozen=True)
class Terms:
    """The weights of the shape, the colours, the label prior and the contrast term."""

    shape: float
    colour: float
    prior: float
    contrast: float


@dataclass(frozen=True, eq=False)
class Outcome:
    """The last labelling, the unary log-odds and the samples behind it, and every cut's energy."""

    labels: np.ndarray
    log_odds: np.ndarray
    samples: list[Shape]
    energies: list[float]

    @property
    def probabilities(self) -> np.ndarray:
        """The cut says on which side of a half a pixel lies, and its unary how far."""
        return (self.labels + expit(self.log_odds).clip(SUREST, 1 - SUREST)) / 2


def run_em(
    pixels: np.ndarray,
    proposals: Proposals,
    terms: Terms,
    *,
    n_samples: int,
    n_iterations: int,
    rng: np.random.Generator,
    evidence: np.ndarray | float = 0.0,
    boundaries: np.ndarray | None = None,
) -> Outcome:
    """Segment an RGB image. It stops early if a cut changes nothing or leaves no object.

    Parameters
    ----------
    pixels : (H, W, 3) uint8 array
    proposals : Proposals
    terms : Terms
    n_samples : int
        The draws of each E-step. With 1, the most probable pose is taken.
    n_iterations : int
    rng : Generator
    evidence : (H, W) array, optional
        Further log-odds of the object, which do not depend on the pose.
    boundaries : (H, W) array, optional
        The probability of a boundary, where labels may change more cheaply.
    """
    pairs = pair_weights(pixels, terms.prior, terms.contrast)
    if boundaries is not None:
        pairs *= np.exp(-_BOUNDARY_HOLD * boundaries)
    labels: np.ndarray | None = None
    energies = []
    for _ in range(n_iterations):
        if n_samples == 1:
            samples = [proposals.best(labels)]
        else:
            samples = proposals.sample(n_samples, rng, labels)
        log_odds = evidence + expected_log_odds(pixels, samples, terms, labels)
        cut = contrast_cut(log_odds, pairs)
        energies.append(float(cut.energy))
        before, labels = labels, cut.labels.astype(bool)
        if not labels.any() or (before is not None and np.array_equal(before, labels)):
            break
    assert labels is not None
    return Outcome(labels, log_odds, samples, energies)


def expected_log_odds(
    pixels: np.ndarray, samples: Sequence[Shape], terms: Terms, labels: np.ndarray | None = None
) -> np.ndarray:
    """Average the samples' unary terms by their weights. Only these depend on the pose.

    A sample's histograms count the pixels inside and outside it. Given `labels`, those that the
    two disagree about count for neither.
    """
    shape, colours = np.zeros(pixels.shape[:2], np.float32), pixels[_SPARSE]
    log_ratios = []
    for sample in samples:
        unit = _UNIT * np.sqrt(np.count_nonzero(sample.mask) + 1, dtype=np.float32)
        distance = (sample.distance / unit).clip(-_DEEPEST, _FARTHEST)
        shape -= np.float32(sample.weight) * distance
        # Pixels near the outline are the likeliest to be on the wrong side of it.
        shares = [(0.5 + sign * distance[_SPARSE] / 2).clip(0, 1) ** 2 for sign in (-1, 1)]
        if labels is not None:
            shares = [shares[0] * labels[_SPARSE], shares[1] * ~labels[_SPARSE]]
        figure, ground = (ColourModel.fit(colours, share).probabilities for share in shares)
        log_ratios.append(sample.weight * np.log(figure / ground))
    # The ratios are summed in the colour cube, so that the pixels are looked up once.
    ratio = np.sum(log_ratios, axis=0)
    colour = ratio.max() - ColourModel(np.exp(ratio - ratio.max())).cost(pixels)
    return terms.shape * shape + terms.colour * colour
