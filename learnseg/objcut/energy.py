"""The terms of OBJ CUT's energy, and how their weights are learned from held-out objects."""

import logging
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy.special import expit, logit

from learnseg._checks import require, require_table
from learnseg.features.geometry import resized, zoomed
from learnseg.grouping.colours import ColourModel
from learnseg.inference.smoothing import contrast_cut, pair_weights
from learnseg.io.storage import storable
from learnseg.metrics.masks import mask_iou
from learnseg.objcut.part_colours import Palette
from learnseg.objcut.shapes import Shape, Views

logger = logging.getLogger("learnseg")

_EPSILON = 1e-3  # No probability comes nearer than this to 0 or 1.
_DEEPEST, _FARTHEST = 3.0, 8.0  # The shape term is truncated at these depths inside and outside.
_COUNTED = np.s_[::3, ::3]
_BOUNDARY_WEIGHT = 4.0
_SMOOTHNESS_FACTORS, _EXTRA_BIASES = (1, 0.5, 2), (0, 0.5, 1)


@storable(name="EnergyWeights")
@dataclass(frozen=True)
class EnergyWeights:
    """The weights of the energy's terms.

    Attributes
    ----------
    shape, colour, part_colour : float
        Of the terms that depend on the pose: the depth inside it, the whole object's histograms,
        and each part's.
    classifier, bias : float
        Of the pixel classifier's log-odds, and a constant for the object.
    prior, contrast : float
        Of the pairwise terms.
    """

    shape: float
    colour: float
    prior: float
    contrast: float
    part_colour: float = 0.0
    classifier: float = 1.0
    bias: float = 0.0

    def __post_init__(self) -> None:
        require_table("weights", np.array(astuple(self), float), (7,), float, -1e6, 1e6)
        require(min(self.prior, self.contrast) >= 0, "a pairwise weight is negative")

    @classmethod
    def preset(cls, with_classifier: bool) -> "EnergyWeights":
        """Return the weights that training starts from, and keeps if it has too few objects."""
        if with_classifier:
            return cls(0.2, 0.0, 0.4, 4.0, part_colour=0.5, classifier=0.55, bias=0.5)
        return cls(0.45, 0.45, 0.4, 4.0, part_colour=0.4, bias=0.1)

    @classmethod
    def plain(cls, with_classifier: bool) -> "EnergyWeights":
        """Return the weights of format 1, under which a classifier decides nearly alone."""
        return cls(0.1, 0.15, 0.1, 1.0) if with_classifier else cls(0.5, 1.0, 0.5, 4.0)

    def times(self, shape: float = 1, colour: float = 1, smoothness: float = 1) -> "EnergyWeights":
        """Return these weights with factors on the shape, colour and pairwise terms."""
        return replace(
            self,
            shape=shape * self.shape,
            colour=colour * self.colour,
            part_colour=colour * self.part_colour,
            prior=smoothness * self.prior,
            contrast=smoothness * self.contrast,
        )


