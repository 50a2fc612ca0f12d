"""Reproduce the report on pb-lite, and write results/pb/README.md."""

from functools import partial

from skimage import data

from experiments.pages import (
    Claim,
    Paper,
    Plot,
    bar_plot,
    column,
    listed,
    picture_rows,
    reproduce,
)

DETECTORS = {"pb-lite": "pb-lite", "canny": "Canny", "sobel": "Sobel", "gpb": "gPb"}
PUBLISHED = {"ODS": 0.62, "OIS": 0.64, "AP": 0.54}


def claims(records):
    rows = records["benchmark/bsds500"]
    ours = {score: rows["pb-lite"][score] for score in PUBLISHED}
    yield Claim(
        "Its scores on BSDS500's test images",
        listed(ours),
        "Each within 0.01 or above",
        [ours[score] > PUBLISHED[score] - 0.01 for score in PUBLISHED],
        listed(PUBLISHED, 2),
    )
    ods = column(rows, "ODS", DETECTORS)
    yield Claim(
        "The mean of texture and brightness gradients, masked by Canny, beats Sobel and Canny",
        f"ODS: {listed(ods)}",
        "0.01 above both",
        [ods["pb-lite"] > ods[name] + 0.01 for name in ("Canny", "Sobel")],
        "ODS: pb-lite 0.62, Canny 0.611, Sobel 0.539, gPb-owt-ucm 0.726",
    )

    options = records["pb/lite-options"]
    for row, text in (
        ("Soft bins", "Softer bins of brightness would be better"),
        ("Adaptive texton count", "A number of textons that suits the image would be better"),
    ):
        changed, plain = options[row]["ODS"], options["As described"]["ODS"]
        result = f"ODS on `val` goes from {plain:.3f} to {changed:.3f}"
        yield Claim(text, result, "ODS rises", changed > plain, "Proposed, not tried")
    changed, plain = (
        options[row]["Seconds an image"] for row in ("Integral images", "As described")
    )
    yield Claim(
        "Integral images would be faster",
        f"Seconds an image go from {plain:.3f} to {changed:.3f}",
        "The time falls",
        changed < plain,
        "Proposed, not tried",
    )


def plots(records):
    yield Plot(
        "pb-curves",
        "Precision and recall on BSDS500's test images. Dashed curves are published.",
        partial(records.curves, "benchmark/bsds500", DETECTORS),
    )

    def maps():
        image = data.chelsea()[::4, ::4] if records.run.quick else data.chelsea()
        found = {
            title: 1 - records.run.load(name).detect(image) for name, title in DETECTORS.items()
        }
        strength = records.run.load("pb-lite").detect(image, thin=False)
        first = {"Image": image, "Mean of the gradients": strength, "pb-lite": found.pop("pb-lite")}
        return picture_rows([first, found])

    yield Plot("pb-maps", "pb-lite and its rivals on a sample photograph of scikit-image.", maps)
    yield Plot(
        "pb-options",
        "The changes that the report proposes, on 50 images of `val`.",
        partial(bar_plot, column(records["pb/lite-options"], "ODS"), "ODS"),
    )


PAPER = Paper(
    "pb",
    "pb-lite: Boundary Detection",
    "A project report for CS 143, Introduction to Computer Vision. It simplifies the\n"
    "Berkeley group's Pb detector, and proposes three changes.",
    {
        "benchmark.bsds500 baselines": [
            "benchmark/bsds500",
            *map("benchmark/bsds500/{}".format, DETECTORS),
        ],
        "pb.lite_options": ["pb/lite-options"],
    },
    claims,
    plots,
    notes=[
        "pb-lite's published figures are from the report, gPb's from the BSDS500 release, and\n"
        "Canny's and Sobel's from Yun Liu's collection."
    ],
)

if __name__ == "__main__":
    reproduce(PAPER, __doc__)
