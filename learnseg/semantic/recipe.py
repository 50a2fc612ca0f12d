"""The settings of training. They are the same for all images, and users choose none of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """How to train. Amounts are those of the last stage; each earlier one gets `early_share`."""

    n_stages: int = 3
    early_share: float = 0.6
    # The pixels of all copies, those that are sampled from them, and the steps of descent.
    n_pixels: float = 8e6
    n_rows: float = 150_000
    n_steps: float = 5000
    widths: tuple[int, ...] = (64, 32)

    # Each octave's filters count this much less than the one before's.
    falloff: float = 0.6
    context_falloff: float = 0.85
    input_noise: float = 0.3
    shrinkage: float = 1.0

    # Classes are sampled by their frequency to the power of one less this.
    balance: float = 0.5
    border_share: float = 0.3

    zoom: float = 0.25
    turned_share: float = 0.5
    blurred_share: float = 0.25
    noise: float = 0.3
    lighting: float = 1.0
    tint: float = 0.15


FROM_MASKS = Recipe()
FROM_STROKES = Recipe(n_stages=1, n_pixels=4e6, n_rows=40_000, n_steps=1000, border_share=0)
