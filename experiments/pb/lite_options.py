"""Do the three changes that pb-lite's author proposed help? Try each on BSDS500 val."""

import learnseg as ls
from experiments.running import main

OPTIONS = {
    "As described": {},
    "Soft bins": {"soft_bins": True},
    "Adaptive texton count": {"n_textons": None},
    "Integral images": {"integral_images": True},
    "All three": {"soft_bins": True, "n_textons": None, "integral_images": True},
}


def lite_options(run):
    methods = {name: ls.PbLite(**options) for name, options in OPTIONS.items()}
    data = run.data("bsds500", "val", quick=1).subset(slice(50))
    report = ls.compare_methods(methods, data, n_jobs=run.jobs)
    columns = {"ODS": "ods", "OIS": "ois", "Seconds an image": "seconds"}
    rows = {row["method"]: {c: row[key] for c, key in columns.items()} for row in report.table()}
    run.record("pb/lite-options", rows)


if __name__ == "__main__":
    main(__doc__, lite_options)
