"""The arrays that the engine passes around. Unless a name says otherwise, each has one entry per node row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Rows = Ints | slice

EVERY_ROW = slice(None)

# Room without a limit. It is small enough to be summed over every node.
PLENTY = 2**31


def room_where(allowed: Mask, room: int = PLENTY) -> Ints:
    """Room for so many pods on the allowed nodes, and for none on the others."""
    return allowed * np.int64(room)


def sum_by(groups: Ints, amounts: NDArray[Any], size: int) -> Ints:
    """The sum of the amounts in each of `size` groups."""
    return np.bincount(groups, weights=amounts, minlength=size).astype(np.int64)


def grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    """A copy of the array, padded with zeros to this size."""
    return np.concatenate([array, np.zeros(size - len(array), array.dtype)])
