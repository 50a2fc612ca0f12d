"""Integral images, which give the sum over any box from its four corners."""

from dataclasses import dataclass

import numpy as np

from learnseg._jit import kernel
from learnseg._parallel import shares, thread_each


@dataclass(frozen=True)
class IntegralImages:
    """The running sums of views that were first mirrored outward by `margin` pixels.

    `sums[v, r, c]` adds up the padded view `v` above row `r` and left of column `c`. It is uint32
    and may wrap around, which leaves the sum over any box of under 8 million pixels exact.
    """

    sums: np.ndarray
    margin: int

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the views before padding."""
        padding = 2 * self.margin + 1
        return self.sums.shape[1] - padding, self.sums.shape[2] - padding


def integral_images(views: np.ndarray, margin: int = 25, n_jobs: int | None = 1) -> IntegralImages:
    """Integrate uint8 views of shape `(n_views, H, W)`, or one of shape `(H, W)`.

    `margin` must be at least half the size of the patches that will be read.

    Examples
    --------
    >>> integral_images(np.ones((2, 3), np.uint8), margin=0).sums[0, -1].tolist()
    [0, 2, 4, 6]
    """
    views = np.asarray(views)
    if views.dtype != np.uint8 or views.ndim not in (2, 3) or not views.size:
        raise ValueError(
            "Views must be a uint8 array of shape (n_views, H, W), as compute_views returns; "
            f"got {views.dtype} of shape {views.shape}."
        )
    views = views.reshape(-1, *views.shape[-2:])
    _, height, width = views.shape
    sums = np.empty((len(views), height + 2 * margin + 1, width + 2 * margin + 1), np.uint32)

    def integrate(share: slice) -> None:
        for view, view_sums in zip(views[share], sums[share], strict=True):
            _integrate(np.pad(view, margin, "symmetric"), view_sums)

    thread_each(integrate, shares(len(views), n_jobs), n_jobs)
    return IntegralImages(sums, margin)


@kernel
def _integrate(view: np.ndarray, sums: np.ndarray) -> None:
    sums[0] = 0
    sums[:, 0] = 0
    for row in range(len(view)):
        values, above, here = view[row], sums[row, 1:], sums[row + 1, 1:]
        running = 0
        for column in range(len(values)):
            running += values[column]
            here[column] = above[column] + running
