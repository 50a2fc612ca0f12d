"""What people use today on a few labelled images: ilastik's kind of random forest, and a U-Net.

Both run on one thread. Trained U-Nets are kept in work/; delete them to train again.
"""

import time
from functools import partial
from itertools import pairwise

import numpy as np
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

from experiments.measuring import timed
from experiments.running import main
from learnseg.datasets.few_labels import FEW_LABEL_TASKS
from learnseg.metrics import evaluate_classes


class Peer:
    """Learns classes 0 to K − 1 from the pixels that `ignore` does not cover."""

    def segment(self, image):
        return self.segment_proba(image).argmax(axis=2).astype(np.uint8)

    def predict(self, images):
        return [self.segment(image) for image in images]


class Forest(Peer):
    """50 trees on scikit-image's multiscale features, σ 1 to 16, and 30,000 pixels."""

    def fit(self, images, labels, ignore):
        classes = _with_gaps(labels, ignore)
        labelled = np.flatnonzero(np.concatenate([one.ravel() >= 0 for one in classes]))
        chosen = np.zeros(sum(one.size for one in classes), bool)
        chosen[np.random.default_rng(0).permutation(labelled)[:30_000]] = True
        parts = np.split(chosen, np.cumsum([one.size for one in classes])[:-1])
        rows = [_features(image)[part] for image, part in zip(images, parts, strict=True)]
        wanted = np.concatenate([one.ravel() for one in classes])[chosen]
        self.trees_ = RandomForestClassifier(50, random_state=0).fit(np.concatenate(rows), wanted)
        return self

    def segment_proba(self, image):
        return self.trees_.predict_proba(_features(image)).reshape(*image.shape[:2], -1)


def _features(image):
    planes = np.atleast_3d(image).astype(np.float32) / 255
    found = multiscale_basic_features(planes, True, True, True, 1, 16, None, 1, channel_axis=-1)
    return found.reshape(-1, found.shape[2])


