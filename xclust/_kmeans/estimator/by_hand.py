"""Centres that the caller may have set or edited."""

import math
from typing import Any

from xclust._backends import Array, as_array, guest, namespace, to_float64
from xclust._kernels.state import Rule
from xclust._kmeans.rows.distances import Distance

_ROUNDOFF = 1e-5  # of a unit vector's squared length in float32


def as_centers(given: Any, distance: Distance) -> Array:
    """The `given` centres themselves, unless the `distance` needs directions and some are not.

    The search takes directions to have length 1, and a longer one would outweigh the rows that join it.
    """
    if distance.rule != Rule.UNIT_MEAN:
        return given
    centers = as_array(given)
    with guest(centers):
        xp = namespace(centers)
        centers = centers if centers.dtype == xp.float32 else to_float64(centers)
        sound = xp.abs(xp.vecdot(centers, centers) - 1) < _ROUNDOFF
        if distance.centered:
            sound &= xp.abs(xp.sum(centers, axis=1)) < _ROUNDOFF * math.sqrt(centers.shape[1])
        if xp.all(sound):
            return given
        wide = to_float64(centers)
        points = wide - xp.mean(wide, axis=1, keepdims=True) if distance.centered else wide
        lengths = xp.sqrt(xp.sum(points * points, axis=1, keepdims=True))
        return xp.where(sound[:, None], wide, points / xp.where(lengths > 0, lengths, 1.0))
