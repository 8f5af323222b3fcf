"""One codebook of a quantizer: its search, its start by k-means, and its moving averages.

The averages are those of van den Oord et al., "Neural discrete representation learning", 2017. After the
start nothing here reads a value from the device, so masks stand in for selections.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xclust._backends import backend_of, move_like, on_host
from xclust._data.block import Block
from xclust._data.segments import Active
from xclust._kernels.costs import costs_on
from xclust._kernels.state import Assignment, Frame, search_job
from xclust._kmeans.lloyd.assigners import Assigner
from xclust._kmeans.lloyd.iteration import lloyd
from xclust._kmeans.rows.distances import distance_named
from xclust._kmeans.rows.opening import open_rows
from xclust._kmeans.rows.path import Work, effort_of, on_path
from xclust._kmeans.seeding.plus_plus import plus_plus_starts
from xclust._shards import Shards

_START_ITERATIONS = 10
# A code is dead once it has missed this many rows of an even share, so a rare code in small batches is safe.
PATIENCE = 16.0
_MOST_MISSED = 2.0  # in one step: a few large batches that lack a class must not cost it its codes
_REVIVED_SHARE = 4  # a step revives up to one in this many codes, which bounds what the ranks exchange


def inverse_lengths(rows: Tensor) -> Tensor:
    """In float64, the factor that gives each row length 1. It is 0 for a row without a direction."""
    lengths = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
    return torch.where(lengths > 0, 1 / lengths, 0.0)


def nearest_codes(x: Tensor, centers: Tensor, cosine: bool) -> Tensor:
    """The exact nearest of the (k, d) `centers` to each of the finite rows `x`."""
    (n, d), k, wide = x.shape, len(centers), centers.double()
    if not n:
        return x.new_zeros(0, dtype=torch.int64)
    # A frame's scale is a number on the host. So the frame is fixed, and the points are scaled to fit it.
    if cosine:
        factor, wide = inverse_lengths(x), wide * inverse_lengths(wide)[:, None]
    else:
        largest = torch.maximum(x.abs().amax().double(), wide.abs().amax()).clamp(min=1e-300)
        power_of_two = torch.frexp(largest).mantissa / largest
        factor, wide = power_of_two.repeat(n), wide * power_of_two
    distance, work = distance_named("euclidean"), Work(n * effort_of(k, d), 1, (_search_kernels(x, k),))
    with on_path(x, work, distance, Shards()) as (view, path):
        origin, factor, wide = (move_like(each, view) for each in (wide.mean(dim=0), factor, wide))
        search = distance.new_search(
            path, Block(costs_on(path).adapt(view), factor=factor), Frame(origin, 0.5)
        )
        labels = Assignment.blank(wide, 1, n)
        search.assign(wide[None], Active(np.zeros(1, np.int64), wide), labels)
        return move_like(labels.current[0], x, torch.int64)


def _search_kernels(x: Tensor, k: int) -> str:
    return search_job(x.dtype != torch.float64, k, x.shape[1])


def _uniforms(seed: Tensor, places: Tensor) -> Tensor:
    """Numbers in (0, 1) at these `places` of a stream, the same on every device.

    They are a hash, as a generator's state would have to be read from the device. No product leaves int64.
    """
    bits = places
    for salt in (seed & 0xFFFFFFFF, seed >> 32):
        bits = (bits ^ salt) & 0xFFFFFFFF
        bits = (bits ^ (bits >> 16)) * 0x45D9F3B & 0xFFFFFFFF
        bits = (bits ^ (bits >> 16)) * 0x45D9F3B & 0xFFFFFFFF
    return (bits.double() + 0.5) / 2**32


class Codes(NamedTuple):
    """Views of one level's state, which the methods change in place, alike on every rank."""

    centers: Tensor  # (k, d)
    counts: Tensor  # (k,)
    missed: Tensor  # (k,): the rows that an even share would have given a code since its last one
    seed: Tensor  # (): moves on with each step
    cosine: bool

    def prepare(self, x: Tensor, shards: Shards) -> bool:
        """Ready unused codes for the ranks' finite rows `x`, and return whether k-means placed them."""
        if self.counts.any():
            return False
        if not self.centers.any():
            self._start(x, shards)
            return True
        if not self.centers.isfinite().all():
            raise ValueError("centers has NaN or infinity; copy finite codes into it")
        if self.cosine:
            self.centers.copy_(self.centers * inverse_lengths(self.centers)[:, None])
        # Codes that were set by hand get an even past. With none, each would jump onto its first row.
        self.counts.fill_(sum(shards.gather(len(x))) / len(self.counts))
        return False

    def _start(self, x: Tensor, shards: Shards) -> None:
        """Place the codes by k-means. Codes that get no rows are dead from birth."""
        (k, d), distance = self.centers.shape, distance_named("cosine" if self.cosine else "euclidean")
        if not (placed := min(k, sum(shards.gather(len(x))))):
            return
        job: dict[str, Any] = {
            "effort": effort_of(placed, d),
            "passes": _START_ITERATIONS,
            "centers": (1, placed),
        }
        # As float32 or float64 on every rank: one without rows may not have been through autocast.
        x = x.to(self.centers.dtype)
        with open_rows(x, distance, kernels=("sums", "seeds"), shards=shards, **job) as rows:
            assigner, streams = Assigner(rows), np.random.default_rng(int(self.seed)).spawn(2)
            starts = rows.rounded(plus_plus_starts(assigner, placed, 1, *streams))
            run = lloyd(assigner, starts, _START_ITERATIONS, 0.0)
            sizes, _ = rows.cluster_totals(run.labels_of(), run.costs_of(), placed)
            self.centers[:placed] = move_like(run.centers[0, ...], self.centers)
        self.centers[placed:] = self.centers[0]  # a copy loses every tie
        self.counts.copy_(move_like(np.pad(sizes, (0, k - placed)), self.counts))
        self.missed.copy_(torch.where(self.counts > 0, 0.0, PATIENCE))

    def follow(self, x: Tensor, labels: Tensor, counted: Tensor, decay: float, shards: Shards) -> None:
        """Move the codes towards the `counted` rows of the finite `x`, and dead codes onto some of them."""
        (k, d), centers = self.centers.shape, self.centers.double()
        terms = x.new_ones((len(x), d + 1), dtype=torch.float64)
        terms[:, :d] = x * inverse_lengths(x)[:, None] if self.cosine else x
        parts = [backend_of(x).sum_by_label(terms, torch.where(counted, labels, k), k + 1)[:k]]
        dying = self.missed >= PATIENCE
        # To look costs a GPU a wait. Ranks must exchange as much as each other, whatever their devices.
        if not on_host(x) or shards.size > 1 or dying.any():
            parts.append(self._offers(terms[:, :d], labels, counted, shards))
        totals = shards.total(torch.cat(parts))
        sums, sizes, offers = totals[:k, :d], totals[:k, d], totals[k:]

        has_rows, hit = sizes.sum() > 0, sizes > 0
        kept = torch.where(has_rows, self.counts.double() * decay, self.counts)
        counts = kept + (1 - decay) * sizes
        moved = (kept[:, None] * centers + (1 - decay) * sums) / counts[:, None]
        if self.cosine:
            moved *= (factors := inverse_lengths(moved))[:, None]
            hit = hit & (factors > 0)
        centers = torch.where(hit[:, None], moved, centers)
        missed = torch.where(sizes > 0, 0.0, self.missed + sizes.mean().clamp(max=_MOST_MISSED))
        if len(offers):
            revived, rows = _share_out(offers, dying & (sizes == 0))
            centers = torch.where(revived[:, None], rows, centers)
            # As the average of one row, so that it goes quickly to the mean of those that it wins.
            counts, missed = torch.where(revived, 1 - decay, counts), torch.where(revived, 0.0, missed)
        self.centers.copy_(centers)
        self.counts.copy_(counts)
        self.missed.copy_(missed)
        self.seed.add_(has_rows)

    def _offers(self, points: Tensor, labels: Tensor, counted: Tensor, shards: Shards) -> Tensor:
        """Rows for dead codes, each followed by its claim. A rank fills its own stretch, and leaves zeros.

        The highest claims are a sample by squared distance to the codebook, as in k-means++ (Efraimidis and
        Spirakis, "Weighted random sampling with a reservoir", 2006).
        """
        (k, d), ranks = self.centers.shape, shards.size
        room = -(-k // (_REVIVED_SHARE * ranks))
        costs = (points - self.centers.index_select(0, labels)).square_().sum(dim=1)
        # Rows are numbered without the others, so that padding changes no draw.
        uniforms = _uniforms(self.seed, counted.cumsum(0) * ranks + shards.rank)
        claims, chosen = torch.where(counted, costs / -uniforms.log(), 0.0).topk(min(room, len(points)))
        offers = points.new_zeros((ranks, room, d + 1))
        offers[shards.rank, : len(chosen)] = torch.column_stack([points.index_select(0, chosen), claims])
        return offers.view(-1, d + 1)


def _share_out(offers: Tensor, dead: Tensor) -> tuple[Tensor, Tensor]:
    """Which codes get a row, and each one's. The dead take the `offers` in order of their claims."""
    order, turns = offers[:, -1].argsort(descending=True, stable=True), dead.cumsum(0) - 1
    taken = offers.index_select(0, order.index_select(0, turns.clamp(0, len(offers) - 1)))
    return dead & (turns < len(offers)) & (taken[:, -1] > 0), taken[:, :-1]
