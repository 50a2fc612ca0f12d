"""pb-lite's three options on BSDS500 val; or the shipped weights of multiscale Pb and gPb."""

import learnseg as ls
from experiments.measuring import CACHE, ROOT, arguments, tabulate
from learnseg.datasets import load_dataset


def lite(quick):
    methods = {
        "As described": ls.PbLite(),
        "Soft bins": ls.PbLite(soft_bins=True),
        "Adaptive texton count": ls.PbLite(n_textons=None),
        "Integral images": ls.PbLite(integral_images=True),
        "All three": ls.PbLite(soft_bins=True, n_textons=None, integral_images=True),
    }
    report = ls.compare_methods(methods, "bsds500", split="val", limit=2 if quick else 50)
    columns = {"ODS": "ods", "OIS": "ois", "Seconds an image": "seconds"}
    rows = {row["method"]: {c: row[key] for c, key in columns.items()} for row in report.table()}
    tabulate("pb-lite", rows, quick)


def weights(quick):
    train = load_dataset("bsds500", "train").subset(range(0, 200, 100 if quick else 4))
    for name, kind in ("pb", ls.MultiscalePb), ("gpb", ls.GPb):
        model = kind(target=train.target, cache=CACHE).fit(train.images, train.labels)
        print(name, getattr(model, "global_weights_", model.weights_).round(2))
        if not quick:
            model.save(ROOT / "learnseg" / "shipped" / f"{name}.h5")


PARTS = {part.__name__: part for part in (lite, weights)}
options = arguments(__doc__, PARTS)
PARTS[options.part](options.quick)