class UNet(Peer):
    """Four levels of 16 to 64 channels, trained from scratch for some processor seconds."""

    WIDTHS = 16, 32, 48, 64
    CROP, BATCH, RATE = 96, 8, 3e-3

    def __init__(self, seconds=60):
        self.seconds = seconds

    def fit(self, images, labels, ignore):
        import torch

        classes, rng = _with_gaps(labels, ignore), np.random.default_rng(0)
        images = [np.atleast_3d(image) for image in images]
        self.build(images[0].shape[2], max(one.max() for one in classes) + 1)
        optimiser = torch.optim.Adam(self.layers_.parameters(), self.RATE)
        start, self.steps_ = time.process_time(), 0
        while (done := (time.process_time() - start) / self.seconds) < 1:
            optimiser.param_groups[0]["lr"] = self.RATE * min(1, 2 * (1 - done))
            crops, wanted = map(np.stack, zip(*self._batch(images, classes, rng), strict=True))
            loss = torch.nn.functional.cross_entropy(
                self._logits(crops), torch.from_numpy(wanted).long(), ignore_index=-1
            )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            self.steps_ += 1
        self.layers_.eval()
        return self

    def build(self, n_channels, n_classes):
        """Make the untrained layers. These predict as quickly as trained ones."""
        import torch
        from torch import nn

        def block(inputs, outputs):
            steps = []
            for before in inputs, outputs:
                steps += (
                    nn.Conv2d(before, outputs, 3, padding=1, bias=False),
                    nn.BatchNorm2d(outputs),
                )
                steps.append(nn.ReLU(inplace=True))
            return nn.Sequential(*steps)

        torch.set_num_threads(1)
        torch.manual_seed(0)
        down = [block(*pair) for pair in pairwise([n_channels, *self.WIDTHS])]
        up = [block(deep + wide, wide) for deep, wide in pairwise(self.WIDTHS[::-1])]
        parts = {"down": nn.ModuleList(down), "up": nn.ModuleList(up)}
        parts["head"] = nn.Conv2d(self.WIDTHS[0], int(n_classes), 1)
        self.layers_ = nn.ModuleDict(parts).to(memory_format=torch.channels_last)
        return self

    def segment_proba(self, image):
        import torch

        height, width = image.shape[:2]
        padded = np.pad(np.atleast_3d(image), ((0, -height % 8), (0, -width % 8), (0, 0)), "edge")
        with torch.inference_mode():
            found = self._logits(padded[None])[0].softmax(0).permute(1, 2, 0)
        return found.numpy()[:height, :width]

    def _batch(self, images, classes, rng):
        side = min(self.CROP, *(min(one.shape) // 8 * 8 for one in classes))
        for index in rng.integers(len(images), size=self.BATCH):
            top, left = rng.integers(np.subtract(classes[index].shape, side - 1))
            down, across = rng.choice([1, -1], 2)
            crop, wanted = (
                one[top : top + side, left : left + side][::down, ::across]
                for one in (images[index], classes[index])
            )
            yield crop * rng.uniform(0.7, 1.3), wanted

    def _logits(self, images):
        import torch
        from torch.nn.functional import interpolate, max_pool2d

        planes = torch.from_numpy(images.astype(np.float32) / 128 - 1).permute(0, 3, 1, 2)
        skips = []
        for block in self.layers_["down"]:
            planes = block(max_pool2d(planes, 2) if skips else planes)
            skips.append(planes)
        for block, skip in zip(self.layers_["up"], skips[-2::-1], strict=True):
            planes = block(torch.cat([interpolate(planes, scale_factor=2), skip], 1))
        return self.layers_["head"](planes)


def _with_gaps(labels, ignore):
    """The classes, with −1 where they are not known."""
    pairs = zip(labels, ignore, strict=True)
    return [np.where(False if gap is None else gap, -1, one.astype(np.int16)) for one, gap in pairs]


def trained_unet(run, task):
    """The task's U-Net: the one kept in the run's work folder, or else a new one."""
    run.need("deep")
    import torch

    train, file = run.data(task, "train"), run.work / "unets" / f"{task}.pt"
    unet = UNet(1 if run.quick else 60)
    if not file.exists():
        unet.fit(train.images, train.labels, train.ignore)
        print(f"{task}: the U-Net made {unet.steps_} steps")
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(unet.layers_.state_dict(), file)
    weights = torch.load(file, weights_only=True)
    unet.build(weights["down.0.0.weight"].shape[1], len(weights["head.bias"]))
    unet.layers_.load_state_dict(weights)
    unet.layers_.eval()
    return unet


def trained_forest(run, task, split="train"):
    train = run.data(task, split)
    return Forest().fit(train.images, train.labels, train.ignore)


def scores(label, name, train, run):
    """One row: the IoU on each test split, and processor seconds."""
    run.one_thread()
    row, fits, seconds, pixels = {}, [], 0, 0
    for task in FEW_LABEL_TASKS:
        peer, spent = timed(train, run, task, clock=time.process_time)
        fits.append(getattr(peer, "seconds", spent))
        test = run.data(task, "test")
        images = list(test.images)
        peer.segment(images[0])
        maps, spent = timed(peer.predict, images, clock=time.process_time)
        seconds, pixels = seconds + spent, pixels + sum(one.size for one in maps)
        row[task.removeprefix("few-")] = evaluate_classes(maps, test.labels, ignore=test.ignore).iou
    row["Mean"] = np.mean(list(row.values()))
    row |= {"Mean seconds to fit": np.mean(fits), "Seconds a megapixel": 1e6 * seconds / pixels}
    run.record(f"few_labels/peers.{name}", {label: row})


PEERS = {
    "forest": ("Masks: forest", trained_forest),
    "strokes": ("Strokes: forest", partial(trained_forest, split="strokes")),
    "unet": ("Masks: U-Net", trained_unet),
}

if __name__ == "__main__":
    main(__doc__, {name: partial(scores, label, name, fit) for name, (label, fit) in PEERS.items()})
