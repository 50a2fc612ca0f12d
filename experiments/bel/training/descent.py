"""The layers of learnseg.pixels.network.py in torch, and the descent that trains them."""

import time
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

WIDTHS = (16, 32, 64, 96)
# The residual blocks at each level, on the way down and on the way up.
BLOCKS = {"down": (0, 1, 1, 2), "up": (0, 1, 1)}
BATCH, RATE, DECAY = 8, 6e-3, 0.05
# Lines are rare, and the benchmark rewards those that only some annotators drew.
LINE_WEIGHT = 3.0


class Layer(nn.Module):
    """A convolution and a batch normalisation. The kernel is a matrix, as Muon wants it."""

    def __init__(self, before, after, side=3, stride=1, gain=1.0):
        super().__init__()
        self.shape, self.stride = (after, side, side, before), stride
        self.kernel = nn.Parameter(torch.randn(after, side**2 * before) / side / before**0.5)
        self.norm = nn.BatchNorm2d(after, momentum=0.02)
        nn.init.constant_(self.norm.weight, gain)

    def forward(self, x):
        kernel = self.kernel.view(self.shape).permute(0, 3, 1, 2).to(x.dtype)
        return self.norm(functional.conv2d(x, kernel, None, self.stride, self.shape[1] // 2))

    @torch.no_grad()
    def folded(self):
        """Return a (side, side, inputs, outputs) kernel and a bias that hold the normalisation."""
        gain = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        kernel = self.kernel.view(self.shape).permute(1, 2, 3, 0) * gain
        return kernel.numpy(), (self.norm.bias - gain * self.norm.running_mean).numpy()


class Network(nn.Module):
    def __init__(self, widths=WIDTHS, blocks=BLOCKS):
        super().__init__()
        self.n_levels, first = len(widths), widths[0]
        layers = {"down0": Layer(12, first), "lines": Layer(first, first)}
        layers["output"] = Layer(first, 4, side=1)
        nn.init.constant_(layers["output"].norm.bias, -2.0)
        for level, (finer, coarser) in enumerate(pairwise(widths)):
            layers[f"down{level + 1}"] = Layer(finer, coarser, stride=2)
            layers[f"up{level}"] = Layer(coarser, finer, side=1, gain=0.5)
        for way, counts in blocks.items():
            for level, (width, count) in enumerate(zip(widths, counts, strict=False)):
                for block in range(count):
                    layers[f"{way}{level}_{block}a"] = Layer(width, width)
                    layers[f"{way}{level}_{block}b"] = Layer(width, width, gain=0.3)
        self.layers = nn.ModuleDict(layers)

    def forward(self, x):
        layers, skips = self.layers, []
        for level in range(self.n_levels):
            x = self._blocks(f"down{level}", layers[f"down{level}"](x).relu_())
            skips.append(x)
        for level, skip in reversed(list(enumerate(skips[:-1]))):
            coarse = functional.interpolate(layers[f"up{level}"](x), scale_factor=2)
            x = self._blocks(f"up{level}", coarse.add_(skip))
        return layers["output"](layers["lines"](x).relu_())

    def _blocks(self, name, x):
        block = 0
        while f"{name}_{block}a" in self.layers:
            first, second = (self.layers[f"{name}_{block}{half}"] for half in "ab")
            x, block = second(first(x).relu_()).add_(x).relu_(), block + 1
        return x


def descend(network, draw, n_steps, rate=RATE):
    """Train on what `draw(count)` gives: cells' inputs and targets, as (n, h, w, C) arrays."""
    kernels = [one for one in network.parameters() if one.ndim == 2]
    others = [one for one in network.parameters() if one.ndim == 1]
    muon = torch.optim.Muon(kernels, rate, DECAY, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    adam, losses = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True), []
    network.train()
    for step in range(1, n_steps + 1):
        inputs, targets = (torch.from_numpy(one).permute(0, 3, 1, 2) for one in draw(BATCH))
        log_odds, weights = network(inputs.bfloat16()).float(), 1 + (LINE_WEIGHT - 1) * targets
        loss = functional.binary_cross_entropy_with_logits(
            log_odds, LINE_WEIGHT * targets / weights, weights
        )
        network.zero_grad()
        loss.backward()
        now = rate * min(step / 30, 1, (1.002 - step / n_steps) / 0.7)
        muon.param_groups[0]["lr"], adam.param_groups[0]["lr"] = now, 2 * now
        muon.step()
        adam.step()
        losses.append(loss.item())
        if step % 500 == 0:
            print(f"Step {step}: loss {sum(losses[-500:]) / 500:.4f}, {time.process_time():.0f} s")
    return network.eval()
