"""Fixed centres, and what can be asked of them about new rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from xclust._backends import (
    Array,
    as_array,
    move_like,
    ordered_sum,
    pick,
    tiles,
    to_float64,
)
from xclust._kmeans.assigners import Assigner
from xclust._kmeans.delivery import center_dtype, deliver
from xclust._kmeans.distances import distance_named
from xclust._kmeans.rows import open_rows

_PASSES_IN_A_FIT = 20  # efforts are reckoned for a fit, and these methods make one pass


class Codebook(NamedTuple):
    """(k, d) `centers` in any library. Each method takes a checked matrix, and answers beside it."""

    centers: Array
    metric: str

    @contextmanager
    def open(self, x: Array, device: Any = None) -> Iterator[tuple[Assigner, Array]]:
        given = as_array(self.centers)
        k, d = given.shape
        if x.shape[1] != d:
            raise ValueError(
                f"x has {x.shape[1]} columns, but the centres have {d}; pass the columns of the fit"
            )
        effort = (k + 8) * (d + 64) / _PASSES_IN_A_FIT
        with open_rows(x, distance_named(self.metric), effort=effort, centers=(1, k), device=device) as rows:
            assigner, centers = Assigner(rows), move_like(to_float64(given), rows.like)
            assigner.allow_for(centers, "centers")
            yield assigner, centers

    def predict(self, x: Array, device: Any = None) -> Array:
        with self.open(x, device) as (assigner, centers):
            return deliver(assigner.nearest(centers).labels_of(), x)

    def score(self, x: Array, weights: Array, device: Any) -> tuple[Array, float]:
        """The labels, and their inertia."""
        with self.open(x, device) as (assigner, centers):
            rows, run = assigner.rows, assigner.nearest(centers)
            costs = run.costs_of()
            total = ordered_sum(costs if weights is None else costs * move_like(weights, costs))
            return deliver(run.labels_of(), x), float(total) * rows.distance.unit(rows.d)

    def transform(self, x: Array) -> Array:
        with self.open(x) as (assigner, centers):
            rows = assigner.rows
            xp, (k, d) = rows.xp, centers.shape
            distances = xp.empty((rows.n, k), dtype=getattr(xp, center_dtype(x)), device=centers.device)
            for piece, block in zip(rows.blocks.slices, rows.blocks, strict=True):
                for tile in tiles(block.x.shape[0], max(k, d), centers):
                    costs = rows.distance.costs(block.points(tile), centers) * rows.distance.unit(d)
                    costs = xp.sqrt(costs) if self.metric == "euclidean" else costs
                    distances[piece.start + tile.start : piece.start + tile.stop, :] = xp.astype(
                        costs, distances.dtype
                    )
            return deliver(distances, x)

    def exemplars(self, x: Array, n: int) -> Array:
        with self.open(x) as (assigner, centers):
            rows = assigner.rows
            xp, run = rows.xp, assigner.nearest(centers)
            labels, by_cost = run.labels_of(), xp.argsort(run.costs_of(), stable=True)
            order = pick(by_cost, xp.argsort(pick(labels, by_cost), stable=True))
            edges = xp.searchsorted(
                pick(labels, order), xp.arange(centers.shape[0] + 1, device=centers.device)
            )
            slots = edges[:-1, None] + xp.arange(n, device=centers.device)
            found = pick(order, xp.reshape(xp.clip(slots, max=rows.n - 1), (-1,)))
            return deliver(xp.where(slots < edges[1:, None], xp.reshape(found, slots.shape), -1), x)
