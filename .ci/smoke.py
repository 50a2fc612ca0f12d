"""Touch each estimator, video reading and a report. It writes into the current folder."""

import warnings
from pathlib import Path

import cv2
import numpy as np

import learnseg as ls
from learnseg.cli import main
from learnseg.datasets import make_layered_clips, make_shapes, make_walkers
from learnseg.io import write_image

warnings.filterwarnings("error", module="learnseg")


def run(command):
    assert main(command.split()) == 0, command


def reloaded(model):
    model.save("model.h5")
    return ls.load("model.h5")


images, labels = make_shapes(3, 64)
for number, (image, label) in enumerate(zip(images, labels, strict=True)):
    write_image(f"images/{number}.tif", image)
    write_image(f"labels/{number}.png", label)
run("train bel-paper --images images --labels labels -o paper.h5 --set n_features=500")
run("edges images -o maps --model paper.h5 --regions")
run("eval maps labels --allow-seen")
run("compare sobel pb-lite gpb edges-fast --dataset . -o report")
assert "pb-lite" in Path("report/report.html").read_text("utf-8")

walkers = make_walkers(4, n_frames=1)
pictures, masks = [one.frames[0] for one in walkers], [one.masks[0] for one in walkers]
for segmenter in (
    ls.MeanMask(),
    ls.NICRF.paper(n_cells=512, n_samples=100, n_rounds=10),
    ls.ObjCut.paper(shapes="exemplars"),
):
    assert reloaded(segmenter.fit(pictures, masks)).segment(pictures[0]).shape == masks[0].shape
assert ls.GrabCut().segment(pictures[0], ls.segmenters.objects.tight_windows(masks[0] * 1)[0]).any()
seeds = np.zeros((40, 40), np.uint8)
seeds[20, 20], seeds[3, 3] = 1, 2
assert ls.segment_from_seeds(np.pad(np.full((20, 20), 200, np.uint8), 10), seeds).sum() == 400

scenes = make_layered_clips(2, size=64)
video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
for frame in scenes[0].frames:
    video.write(frame[..., ::-1].copy())
video.release()
detector = ls.OcclusionDetector(n_trees=10, augment=0)
detector.fit([one.clip for one in scenes], [one.boundaries for one in scenes]).save("clips.h5")
run("occlusions clip.avi -o occlusions --model clips.h5 --objects")
print("The smoke test passed.")
