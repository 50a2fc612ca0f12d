from .baselines import Canny as Canny
from .baselines import PbLite as PbLite
from .baselines import Sobel as Sobel
from .bel import BEL as BEL
from .detector import BoundaryAnalysis as BoundaryAnalysis
from .detector import Detector as Detector
from .pb import GPb as GPb
from .pb import MultiscalePb as MultiscalePb