@dataclass(frozen=True, eq=False)
class ImageTerms:
    """The terms of one RGB image's energy. Unary terms are log-odds for the object."""

    pixels: np.ndarray
    views: Views

    def cut(
        self, samples: list[Shape], weights: EnergyWeights, labels: np.ndarray | None = None
    ) -> "Labelling":
        """Minimise the energy's mean over the sampled poses. `labels` are the cut before."""
        log_odds = weights.classifier * self.classifier + weights.bias
        if samples:
            log_odds = log_odds + weights.shape * self.shape(samples)
        if samples and weights.colour:
            log_odds = log_odds + weights.colour * self.colour(samples, labels)
        if samples and weights.part_colour:
            log_odds = log_odds + weights.part_colour * self.part_colour(samples, labels)
        cut = contrast_cut(log_odds, self.pairwise(weights))
        return Labelling(cut.labels.astype(bool), log_odds, samples, [float(cut.energy)])

    def pairwise(self, weights: EnergyWeights) -> np.ndarray:
        """The label prior and the contrast term. Both fade across a learned boundary."""
        costs = pair_weights(self.pixels, weights.prior, weights.contrast)
        if self.views.boundaries is not None:
            costs *= np.exp(-_BOUNDARY_WEIGHT * self.views.boundaries)
        return costs

    @cached_property
    def classifier(self) -> np.ndarray:
        if self.views.probability is None:
            return np.zeros(self.pixels.shape[:2], np.float32)
        return logit(self.views.probability.clip(_EPSILON, 1 - _EPSILON))

    def shape(self, samples: Sequence[Shape]) -> np.ndarray:
        """Each pose's term is linear in the signed distance to its outline."""
        terms = [np.float32(one.weight) * one.depth.clip(-_FARTHEST, _DEEPEST) for one in samples]
        return np.sum(terms, axis=0)

    def colour(self, samples: Sequence[Shape], labels: np.ndarray | None) -> np.ndarray:
        """Each pose compares RGB histograms inside and outside it, where `labels` agree with it."""
        colours, log_ratios = self.pixels[_COUNTED], []
        for sample in samples:
            # Pixels near the outline count less, since they may be on the wrong side of it.
            votes = [(0.5 + sign * sample.depth[_COUNTED] / 2).clip(0, 1) ** 2 for sign in (1, -1)]
            if labels is not None:
                votes = [votes[0] * labels[_COUNTED], votes[1] * ~labels[_COUNTED]]
            figure, ground = (ColourModel.fit(colours, vote).probabilities for vote in votes)
            log_ratios.append(sample.weight * np.log(figure / ground))
        # The ratios are summed bin by bin, so that the pixels are looked up only once.
        ratio = np.sum(log_ratios, axis=0)
        return ratio.max() - ColourModel(np.exp(ratio - ratio.max())).cost(self.pixels)

    def part_colour(self, samples: Sequence[Shape], labels: np.ndarray | None) -> np.ndarray:
        """Each pixel compares its nearest part with the background there, at half the size."""
        size = self._palette.colours.shape
        shares = None if labels is None else resized(labels.astype(np.float32), size[::-1])
        total = np.zeros(size, np.float32)
        for sample in samples:
            small = sample.resized(size)
            table, keys = self._palette.log_ratios(small, shares)
            total += np.float32(sample.weight) * table[small.zones, keys]
        return resized(total, self.pixels.shape[1::-1])

    @cached_property
    def _palette(self) -> Palette:
        return Palette.of(zoomed(self.pixels, 0.5))


@dataclass(frozen=True, eq=False)
class Labelling:
    """The last cut, the unary log-odds and sampled poses behind it, and every cut's energy."""

    labels: np.ndarray
    log_odds: np.ndarray
    samples: list[Shape]
    energies: list[float]

    @property
    def probabilities(self) -> np.ndarray:
        """The mean of the label and the unary probability: above 0.5 exactly on the object."""
        return (self.labels + expit(self.log_odds).clip(_EPSILON, 1 - _EPSILON)) / 2


def learn_weights(
    trials: Sequence[tuple[ImageTerms, list[Shape], np.ndarray]], start: EnergyWeights
) -> EnergyWeights:
    """Fit the weights to objects' terms, sampled poses and true masks.

    The poses and the classifier must not have learned from these objects. Logistic regression
    weighs the unary terms, and the smoothness is the one of three with the best mean IoU. Smoothing
    wears thin limbs away, so each is also tried with a higher bias.
    """
    from sklearn.linear_model import LogisticRegression

    planes = [
        np.dstack([t.shape(poses), t.colour(poses, None), t.part_colour(poses, None), t.classifier])
        for t, poses, _ in trials
    ]
    table = np.concatenate([one[_COUNTED].reshape(-1, 4) for one in planes])
    truth = np.concatenate([mask[_COUNTED].ravel() for _, _, mask in trials])
    if truth.all() or not truth.any():
        return start
    fitted = LogisticRegression().fit(table, truth)
    factors, bias = fitted.coef_[0], float(fitted.intercept_[0])
    unary = dict(
        zip(("shape", "colour", "part_colour", "classifier"), factors.tolist(), strict=True)
    )

    @cache
    def mean_iou(one: EnergyWeights) -> float:
        overlaps = [
            mask_iou(contrast_cut(own @ factors + one.bias, terms.pairwise(one)).labels > 0, mask)
            for own, (terms, _, mask) in zip(planes, trials, strict=True)
        ]
        return float(np.mean(overlaps))

    choices = [
        replace(start, bias=bias + extra, **unary).times(smoothness=factor)
        for factor, extra in product(_SMOOTHNESS_FACTORS, _EXTRA_BIASES)
    ]
    best = max(choices, key=mean_iou)
    if trials[0][0].views.probability is not None:
        alone = np.mean([mask_iou(terms.classifier > 0, mask) for terms, _, mask in trials])
        logger.info("Held-out IoU: %.3f with shape, %.3f without", mean_iou(best), alone)
    return best
