"""Files: images, videos, labels, predictions, folders of them, records and models."""

from learnseg.io.cache import FeatureCache, as_cache
from learnseg.io.files import atomic_write, check_writable
from learnseg.io.folders import IMAGE_SUFFIXES, list_files, pair_files
from learnseg.io.frames import read_frames
from learnseg.io.images import read_image, read_stack, write_image
from learnseg.io.labels import read_labels, read_segmentations
from learnseg.io.model_files import read_model, write_model
from learnseg.io.predictions import read_prediction, read_regions, read_ucm, write_ucm
from learnseg.io.records import read_record, write_record
from learnseg.io.slides import read_slide

__all__ = [
    "IMAGE_SUFFIXES",
    "FeatureCache",
    "as_cache",
    "atomic_write",
    "check_writable",
    "list_files",
    "pair_files",
    "read_frames",
    "read_image",
    "read_labels",
    "read_model",
    "read_prediction",
    "read_record",
    "read_regions",
    "read_segmentations",
    "read_slide",
    "read_stack",
    "read_ucm",
    "write_image",
    "write_model",
    "write_record",
    "write_ucm",
]
