"""Reproduce "Detecting & Using Object Boundaries", and write its page."""

from functools import partial

import cv2
import numpy as np
from skimage.color import label2rgb

from experiments.occlusions.paper_cues import TWO_CUES
from experiments.occlusions.train import DETECTORS, SETS
from experiments.pages import (
    Claim,
    Paper,
    Plot,
    column,
    line_plots,
    listed,
    picture_rows,
    reproduce,
)
from learnseg import Canny, grouping
from learnseg.cli.occlusion_outputs import draw_occlusions
from learnseg.datasets import make_layered_clips
from learnseg.datasets.moving_scenes import make_still_life
from learnseg.occlusion.local import measure_edges

PUBLISHED, OURS = "occlusions-paper", "occlusions"


def claims(records):
    areas = records["occlusions/paper-single-cues"]
    yield Claim(
        "Edge strength and the difference in motion each say something about occlusion",
        "Area under the ROC curve, in that order: "
        + "; ".join(f"{name} {listed_pair(row.values())}" for name, row in areas.items()),
        "Over 0.6",
        [area > 0.6 for row in areas.values() for area in row.values()],
        "Histograms only",
    )
    for split in "test", "training":
        ods = {
            title: column(records["occlusions/paper-cues"], f"{title} ODS, {split}")
            for title in SETS.values()
        }
        yield Claim(
            f"The two cues together beat either alone, on the {split} clips",
            "ODS: "
            + "; ".join(
                f"{title}: {listed({name.lower(): one[name] for name in TWO_CUES})}"
                for title, one in ods.items()
            ),
            "0.01 above each",
            [one["Both"] > one[name] + 0.01 for one in ods.values() for name in [*TWO_CUES][:2]],
            "Curves only",
        )
    scores = {title: column(records[f"occlusions/{name}"], "ODS") for name, title in SETS.items()}
    still = scores["Middlebury"]
    yield Claim(
        "Parallax alone is enough to tell occlusions from other edges",
        f"Middlebury ODS {still[PUBLISHED]:.3f}; `edges-fast` on one frame "
        f"{still['edges-fast']:.3f}; our detector {still[OURS]:.3f}",
        "0.05 above the edge detector",
        still[PUBLISHED] > still["edges-fast"] + 0.05,
        "Pictures only",
    )
    front = records["occlusions/front"]["As filmed"]
    yield Claim(
        "Local motion can tell which side is in front",
        f"Right on {front[f'{PUBLISHED}, all']:.0%} of Middlebury's boundaries; "
        f"our detector {front[f'{OURS}, all']:.0%}",
        "Over 75%",
        front[f"{PUBLISHED}, all"] > 0.75,
        "Only proposed",
    )
    yield from object_claims(records)


def listed_pair(values):
    return " and ".join(f"{value:.3f}" for value in values)


def object_claims(records):
    segments = records["occlusions/segments"]
    paper, ours = (column(segments, f"DAVIS, {name}") for name in (PUBLISHED, OURS))
    cuts = "Normalized cuts: occlusions"

    def against(text, method, rival, title, published="Only proposed"):
        return Claim(
            text,
            f"DAVIS IoU {paper[method]:.3f}, against {paper[rival]:.3f}; "
            f"with our detector {ours[method]:.3f}, against {ours[rival]:.3f}",
            f"0.02 above {title}, with either detector",
            [one[method] > one[rival] + 0.02 for one in (paper, ours)],
            published,
        )

    edges = "Normalized cuts: Canny", "normalized cuts on Canny's edges"
    yield against("Normalized cuts follow objects if given occlusions", cuts, *edges, "One picture")
    yield against("Repulsion across occlusions helps", f"{cuts}, with repulsion", cuts, "none")
    yield against("Automatic tri-maps cut objects out", "Tri-map, then graph cut", *edges)
    yield against("So does a CRF over patches", "Tri-map, then patch CRF", *edges)

    errors = column(records["occlusions/mattes"], "Near the outline")
    pairs = [[errors.get(f"{name}: {kind}") for kind in ("matte", "mask")] for name in DETECTORS]
    tested = None not in np.ravel(pairs)
    yield Claim(
        "The tri-maps also give mattes",
        "Error in opacity near outlines, of the matte and of the hard mask: "
        + "; with our detector ".join(map(listed_pair, pairs))
        if tested
        else "Not run",
        "The matte's is lower, with either detector",
        [matte < mask for matte, mask in pairs] if tested else None,
        "Only proposed",
    )
    best = column(records["occlusions/proposals"], "Best of 10")
    found = {name: best[f"{name}: with all that it gives"] for name in DETECTORS}
    yield Claim(
        "Occlusion boundaries propose objects of any class",
        f"DAVIS IoU of the best of ten: {found[PUBLISHED]:.3f}; `edges-fast` "
        f"{best['edges-fast']:.3f}; our detector {found[OURS]:.3f}",
        "0.05 above the edge detector, with either detector",
        [value > best["edges-fast"] + 0.05 for value in found.values()],
        "Only proposed",
    )


