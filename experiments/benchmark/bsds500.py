"""Every boundary detector on BSDS500's test split. The page is left in work/bsds500/.

`core` runs those without a backbone. `deep` adds `edges-deep` to their records.
"""

import learnseg as ls
from experiments.measuring import ROOT, WORK, arguments, keep

CORE = ["sobel", "canny", "pb-lite", "pb", "gpb", "edges-paper", "edges-fast", "edges"]

options = arguments(__doc__, ["core", "deep"])
records = [] if options.quick else [ROOT / "results" / "bsds500" / f"{name}.json" for name in CORE]
methods = CORE if options.part == "core" else [*records, "edges-deep"]
trial = {"split": "val", "limit": 2} if options.quick else {"output": WORK / "bsds500"}
keep("bsds500", ls.compare_methods(methods, "bsds500", **trial), options.quick)
