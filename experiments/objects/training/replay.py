"""Train on a stream of crops. A crop takes long to make, so each serves several steps."""

import torch

from experiments.objects.training.crops import UNIT
from experiments.objects.training.descent import descend
from learnseg._parallel import thread_map
from learnseg.nicrf.network import MIRRORED

# The crops of a step; after how many steps new ones are made, and how many; and how many are kept.
BATCH, PERIOD, FRESH, KEPT = 32, 32, 128, 13_952


class Replay:
    """Called with a count, it draws from the latest crops, and mirrors and tints them."""

    def __init__(self, crops, fresh, n_jobs):
        self.crops, self.fresh, self.n_jobs, self.n_draws, self.n_made = crops, fresh, n_jobs, 0, 0
        self.stores = [torch.tensor(one).new_empty(KEPT, *one.shape) for one in crops(0)]

    def __call__(self, count):
        if self.n_draws % PERIOD == 0:
            numbers = range(self.n_made, self.n_made + self.fresh)
            for crop in thread_map(self.crops, numbers, self.n_jobs):
                for store, one in zip(self.stores, crop, strict=True):
                    store[self.n_made % KEPT] = torch.from_numpy(one)
                self.n_made += 1
        self.n_draws += 1
        chosen = torch.randint(min(self.n_made, KEPT), (count,))
        planes, masks = (store[chosen] for store in self.stores)
        planes[::2], masks[::2] = planes[::2].flip(2)[..., MIRRORED], masks[::2].flip(2)
        gains = torch.full((count, 1, 1, len(MIRRORED)), float(UNIT))
        gains[..., :12] *= 1 + 0.1 * torch.randn(count, 1, 1, 3).repeat(1, 1, 1, 4)
        return planes * gains, masks[..., None] / 255


def trained_on(run, crops, n_steps, start, rate):
    """Train the network that `start(planes)` gives, and return its layers."""
    torch.set_num_threads(run.jobs)
    torch.manual_seed(0)
    n_steps, batch, fresh = (2, 4, 8) if run.quick else (n_steps, BATCH, FRESH)
    draw = Replay(crops, fresh, run.jobs)
    return descend(start(draw(batch)[0]), draw, n_steps, rate, batch).folded()
