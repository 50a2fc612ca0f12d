"""The layers of learnseg/features/unet.py in torch, and the descent that trains them."""

import time
from collections import defaultdict
from functools import partial
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from learnseg.features.convolution import IntegerConvolution

RATE, DECAY, KIND_WEIGHT = 8e-3, 0.05, 0.5
# The kernels' spread at which the rate suits them. Batch normalisation makes up for it.
SPREAD = 0.1


class Network(nn.Module):
    """Named convolutions, each with a batch normalisation that `folded` merges into it.

    `shapes` gives each one's inputs, outputs and side. With a `kind_level`, it also tells from that
    level's features whether the window holds an object of a class.
    """

    def __init__(self, shapes, kind_level=None):
        super().__init__()
        torch.manual_seed(0)
        self.n_levels, self.kind_level = sum(name[:-1] == "down" for name in shapes), kind_level
        if kind_level is not None:
            width = shapes[f"down{kind_level}"][1]
            shapes = shapes | {"kind_a": (width, 48, 3), "kind_b": (48, 48, 3), "kind": (48, 1, 1)}
        self.layers = nn.ModuleDict()
        for name, (before, after, side) in shapes.items():
            step = 2 if name[:-1] in ("down", "kind_") else 1
            convolution = nn.Conv2d(before, after, side, step, side // 2, bias=False)
            self.layers[name] = nn.Sequential(convolution, nn.BatchNorm2d(after))
            gain = {"clus": 2.0, "outp": 2.0, "alik": 0.3}.get(name[:4], 1.0)
            closing = name.endswith("_b") and name != "kind_b"
            nn.init.constant_(self.layers[name][1].weight, 0.2 if closing else gain)
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        """Return the log-odds of the pixels, and those of the class or None."""
        layers, maps, kind = self.layers, [], None
        for level in range(self.n_levels):
            x = self._block(f"down{level}", layers[f"down{level}"](x).relu())
            maps.append(x)
        for level, skip in reversed(list(enumerate(maps[:-1]))):
            coarse = layers[f"up{level}"](x)
            x = skip + functional.interpolate(coarse, scale_factor=2, mode="bilinear")
            x = x + layers[f"alike{level}"](pool_alike(x, layers[f"clusters{level}"](skip)))
            maps[level] = x = self._block(f"up{level}", x.relu())
        if self.kind_level is not None:
            hidden = layers["kind_b"](layers["kind_a"](maps[self.kind_level]).relu()).relu()
            kind = layers["kind"](hidden).float().mean((1, 2, 3))
        quarters = layers["output"](layers["outline"](x).relu())
        return functional.pixel_shuffle(quarters, 2).float(), kind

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
            kernel = (convolution.weight.permute(2, 3, 1, 0) * gain).contiguous()
            bias = norm.bias - gain * norm.running_mean
            layers[name] = IntegerConvolution.of(kernel.numpy(), bias.numpy())
        return layers


def new_network(n_planes, widths, clusters):
    """Each level has a width, and all but the last a number of clusters."""
    shapes = {"outline": (widths[0], widths[0], 3), "output": (widths[0], 4, 1)}
    for level, (before, width) in enumerate(pairwise((n_planes, *widths))):
        shapes[f"down{level}"] = before, width, 3
        if level < len(clusters):
            shapes[f"up{level}"] = widths[level + 1], width, 1
            shapes[f"clusters{level}"] = width, clusters[level], 1
            shapes[f"alike{level}"] = width, width, 1
        if 0 < level < len(clusters):
            names = (f"{way}{level}_{half}" for way in ("down", "up") for half in "ab")
            shapes |= dict.fromkeys(names, (width, width, 3))
    return Network(shapes)


@torch.no_grad()
def unfolded(layers, kind_level, planes):
    """Return a torch network that gives what `layers` do, on a batch of `planes`."""

    def restore(gain, bias, norm, inputs):
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
        norm.weight[:], norm.bias[:] = gain * (variance + norm.eps).sqrt(), bias + gain * mean

    shapes = {name: (*one.kernel.shape[2:], len(one.kernel)) for name, one in layers.items()}
    network, hooks = Network(shapes, kind_level), []
    for name, layer in layers.items():
        convolution, norm = network.layers[name]
        kernel = torch.tensor(layer.kernel * layer.scales)
        gain = kernel.square().mean((0, 1, 2)).sqrt() / SPREAD + 1e-9
        convolution.weight[:] = (kernel / gain).permute(3, 2, 0, 1)
        hook = partial(restore, gain, torch.tensor(layer.bias))
        hooks.append(norm.register_forward_pre_hook(hook))
    network(planes.permute(0, 3, 1, 2))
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
    """Momentum whose steps are made orthogonal (K. Jordan et al., 2024), for the kernels.

    Kernels of one shape take their steps together, which is much quicker for small ones.
    """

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


def loss_of(network, planes, masks):
    """Cross-entropy and soft IoU. The fourth plane from the last says which pixels count."""
    planes, masks = (one.permute(0, 3, 1, 2) for one in (planes, masks))
    with torch.autocast("cpu", torch.bfloat16):
        log_odds, kind = network(planes)
    inside = planes[:, -4:-3]
    found = log_odds.sigmoid() * inside
    shared = (found * masks).sum((1, 2, 3))
    overlap = (shared + 1) / ((found + masks).sum((1, 2, 3)) - shared + 1)
    entropy = partial(functional.binary_cross_entropy_with_logits, reduction="none")
    losses = 3 * entropy(log_odds, masks, inside).mean((1, 2, 3)) + 1 - overlap
    if kind is not None:
        # An empty mask marks another class. The smoothing keeps the log-odds in a usable range.
        present = (masks.amax((1, 2, 3)) > 0).float()
        losses = present * losses + KIND_WEIGHT * entropy(kind, 0.002 + 0.996 * present)
    return losses.mean()


def descend(network, draw, n_steps, top_rate=RATE, batch=16):
    """Train on what `draw(count)` gives: planes and masks, as (n, H, W, C) arrays or tensors."""
    muon = Muon(one for one in network.parameters() if one.ndim == 4)
    others = [one for one in network.parameters() if one.ndim == 1]
    adam, losses = torch.optim.Adam(others, betas=(0.9, 0.99), fused=True), []
    for step in range(1, n_steps + 1):
        loss = loss_of(network, *map(torch.as_tensor, draw(batch)))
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
