"""Draw the manual's pictures: `python docs/make_pictures.py [NAME...]`, by default all of them.

They show generated data and freely licensed samples only. `backbones` needs the extra "deep".
"""

import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage
from skimage import color, data, feature, segmentation, transform
from sklearn.datasets import make_circles

import learnseg as ls
from learnseg import boosting, features, grouping, inference, metrics
from learnseg.cli.occlusion_outputs import draw_occlusions
from learnseg.datasets import (
    make_cells,
    make_gestalt,
    make_layered_clips,
    make_shapes,
    make_walkers,
    pasture,
)
from learnseg.edges.shipped import edge_plane
from learnseg.instances.fragments import find_fragments
from learnseg.objcut import PictorialStructure
from learnseg.objcut.video_figures import figures_from_videos
from learnseg.segmenters import draw_overlay

FOLDER = Path(__file__).resolve().with_name("pictures")
WIDTH = 10  # In inches, of 100 pixels.
PICTURES: dict[str, Callable[[], dict[str, np.ndarray] | np.ndarray]] = {}


def picture(function):
    """Register a function that returns a row of panels by caption, or one finished plot."""
    PICTURES[function.__name__.replace("_", "-")] = function
    return function


def save_row(panels, path):
    if isinstance(panels, np.ndarray):
        return save_small(panels, path, 800)
    aspects = [image.shape[1] / image.shape[0] for image in panels.values()]
    figure = Figure((WIDTH, WIDTH / sum(aspects) + 0.3), layout="constrained")
    row = figure.subplots(1, len(panels), width_ratios=aspects, squeeze=False)[0]
    for axes, (caption, image) in zip(row, panels.items(), strict=True):
        axes.imshow(image, cmap="gray")
        axes.set(xticks=[], yticks=[])
        axes.set_title(caption, size=11)
        axes.spines[:].set_color("0.75")
    figure.savefig(path, dpi=100, pil_kwargs={"quality": 80, "optimize": True})


def save_small(pixels, path, side):
    image = Image.fromarray(pixels)
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    image.save(path, quality=80, optimize=True)


def ink(strengths):
    """A map drawn dark on white. Its strongest 1% is black, since thin lines fade when scaled."""
    strengths = np.asarray(strengths, float)
    return 1 - np.clip(strengths / (np.quantile(strengths, 0.99) or 1), 0, 1)


def tutorial(name):
    """Run a tutorial's examples and return their variables, so that its picture shows its code."""
    text, names = (FOLDER.parent / "tutorials" / f"{name}.md").read_text("utf-8"), {}
    with TemporaryDirectory() as folder, chdir(folder):
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
        plots = {path.stem: rgb(path) for path in Path().rglob("*.png")}
    return SimpleNamespace(**names, plots=plots)


def rgb(path):
    with Image.open(path) as image:
        return np.array(image.convert("RGB"))


def halved(image):
    return transform.rescale(image, 0.5, channel_axis=2, preserve_range=True).astype(np.uint8)


def tinted(image, ids):
    """Each id above 0 in a colour of its own, over the grey image."""
    palette = np.array(matplotlib.colormaps["tab20"].colors)[np.r_[0:20:2, 1:20:2]]
    grey = np.atleast_3d(image).mean(axis=2, keepdims=True) / 255
    return np.where(ids[..., None] > 0, 0.8 * palette[(ids - 1) % 20] + 0.2 * grey, 0.5 + grey / 2)


def meadow():
    """scikit-image's silhouette of a horse, with textures for its coat and the grass."""
    inside = np.pad(~data.horse(), ((40, 40), (56, 56)))
    height = len(inside)
    coat = (0.6 + data.gravel()[:height, :, None] / 320) * (135, 80, 45)
    grass = (0.45 + data.grass()[:height, :, None] / 230) * (115, 150, 70)
    return np.where(inside[..., None], coat, grass).astype(np.uint8)


def framed(image, window):
    x0, y0, x1, y1 = map(round, window)
    inside = np.zeros(image.shape[:2], bool)
    inside[max(y0, 0) : y1, max(x0, 0) : x1] = True
    frame = inside & ~ndimage.binary_erosion(inside, iterations=3)
    return np.where(frame[..., None], np.uint8([0, 114, 255]), np.atleast_3d(image))


@picture
def boundaries():
    image, edges = halved(data.coffee()), ls.load("edges")
    soft, thin = edges.detect(image, thin=False), edges.detect(image)
    return {"Image": image, "Soft map": ink(soft), "Thinned map": ink(thin)}


