"""Every boundary detector on BSDS500's test split. The page is left in work/bsds500/."""

from measuring import WORK, arguments, keep

import learnseg as ls
from learnseg.models import BOUNDARY_METHODS

options = arguments(__doc__)
trial = {"split": "val", "limit": 2} if options.quick else {"output": WORK / "bsds500"}
keep("bsds500", ls.compare_methods(list(BOUNDARY_METHODS), "bsds500", **trial), options.quick)
