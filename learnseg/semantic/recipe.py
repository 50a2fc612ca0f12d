"""The settings of training. They were chosen on validation images, and users choose none."""

from dataclasses import dataclass, replace
from typing import Literal

# Colours tell most pixels' classes if a rule errs on fewer than the first share, and all of them if
# on fewer than the second.
_SELDOM, _HARDLY_EVER = 0.1, 0.03

# What the images' orientation tells: nothing, where classes lie, or what they are.
Bearing = Literal["any", "upright", "fixed"]
_TURNS = {"any": 1, "upright": 0.2, "fixed": 0}


@dataclass(frozen=True)
class Colours:
    """What the pixels' colours tell of their classes.

    Attributes
    ----------
    error : float
        That of a rule which reads only colour.
    bears : float
        The share of the usual relighting under which that rule still works.
    gap : float
        The distance between the closest classes, in deviations of all colours.
    """

    error: float
    bears: float
    gap: float


@dataclass(frozen=True)
class Recipe:
    """How to train. Amounts are those of the last stage; each earlier one gets `early_share`."""

    n_stages: int = 3
    early_share: float = 0.6
    # The pixels of all copies, those that are sampled from them, and the steps of descent.
    n_pixels: float = 17e6
    n_rows: float = 300_000
    n_steps: float = 14_000
    widths: tuple[int, ...] = (48, 24)

    # Coarse filters tell one training image from another, so each octave counts this much less
    # than the one before, against the noise that is added to all inputs.
    falloff: float = 0.6
    context_falloff: float = 0.85
    colour_scale: float = 1.0
    texture_scale: float = 1.0
    code_scale: float = 0.3
    input_noise: float = 0.35
    # The greatest deviation of the blotches that spoil the scores which a stage learns to mend.
    doubt: float = 0.0

    # Classes are sampled by their frequency to the power of one less this.
    balance: float = 0.5
    # The shares of the samples that are set aside for borders, and for strokes among guesses.
    border_share: float = 0.3
    stroke_share: float = 0.0
    # Whether to shift the classes' scores for the best IoU, which takes whole masks.
    tunes_offsets: bool = True

    zoom: float = 0.25
    turned_share: float = 0.7
    mirrors: bool = True
    blurred_share: float = 0.25
    flooded_share: float = 0.3
    noise: float = 0.25
    lighting: float = 0.7

    def adapted(
        self, effort: float, area: int, n_classes: int, colours: Colours, bearing: Bearing
    ) -> "Recipe":
        """Return the recipe for images of so many pixels in all."""
        fewest_steps = max(1000 * min(effort, 1), 200, 40 * n_classes)
        # Small images are soon learned, and further copies of them show nothing new.
        effort *= min(1, max(0.2, area / 250_000))
        # Many classes have few regions each, whose surroundings a model would learn by heart.
        # If their colours tell them apart, it is to go by those.
        crowding = max(1, n_classes / 6) if colours.error < 0.5 else 1
        # Close colours that tell the classes must stand out of the noise on the inputs.
        fineness = 2 / max(colours.gap, 0.2) if colours.error < _SELDOM else 1
        # Texture too can be learned by heart, so it counts only as far as colours fail.
        need = colours.bears * min(1, 0.1 + colours.error / 0.35) ** 2
        return replace(
            self,
            n_pixels=min(self.n_pixels * effort, 150 * area),
            n_rows=max(self.n_rows * min(effort, 2), 4000, 500 * n_classes),
            n_steps=max(self.n_steps * effort, fewest_steps),
            colour_scale=self.colour_scale * max(crowding, fineness),
            texture_scale=self.texture_scale * need / crowding,
            falloff=self.falloff / crowding**0.6,
            context_falloff=self.context_falloff / crowding**0.3,
            turned_share=self.turned_share * _TURNS[bearing],
            mirrors=self.mirrors and bearing != "fixed",
            flooded_share=self.flooded_share * (colours.error < _HARDLY_EVER),
            lighting=self.lighting * colours.bears,
            noise=self.noise * max(colours.bears, 0.4),
        )


_FROM_MASKS = Recipe()
# Strokes first train one stage, whose guesses then stand in for masks.
_FROM_STROKES = Recipe(
    n_stages=1,
    n_pixels=2.5e6,
    n_rows=40_000,
    n_steps=1000,
    border_share=0,
    tunes_offsets=False,
    texture_scale=0.5,
    noise=0.08,
    lighting=0.5,
)
_FROM_GUESSES = Recipe(
    n_stages=2,
    n_pixels=2.5e6,
    n_rows=60_000,
    n_steps=1500,
    doubt=2,
    balance=0,
    border_share=0,
    stroke_share=0.03,
    tunes_offsets=False,
    texture_scale=0.5,
    noise=0.3,
)
RECIPES = {"masks": _FROM_MASKS, "strokes": _FROM_STROKES, "guesses": _FROM_GUESSES}