@picture
def classes():
    image = data.immunohistochemistry()[:384, :384]
    strokes = np.zeros(image.shape[:2], np.uint8)
    for value, stain in enumerate(np.moveaxis(color.rgb2hed(image), 2, 0)[[2, 0]], 1):
        # A few dots where each stain is strong, and where there is none.
        smooth = ndimage.gaussian_filter(stain, 3)
        strokes[tuple(feature.peak_local_max(smooth, 25, num_peaks=12).T)] = value
    pale = ndimage.gaussian_filter(image.mean(axis=2), 3)
    strokes[tuple(feature.peak_local_max(pale, 25, num_peaks=12).T)] = 3
    strokes = segmentation.expand_labels(strokes, 4)
    found = ls.SemanticSegmenter(unlabelled=0).fit([image], [strokes]).segment(image)
    return {"Image": image, "Dots": tinted(image, strokes), "Classes": tinted(image, found)}


@picture
def bel():
    image = halved(data.astronaut())
    names = "edges-paper", "edges-fast", "edges"
    return {"Image": image} | {name: ink(ls.load(name).detect(image)) for name in names}


@picture
def baselines():
    image = halved(data.astronaut())
    methods = {"Sobel": ls.Sobel(), "Canny": ls.Canny(), "pb-lite": ls.PbLite()}
    methods |= {"Multiscale Pb": ls.load("pb"), "gPb": ls.load("gpb")}
    return {name: ink(method.detect(image)) for name, method in methods.items()}


@picture
def backbones():
    image, names = halved(data.coffee()), ("edges", "edges-deep")
    return {"Image": image} | {name: ink(ls.load(name).detect(image)) for name in names}


@picture
def regions():
    image = halved(data.coffee())
    hierarchy = ls.segment_regions(ls.load("edges").detect(image, thin=False))
    panels = {"Closed boundaries": ink(hierarchy.boundaries)}
    for threshold in 0.1, 0.3:
        labels = hierarchy.labels(threshold)
        means = color.label2rgb(labels, image, kind="avg").astype(np.uint8)
        panels[f"Regions at {threshold}"] = segmentation.mark_boundaries(means, labels, (1, 1, 1))
    return panels


@picture
def training():
    ran = tutorial("training")
    images, labels, model = ran.images, ran.labels, ran.bel
    return {
        "A training image": images[0],
        "Its label": ink(labels[0]),
        "A new image": images[5],
        "Canny": ink(ls.Canny().detect(images[5])),
        "BEL, from four images": ink(model.detect(images[5])),
    }


@picture
def objects():
    image, window, horse = data.camera(), (2, 60, 330, 510), meadow()
    person = ls.load("pedestrian").segment(image, window)
    return {
        "An image and a window": framed(image, window),
        "pedestrian": draw_overlay(image, person),
        "horse, with no window": draw_overlay(horse, ls.load("horse").segment(horse)),
    }


def found_objects(model, image):
    """An image with each object that a model finds tinted, and its window drawn."""
    found = model.find(image)
    picture = draw_overlay(image, sum(k * one.mask for k, one in enumerate(found, 1)))
    for one in found:
        picture = framed(picture, one.window)
    return picture, " and ".join(f"{one.score:.2f}" for one in found)


@picture
def finding():
    image, horses = pasture(), np.hstack([meadow()[:, 40:-40], meadow()[:, -41:39:-1]])
    cows, score = found_objects(ls.load("cow"), image)
    pair, scores = found_objects(ls.load("horse"), horses)
    return {"A photograph": image, f"cow: {score}": cows, f"horse: {scores}": pair}


