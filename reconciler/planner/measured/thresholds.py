"""The margins by which steering and lending judge a GPU's draw. Each is a share of the GPU's maximum."""

import numpy as np

from reconciler.model.layout import Floats, Ints, Mask

PRESSED = 0.04
"""A GPU that draws within this of its cap is held back by it."""
CUSHION = 0.06
"""A GPU that gives watts away keeps this much above its draw."""
DEADBAND = 0.04
"""Less than this is not worth a write."""


def is_pressed(draw: Floats, caps: Ints, maximum: Ints) -> Mask:
    return np.greater_equal(draw, caps - PRESSED * maximum)


def in_steps(watts: Floats, step: int) -> Ints:
    """Rounded up."""
    return np.ceil(watts / step).astype(np.int64) * step
