"""Learned boundary detection and object segmentation on a CPU."""

from pathlib import Path as _Path

import lazy_loader as _lazy_loader

__version__ = "0.1.0"

# The names in __init__.pyi load on first use, as numba and scikit-learn take a second to import.
__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
# Without the subpackages, so that `from learnseg import *` does not hide Python's own `io`.
__all__ = [name for name in _names if not _Path(__file__).with_name(name).is_dir()]
