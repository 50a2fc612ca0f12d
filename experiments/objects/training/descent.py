"""The layers of learnseg/features/unet.py in torch, and the descent that trains them."""

import time
from collections import defaultdict
from functools import partial
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from learnseg.features.unet import N_LEVELS, N_PLANES, Convolution

WIDTHS, CLUSTERS = (16, 24, 40, 64, 64), (8, 16, 16, 16)
BATCH, RATE, DECAY = 16, 8e-3, 0.05
# The kernels' spread at which the rate suits them. Batch normalisation makes up for it.
SPREAD = 0.1


class Network(nn.Module):
    """Named convolutions, each with a batch normalisation that `folded` merges into it."""

    def __init__(self):
        super().__init__()
        shapes = {"outline": (WIDTHS[0], WIDTHS[0], 3), "output": (WIDTHS[0], 4, 1)}
        for level, (before, width) in enumerate(pairwise((N_PLANES, *WIDTHS))):
            shapes[f"down{level}"] = before, width, 3
            if level < N_LEVELS - 1:
                shapes[f"up{level}"] = WIDTHS[level + 1], width, 1
                shapes[f"clusters{level}"] = width, CLUSTERS[level], 1
                shapes[f"alike{level}"] = width, width, 1
            if 0 < level < N_LEVELS - 1:
                names = (f"{way}{level}_{half}" for way in ("down", "up") for half in "ab")
                shapes |= dict.fromkeys(names, (width, width, 3))
        self.layers = nn.ModuleDict()
        for name, (before, after, side) in shapes.items():
            stride = 2 if name[:-1] == "down" else 1
            convolution = nn.Conv2d(before, after, side, stride, side // 2, bias=False)
            self.layers[name] = nn.Sequential(convolution, nn.BatchNorm2d(after))
            gain = {"clus": 2.0, "outp": 2.0, "alik": 0.3}.get(name[:4], 1.0)
            nn.init.constant_(self.layers[name][1].weight, 0.2 if name.endswith("_b") else gain)

    def forward(self, x):
        layers, skips = self.layers, []
        for level in range(N_LEVELS):
            x = self._block(f"down{level}", layers[f"down{level}"](x).relu())
            skips.append(x)
        for level, skip in reversed(list(enumerate(skips[:-1]))):
            coarse = layers[f"up{level}"](x)
            x = skip + functional.interpolate(coarse, scale_factor=2, mode="bilinear")
            pooled = pool_alike(x, layers[f"clusters{level}"](skip))
            x = self._block(f"up{level}", (x + layers[f"alike{level}"](pooled)).relu())
        return functional.pixel_shuffle(layers["output"](layers["outline"](x).relu()), 2)

    def _block(self, name, x):
        if f"{name}_a" not in self.layers:
            return x
        return (x + self.layers[f"{name}_b"](self.layers[f"{name}_a"](x).relu())).relu()

    @torch.no_grad()
    def folded(self):
        """Return the layers as learnseg runs them."""
        layers = {}
        for name, (convolution, norm) in self.layers.items():
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            kernel = convolution.weight.permute(2, 3, 1, 0) * gain
            bias = norm.bias - gain * norm.running_mean
            layers[name] = Convolution.of(kernel.contiguous().numpy(), bias.numpy())
        return layers


@torch.no_grad()
def unfolded(layers, planes):
    """Return a torch network that gives what `layers` do, on a batch of `planes`."""

    def restore(gain, bias, norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.weight[:], norm.bias[:] = gain * (variance + norm.eps).sqrt(), bias + gain * mean

    network, hooks = Network(), []
    for name, (convolution, norm) in network.layers.items():
        kernel = torch.tensor(layers[name].kernel * layers[name].scales)
        gain = kernel.square().mean((0, 1, 2)).sqrt() / SPREAD + 1e-9
        convolution.weight[:] = (kernel / gain).permute(3, 2, 0, 1)
        hook = partial(restore, gain, torch.tensor(layers[name].bias))
        hooks.append(norm.register_forward_pre_hook(hook))
    network(torch.from_numpy(planes).permute(0, 3, 1, 2))
    for hook in hooks:
        hook.remove()
    return network


def pool_alike(values, scores):
    """Give each place the mean values of the clusters that it belongs to."""
    n, _, height, width = values.shape
    values, scores = (one.permute(0, 2, 3, 1).flatten(1, 2) for one in (values, scores))
    shares = scores.softmax(2, dtype=values.dtype)
    means = shares.mT @ values / (shares.sum(1)[..., None] + 1)
    return (shares @ means).view(n, height, width, -1).permute(0, 3, 1, 2)


class Muon:
    """Momentum whose steps are made orthogonal (K. Jordan et al., 2024), for the kernels."""

    def __init__(self, kernels):
        self.groups = defaultdict(list)
        for one in kernels:
            self.groups[one.shape].append(one)
        self.momenta = dict.fromkeys(self.groups, 0)

    @torch.no_grad()
    def step(self, rate):
        for shape, kernels in self.groups.items():
            slopes = torch.stack([one.grad for one in kernels]).flatten(2)
            self.momenta[shape] = 0.95 * self.momenta[shape] + slopes
            move = slopes + 0.95 * self.momenta[shape]
            move = move / (move.norm(dim=(1, 2), keepdim=True) + 1e-9)
            for _ in range(5):
                gram = move @ move.mT
                terms = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                move = torch.baddbmm(move, terms, move, beta=3.4445)
            size = 0.2 * rate * max(move.shape[1:]) ** 0.5
            for one, own in zip(kernels, move.reshape(-1, *shape), strict=True):
                one.mul_(1 - rate * DECAY).sub_(own, alpha=size)


def descend(draw, n_steps, start=None, top_rate=RATE, batch=BATCH):
    """Train a network on what `draw(count)` gives: planes and masks, as (n, H, W, C) arrays.

    The fourth plane from the last says which pixels count.
    """
    torch.manual_seed(0)
    network = (start or Network()).to(memory_format=torch.channels_last)
    muon = Muon(one for one in network.parameters() if one.ndim == 4)
    others = [one for one in network.parameters() if one.ndim == 1]
    adam, losses = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True), []
    for step in range(1, n_steps + 1):
        planes, masks = (torch.from_numpy(one).permute(0, 3, 1, 2) for one in draw(batch))
        log_odds, inside = network(planes), planes[:, -4:-3]
        found = log_odds.sigmoid() * inside
        shared = (found * masks).sum((1, 2, 3))
        overlap = (shared + 1) / ((found + masks).sum((1, 2, 3)) - shared + 1)
        entropy = functional.binary_cross_entropy_with_logits(log_odds, masks, inside)
        loss = 3 * entropy + 1 - overlap.mean()
        network.zero_grad()
        loss.backward()
        rate = top_rate * min(step / 30, 1, (1.002 - step / n_steps) / 0.8)
        muon.step(rate)
        adam.param_groups[0]["lr"] = 2 * rate
        adam.step()
        losses.append(loss.item())
        if step % 250 == 0:
            print(f"Step {step}: loss {sum(losses[-250:]) / 250:.3f}, {time.process_time():.0f} s")
    return network.eval()