@picture
def finding_own():
    names = {}
    page = (FOLDER.parent / "tutorials" / "finding.md").read_text("utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    found, scores = found_objects(names["model"], names["image"])
    taught = draw_overlay(*names["scene"](0))
    return {"A training image": taught, "A new image": names["image"], f"Found: {scores}": found}


@picture
def nicrf():
    image, window = data.camera(), (2, 60, 330, 510)
    found = ls.load("pedestrian").analyze(image, window)
    return {
        "The given window": framed(image, window),
        "Unary": 1 / (1 + np.exp(-found.unary)),
        "Marginals": found.marginals,
        "Mask": draw_overlay(image, found.mask),
    }


CUP = 170, 15, 412, 310


def cut_out(image, mask):
    return np.where(mask[..., None], image, np.uint8([150, 200, 230]))


@picture
def any_object():
    image, model = data.coffee(), ls.load("object")
    roi, parts = model.unaries_.crop_grid.roi(CUP), model.unaries_
    crop = roi.crop(image)
    guess = parts.start.log_odds(crop, edge_plane(parts.detector, crop), roi.inside(image.shape))
    return {
        "An image and a window": framed(image, CUP),
        "The network's guess": 1 / (1 + np.exp(-guess)),
        "object": cut_out(image, model.segment(image, CUP)),
    }


@picture
def corrections():
    image, model = data.coffee(), ls.load("object")
    marks = np.zeros(image.shape[:2], np.uint8)
    marks[250:320, 355:361] = marks[285:291, 330:385] = 2
    drawn = image.copy()
    drawn[marks == 2] = 0, 114, 255
    corrected = ls.segment_from_seeds(image, marks, start=model, window=CUP)
    return {
        "object": cut_out(image, model.segment(image, CUP)),
        "Two strokes of background": drawn,
        "Corrected": cut_out(image, corrected),
    }


@picture
def objcut():
    image = meadow()
    found = ls.load("horse").analyze(image)
    return {
        "Image": image,
        "A sampled pose": tinted(image, found.samples[0].part_map + 1),
        "Mask": draw_overlay(image, found.mask),
    }


@picture
def pictorial_structures():
    *known, new = make_walkers(9, size=(90, 130), n_frames=1)
    model = PictorialStructure.from_masks([w.frames[0] for w in known], [w.masks[0] for w in known])
    image, drawn = new.frames[0], model.draw().part_map + 1
    return {
        "The learned parts": tinted(np.full(drawn.shape, 255), drawn),
        "A new image": image,
        "The most probable pose": tinted(image, model.propose(image).best().part_map + 1),
    }


@picture
def objcut_video():
    figures = figures_from_videos([make_walkers(1, n_frames=12)[0].frames])
    panels = {}
    for figure in figures[0], figures[len(figures) // 2]:
        panels[f"Frame {figure.frame}"] = figure.image
        panels[f"Parts found in frame {figure.frame}"] = tinted(figure.image, figure.part_map + 1)
    return panels


@picture
def seeds():
    image = meadow()
    marks = np.zeros(image.shape[:2], np.uint8)
    marks[165:173, 170:300], marks[20:28, 60:300] = 1, 2
    drawn = image.copy()
    drawn[marks == 1], drawn[marks == 2] = (0, 255, 0), (255, 0, 0)
    return {
        "Seeds: green object, red background": drawn,
        "Mask": draw_overlay(image, ls.segment_from_seeds(image, marks)),
    }


@picture
def occlusions():
    left, right = data.stereo_motorcycle()[:2]
    found = ls.load("occlusions").analyze([left, right], reference=0)
    return {
        "Flow, less the camera's": -found.flow[..., 1],
        "Occlusion boundaries": ink(found.boundaries),
        "Arrows point to the front": draw_occlusions(left, found.boundaries, found.front),
    }


@picture
def video():
    frames = make_layered_clips(1, size=160)[0].frames
    image, found = frames[2], ls.load("occlusions").analyze(frames, reference=2)
    return {
        "Frame 2 of 5": image,
        "All edges": ink(ls.load("edges").detect(image)),
        "Occlusions only": draw_occlusions(image, found.boundaries, found.front),
        "The best object": draw_overlay(image, ls.discover_objects(frames, reference=2)[0].mask),
    }


@picture
def occlusion_paper():
    *train, test = make_layered_clips(5)
    panels = {"The reference frame": test.frames[test.reference], "Truth": ink(test.boundaries)}
    for cues in "appearance", "both":
        detector = ls.OcclusionDetector.paper(cues=cues)
        detector.fit([scene.clip for scene in train], [scene.boundaries for scene in train])
        panels[f'cues="{cues}"'] = ink(detector.detect(test.clip))
    return panels


@picture
def trimaps():
    frames = make_layered_clips(1, size=160)[0].frames
    image, found = frames[2], ls.load("occlusions").analyze(frames, 2)
    trimap = grouping.make_trimap(found.boundaries, found.front)
    return {
        "Image": image,
        "Occlusion boundaries": ink(found.boundaries),
        "Tri-map; blue is background": tinted(image, trimap + 1),
        "Cut out": draw_overlay(image, grouping.cut_out(image, trimap, found.boundaries)),
    }


@picture
def classifiers():
    points, classes = make_circles(2000, noise=0.12, factor=0.5, random_state=0)
    classes ^= points[:, 0] > points[:, 1]
    grid = np.moveaxis(np.mgrid[-1.4:1.4:140j, -1.4:1.4:140j], 0, 2).reshape(-1, 2)
    samples = np.full((140, 140), 0.5)
    samples[*np.clip((points.T + 1.4) * 50, 0, 139).astype(int)] = classes
    maps = {"Training samples": samples}
    for name in "AdaBoost", "Cascade", "ProbabilisticBoostingTree", "GradientBoosting":
        model = getattr(boosting, name)(random_state=0).fit(points, classes)
        maps[name] = model.predict_proba(grid)[:, 1].reshape(140, 140)
    return {name: matplotlib.colormaps["RdBu"](0.1 + 0.8 * one) for name, one in maps.items()}


@picture
def smoothing():
    image, inside = halved(meadow()), np.pad(~data.horse(), ((40, 40), (56, 56)))[::2, ::2]
    noisy = 0.1 + 0.2 * inside + np.random.default_rng(0).uniform(0, 0.6, inside.shape)
    return {
        "Image": image,
        "A noisy map, cut at 0.5": noisy > 0.5,
        "After belief propagation": inference.smooth_probabilities(noisy, image) > 0.5,
    }


@picture
def matching():
    (image,), (truth,) = make_shapes(1, random_state=1)
    predicted = ls.load("edges-fast").detect(image) >= 0.2
    match = metrics.match_boundaries(predicted, truth)
    verdicts = np.ones((*truth.shape, 3))
    verdicts[(truth > 0) & ~match.truth] = 0, 0.45, 1
    verdicts[predicted] = 0.9, 0.3, 0
    verdicts[match.predicted] = 0
    return {
        "Image": image,
        "Truth": ink(truth),
        "Orange is false, and blue is missed": verdicts,
    }


@picture
def comparing():
    return tutorial("comparing").plots["curves"]


@picture
def paper():
    return tutorial("paper").plots["figure"]


@picture
def own_view():
    ran = tutorial("own-view")
    image = ran.images[6]
    return {
        "A new image": image,
        "One plane of the view": ran.differences(image)[..., 0],
        "From grey alone": ink(ran.plain.detect(image)),
        "From grey and the view": ink(ran.mine.detect(image)),
    }


@picture
def own_features():
    return tutorial("own-view").plots["features"]


@picture
def own_booster():
    ran = tutorial("own-booster")
    maps = {name: ink(model.detect(ran.images[3])) for name, model in ran.models.items()}
    return {"A new image": ran.images[3]} | maps


@picture
def own_method():
    ran = tutorial("own-method")
    return {
        "Image": ran.images[0],
        "ColourGradient": ink(ran.boundaries),
        "NearColour, in two windows": draw_overlay(ran.coins, ran.instances),
    }


@picture
def views():
    image, names = halved(data.astronaut()), ("grey", "colour", "gradients", "gabor", "canny")
    return {name: features.compute_views(image, [name])[0] for name in names}


@picture
def gestalt():
    panels = {}
    for law in "parallelism", "modal":
        stimulus = make_gestalt(law, 1)[0]
        panels |= {f'"{law}"': stimulus.image, f'The label of "{law}"': ink(stimulus.label)}
    return panels


@picture
def strokes():
    page = tutorial("strokes")
    thick = ndimage.grey_dilation(page.strokes[0], 2)
    return {
        "Strokes": tinted(page.images[0], thick),
        "A new image": np.dstack([page.new] * 3),
        "Its classes": tinted(page.new, page.found),
        "Its truth": tinted(page.new, page.truth),
    }


@picture
def cells():
    page = tutorial("cells")
    return {
        "Nuclei": page.images[3],
        f"{page.found.max()} found": outlined(page.images[3], page.found),
        "A tissue": page.tissues[3],
        f"{page.cells.max()} cells": outlined(page.tissues[3], page.cells),
    }


@picture
def instances():
    images, ids = make_cells(4, 128, random_state=1)
    model = ls.InstanceSegmenter(effort=0.1).fit(images[:3], ids[:3])
    image = transform.rescale(images[3][:88, :88], 1.5, preserve_range=True).astype(np.uint8)
    zones, colours = model.segment_proba(image), [[0, 0.8, 0.5], [0, 0.4, 0.7], [1, 0.5, 0]]
    return {
        "Image": image,
        "Core, rim and contact": (zones[..., 1:] @ colours).clip(0, 1),
        "Fragments": outlined(image, find_fragments(zones)[0]),
        "Objects": outlined(image, model.segment(image)),
    }


def outlined(image, ids):
    return tinted(image, ids) * ~segmentation.find_boundaries(ids, mode="inner")[..., None]


def save_demo(path):
    with TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "learnseg", "demo", "-o", folder, "-j1"], check=True)
        save_small(rgb(Path(folder, "demo.png")), path, 1300)


if __name__ == "__main__":
    for name in sys.argv[1:] or [*PICTURES, "demo"]:
        path = FOLDER / f"{name}.jpg"
        if name == "demo":
            save_demo(path)
        else:
            save_row(PICTURES[name](), path)
        print(path.name, flush=True)
