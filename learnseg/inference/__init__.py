"""Pairwise energies and their solvers."""
