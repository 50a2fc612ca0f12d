"""Labelled images: public data sets, a user's folders, and generated shapes."""

from learnseg.datasets.catalogue import DATASETS, load_dataset
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.folders import load_folders
from learnseg.datasets.shapes import make_shapes

__all__ = ["DATASETS", "Dataset", "load_dataset", "load_folders", "make_shapes"]