def raw_scores(scenes):
    """The paper's Figure 4. The cues are drawn on the edge pixels, with no classifier."""
    rows = []
    for scene in scenes:
        edges, wide = measure_edges(scene.clip), np.ones((2, 2), np.uint8)
        frame = scene.clip.frames[scene.clip.reference].copy()
        frame[cv2.dilate(np.uint8(scene.boundaries), wide) > 0] = 255, 0, 0
        rows.append({"True occlusions": frame})
        cues = {"Edge strength": edges.appearance[:, 0], "Motion score": edges.motion[:, 0]}
        for title, cue in cues.items():
            plane = np.zeros(edges.shape, np.float32)
            plane[tuple(edges.points.T)] = cue.clip(0, np.quantile(cue, 0.98))
            rows[-1][title] = -cv2.dilate(plane, wide)
    return picture_rows(rows)


def objects(detector, scene):
    """The paper's Figures 7 and 8."""
    image, found = scene.frames[scene.reference], detector.analyze(scene.clip)
    trimap = grouping.make_trimap(found.boundaries, found.front)
    steps = {
        "Cuts, from Canny": grouping.normalized_cuts(Canny().detect(image), 4),
        "Cuts, from occlusions": grouping.normalized_cuts(found.boundaries, 4),
        "Tri-map": trimap + 1,
        "Objects": grouping.cut_out(image, trimap, found.boundaries),
    }
    row = {"Occlusions": draw_occlusions(image, found.boundaries, found.front)}
    return picture_rows(
        [row | {title: label2rgb(one, image, alpha=0.5) for title, one in steps.items()}]
    )


def plots(records):
    size = 48 if records.run.quick else 200
    layers = make_layered_clips(1, size, random_state=100)[0]
    still = make_still_life(np.random.default_rng(100), (size, size))
    yield Plot(
        "occlusions-raw-scores",
        "The paper's Figure 4: the two raw cues on generated clips, of parallax and of moving\n"
        "layers. Darker is higher.",
        partial(raw_scores, [still, layers]),
    )
    yield Plot(
        "occlusions-distributions", "Figure 5: the two cues on boundaries and on other edges."
    )
    curves = records.whole("occlusions/paper-cues")["curves"]
    for name, title in SETS.items():
        panels = {
            panel: {kind: curves[panel][kind] for kind in [*TWO_CUES, "All 63"]}
            for panel in (f"{title}, test", f"{title}, training")
        }
        yield Plot(
            f"occlusions-{name}",
            f"Figure 6, on {title}: the paper's two cues, and all 63 of our reconstruction.",
            partial(line_plots, panels, "Recall", "Precision", xlim=(0, 1), ylim=(0, 1)),
        )
    yield Plot(
        "occlusions-objects",
        "Figures 7 and 8: from `occlusions-paper` to objects, on a generated clip.",
        lambda: objects(records.run.load(PUBLISHED), layers),
    )


PAPER = Paper(
    "occlusions",
    "Detecting & Using Object Boundaries",
    "Stein and Hebert, BMVC 2006. The claims are those of the authors' project page. Figures are\n"
    'for our reconstruction, `occlusions-paper`. "Our detector" is the default, `occlusions`.',
    {
        "occlusions.paper_cues": ["occlusions/paper-cues", "occlusions/paper-single-cues"],
        "occlusions.boundaries scores": ["occlusions/middlebury", "occlusions/davis"],
        "occlusions.boundaries front": ["occlusions/front"],
        **{
            f"occlusions.objects {name}": [f"occlusions/{name}"]
            for name in ("segments", "mattes", "proposals")
        },
    },
    claims,
    plots,
    notes=[
        "The authors' clips are not available, and the text of their page gives no scores. We\n"
        "measure on Middlebury 2006, on DAVIS 2016 and, for mattes, on generated clips.",
    ],
)

if __name__ == "__main__":
    reproduce(PAPER, __doc__)
