"""Give the shipped models the fingerprints of their training images, without training them again.

A model that its own script has trained has them already. Nothing else in a file is changed.
"""

from dataclasses import replace
from functools import cache

from experiments.occlusions.train import examples
from experiments.running import SHIPPED, ExperimentRun
from learnseg.fingerprints import Fingerprints
from learnseg.io import read_model, write_model
from learnseg.io.storage import to_state
from learnseg.objcut.video_figures import watched_frames
from learnseg.occlusion.clips import REACH, frames_within

RUN = ExperimentRun("python -m experiments.fingerprints")
IMAGES = {
    **dict.fromkeys(
        ("edges", "edges-fast", "edges-deep"), lambda: RUN.data("bsds500", "trainval").images
    ),
    "edges-paper": lambda: RUN.data("bsds500", "train").images,
    **dict.fromkeys(("pb", "gpb"), lambda: RUN.data("bsds500", "train", count=50).images),
    "pedestrian": lambda: RUN.data("pedestrians", "train").images,
    "car": lambda: RUN.data("cars", "train").images,
    "horse": lambda: RUN.data("horses", "train").images,
    "cow": lambda: watched_frames(RUN.data("davis", "cows").clips),
    "occlusions": lambda: frames_within([clip for clip, *_ in examples(RUN)], REACH),
}


@cache
def fingerprints(images):
    return Fingerprints.of(images(), n_jobs=-1)


def complete(name, state):
    """Add what `state` lacks, and what any `edges-fast` in it lacks. Say if there was anything."""
    lacking = [(one, "edges-fast") for one in embedded_detectors(state)] + [(state, name)]
    lacking = [(one, source) for one, source in lacking if "seen_" not in one]
    for one, source in lacking:
        one["seen_"] = to_state(replace(fingerprints(IMAGES[source]), shipped_as=source))
    return bool(lacking)


def embedded_detectors(node):
    if isinstance(node, dict) and node.get("part") == "BEL":
        yield node["state"]
    elif isinstance(node, dict | list):
        for member in node.values() if isinstance(node, dict) else node:
            yield from embedded_detectors(member)


if __name__ == "__main__":
    for path in sorted(SHIPPED.glob("*.h5")):
        kind, parameters, state = read_model(path)
        if complete(path.stem, state):
            write_model(path, kind, parameters, state)
            print(f"Wrote {path}")
