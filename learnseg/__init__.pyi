# The package's names. lazy_loader reads this file, as type checkers and the manual do.

from . import backbones as backbones
from . import boosting as boosting
from . import compare as compare
from . import datasets as datasets
from . import edges as edges
from . import features as features
from . import grouping as grouping
from . import inference as inference
from . import instances as instances
from . import io as io
from . import labels as labels
from . import metrics as metrics
from . import nicrf as nicrf
from . import objcut as objcut
from . import occlusion as occlusion
from . import pixels as pixels
from . import segmenters as segmenters
from . import semantic as semantic
from .compare import compare_methods as compare_methods
from .edges import BEL as BEL
from .edges import Canny as Canny
from .edges import GPb as GPb
from .edges import MultiscalePb as MultiscalePb
from .edges import PbLite as PbLite
from .edges import Sobel as Sobel
from .grouping import segment_regions as segment_regions
from .instances import InstanceSegmenter as InstanceSegmenter
from .io import read_frames as read_frames
from .io import read_image as read_image
from .io import read_labels as read_labels
from .labels import LabelOptions as LabelOptions
from .metrics import evaluate_boundaries as evaluate_boundaries
from .metrics import evaluate_regions as evaluate_regions
from .nicrf import NICRF as NICRF
from .objcut import ObjCut as ObjCut
from .occlusion import OcclusionDetector as OcclusionDetector
from .occlusion import discover_objects as discover_objects
from .segmenters import GrabCut as GrabCut
from .segmenters import MeanMask as MeanMask
from .segmenters import segment_from_seeds as segment_from_seeds
from .semantic import SemanticSegmenter as SemanticSegmenter

__version__: str
from .registry import list_methods as list_methods
from .registry import load as load
from .registry import register_method as register_method
