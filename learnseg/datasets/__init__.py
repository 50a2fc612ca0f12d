"""Labelled images: public data sets, a user's folders, and generated shapes."""

from learnseg.datasets.boundary_sets import load_published_curves
from learnseg.datasets.catalogue import DATASETS, load_dataset
from learnseg.datasets.cells import make_cells
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.fetching import fetch_dataset
from learnseg.datasets.folders import load_folders
from learnseg.datasets.gestalt import GESTALT_LAWS, Stimulus, make_gestalt
from learnseg.datasets.moving_scenes import LayeredClip, make_layered_clips
from learnseg.datasets.photographs import pasture
from learnseg.datasets.shapes import make_shapes
from learnseg.datasets.walkers import Walker, make_walkers

__all__ = [
    "DATASETS",
    "GESTALT_LAWS",
    "Dataset",
    "LayeredClip",
    "Stimulus",
    "Walker",
    "fetch_dataset",
    "load_dataset",
    "load_folders",
    "load_published_curves",
    "make_cells",
    "make_gestalt",
    "make_layered_clips",
    "make_shapes",
    "make_walkers",
    "pasture",
]
