"""Pairwise energies on grids and graphs, and their solvers."""

from learnseg.inference.cuts import graph_cut
from learnseg.inference.elimination import exact, to_pgmpy
from learnseg.inference.energy import Energy, Result
from learnseg.inference.generalised import generalised_belief_propagation
from learnseg.inference.propagation import belief_propagation, sample
from learnseg.inference.smoothing import (
    EIGHT_NEIGHBOURS,
    FOUR_NEIGHBOURS,
    contrast_weights,
    smooth_probabilities,
)
from learnseg.inference.socp import socp_relaxation
from learnseg.inference.truncated import TruncatedPrior, pose_prior

__all__ = [
    "EIGHT_NEIGHBOURS",
    "FOUR_NEIGHBOURS",
    "Energy",
    "Result",
    "TruncatedPrior",
    "belief_propagation",
    "contrast_weights",
    "exact",
    "generalised_belief_propagation",
    "graph_cut",
    "pose_prior",
    "sample",
    "smooth_probabilities",
    "socp_relaxation",
    "to_pgmpy",
]
