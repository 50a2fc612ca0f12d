"""Pairwise energies and their solvers."""

from learnseg.inference.energy import Energy
from learnseg.inference.propagation import belief_propagation
from learnseg.inference.result import Result

__all__ = ["Energy", "Result", "belief_propagation"]
