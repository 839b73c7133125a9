"""Parse Kubernetes quantities, so that `2`, `"2"` and `"2000m"` compare equal."""

import re
from fractions import Fraction

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{suffix}i": Fraction(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)([a-zA-Z]*)")


def quantity(value: object) -> Fraction | None:
    """Exact, where lightkube's parser rounds to thousandths, which a fair-share weight may be below."""
    match = _QUANTITY.fullmatch(str(value))
    return Fraction(match[1]) * _SUFFIXES[match[2]] if match and match[2] in _SUFFIXES else None
