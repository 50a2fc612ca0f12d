"""Boosted classifiers for scikit-learn, which also learn from pools too large for memory."""

from learnseg.boosting.base import BinaryModel, Booster
from learnseg.boosting.classifiers import AdaBoost, Cascade, ProbabilisticBoostingTree
from learnseg.boosting.forest import Forest
from learnseg.boosting.gradient_boosting import GradientBoosting
from learnseg.boosting.pools import ArraySource, Chunk, FeatureSource
from learnseg.boosting.tree import StumpTree

__all__ = [
    "AdaBoost",
    "ArraySource",
    "BinaryModel",
    "Booster",
    "Cascade",
    "Chunk",
    "FeatureSource",
    "Forest",
    "GradientBoosting",
    "ProbabilisticBoostingTree",
    "StumpTree",
]
