"""Codebooks that train inside a model."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from xclust._backends import as_array, guest
from xclust._inputs.checks import check_choice, check_count
from xclust._inputs.generators import generator_from
from xclust._kmeans.rows.distances import distance_named
from xclust._kmeans.rows.rows import LARGEST
from xclust._shards import Shards
from xclust._types import BatchMetric, ProcessGroup, Seed
from xclust.torch._codes import Codes, inverse_lengths, nearest_codes

_STATE = ("centers", "counts", "missed", "seed")


class _Quantizer(nn.Module):
    """Levels of codes. `stack` is the shape that they add to the state and to the codes: () or (levels,)."""

    centers: Tensor
    counts: Tensor
    missed: Tensor
    seed: Tensor

    def __init__(
        self, n_codes: int, dim: int, stack: tuple[int, ...], metric: BatchMetric, decay: float,
        random_state: Seed | None, process_group: ProcessGroup | None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.n_codes, self.dim = check_count(n_codes, "n_codes"), check_count(dim, "dim")
        self.metric = distance_named(check_choice(metric, "metric", ("euclidean", "l2", "cosine"))).name
        if isinstance(decay, bool) or not isinstance(decay, int | float | np.floating):
            raise TypeError(f"decay must be a number, not {decay!r}")
        if not 0 <= decay < 1:
            raise ValueError(f"decay must be at least 0 and below 1, not {decay}; eval() freezes the codes")
        self.decay, self.process_group = float(decay), Shards(process_group).group
        shape = (*stack, self.n_codes)
        self.register_buffer("centers", torch.zeros((*shape, self.dim), dtype=torch.float32))
        self.register_buffer("counts", torch.zeros(shape, dtype=torch.float32))
        self.register_buffer("missed", torch.zeros(shape, dtype=torch.float32))
        self.register_buffer("seed", torch.tensor(generator_from(random_state).integers(2**62, size=stack)))
        self._running = False  # whether every level is known to have had rows, so that none need be read

    def extra_repr(self) -> str:
        """The settings that `print(model)` shows."""
        levels = "".join(f"levels={count}, " for count in self.seed.shape)
        return f"n_codes={self.n_codes}, dim={self.dim}, {levels}metric={self.metric!r}, decay={self.decay}"

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        def keeping_precision(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            is_wide = tensor.is_floating_point() and changed.dtype in (torch.float32, torch.float64)
            return changed if is_wide or changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(keeping_precision, *args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        # A rank that loads alone, as to validate averaged weights, must then exchange what the others do.
        self._running = self._running and _have_had_rows(self.counts)

    def forward(self, z: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Quantize the rows of `z`, and in training mode then move the codes towards them.

        Parameters
        ----------
        z : tensor of shape (..., dim)
        mask : bool tensor of shape (...), optional
            False marks padding, which gets the code -1 and zeros, and counts for nothing.

        Returns
        -------
        quantized : tensor like `z`
            Its gradient passes straight through to `z`.
        codes : int64 tensor of shape (...), or (..., levels) for a `ResidualQuantizer`
        loss : scalar tensor
            The mean squared difference of `z` from `quantized`, whose gradient draws `z` to its codes.
            A row with NaN or infinity makes it NaN, gets the code -1 and NaN, and moves no code.
        """
        self._check(z, mask)
        with guest(z):
            rows = z.reshape(-1, self.dim).to(torch.promote_types(z.dtype, torch.float32))
            if mask is not None:
                mask = mask.to(z.device).reshape(-1)
                rows = torch.where(mask[:, None], rows, 0.0)  # padding may hold NaN
            with torch.no_grad():
                found, codes = (each.to(z.device) for each in self._quantize(as_array(rows), mask))
            rows, found = _unit(rows) if self.metric == "cosine" else rows, found.to(rows.dtype)
            count = max(1, len(rows)) if mask is None else mask.sum().clamp(min=1)
            loss = (rows - found).square().sum() / (count * self.dim)
            quantized = found + (rows - rows.detach())
            return quantized.to(z.dtype).reshape(z.shape), codes.reshape(z.shape[:-1] + self.seed.shape), loss

    def _check(self, z: Tensor, mask: Tensor | None) -> None:
        if torch.jit.is_tracing() or torch.compiler.is_exporting():
            raise TypeError(
                "a quantizer cannot be traced or exported, as the graph would hold one batch's codes; "
                "leave it outside the graph, or search its centers there with torch.cdist"
            )
        if not isinstance(z, Tensor) or not z.is_floating_point():
            raise TypeError(f"z must be a tensor of floats, not {_kind(z)}")
        if z.layout != torch.strided or z.element_size() < 2:
            raise TypeError("z must be dense and have at least 16 bits; pass z.to_dense().float()")
        if self.centers.shape != (shape := (*self.seed.shape, self.n_codes, self.dim)):
            raise ValueError(f"centers has shape {tuple(self.centers.shape)}; set codes of shape {shape}")
        if z.shape[-1:] != (self.dim,):
            raise ValueError(
                f"z has shape {tuple(z.shape)}, but its last axis must have dim={self.dim} entries; "
                "for channels first, pass z.movedim(1, -1)"
            )
        if z.device != self.centers.device:
            raise ValueError(
                f"z is on {z.device}, but the codes on {self.centers.device}; call .to(z.device)"
            )
        if mask is None:
            return
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
            raise TypeError(f"mask must be a tensor of bools that is True for real rows, not {_kind(mask)}")
        if mask.shape != z.shape[:-1]:
            raise ValueError(f"mask has shape {tuple(mask.shape)}, but z needs {tuple(z.shape[:-1])}")

    def _quantize(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sum of each row's centres, which is NaN for a bad row, and its (n, levels) codes."""
        state, shards = [as_array(getattr(self, name)) for name in _STATE], self._shards()
        if starting := self.training and not self._running:
            _agree(state, shards)
        real = x.new_ones(len(x), dtype=torch.bool) if mask is None else mask.to(x.device)
        largest = min(torch.finfo(x.dtype).max, torch.finfo(self.centers.dtype).max, LARGEST)
        sound, found, codes = real, torch.zeros_like(x), []
        for level in self._levels(state):
            sizes = x.abs().amax(dim=1)
            sound = sound & (sizes <= largest)  # false for NaN; a remainder may overflow too
            x = torch.where(sound[:, None], x, 0.0)
            counted = sound & (sizes > 1 / LARGEST) if level.cosine else sound
            placed = starting and level.prepare(x[counted], shards)
            codes.append(nearest_codes(x, level.centers, level.cosine))
            chosen = level.centers.index_select(0, codes[-1]).to(x.dtype)
            if self.training and not placed:
                level.follow(x, codes[-1], counted, self.decay, shards)
            found += chosen
            if len(codes) < self.seed.numel():
                x = ((x * inverse_lengths(x)[:, None]).to(x.dtype) if level.cosine else x) - chosen
        if self.training:
            self._running = not starting or _have_had_rows(state[1])
            for name, value in zip(_STATE, state, strict=True):
                if value.device != self.centers.device:  # Apple's MPS is computed on a copy
                    getattr(self, name).copy_(value)
        found = torch.where(sound[:, None], found, torch.where(real, torch.nan, 0.0).to(x.dtype)[:, None])
        return found, torch.where(sound[:, None], torch.stack(codes, dim=1), -1)

    def _levels(self, state: list[Tensor]) -> list[Codes]:
        centers, counts, missed, seeds = state if self.seed.ndim else (each[None] for each in state)
        # What a direction leaves over is no direction, so later levels are Euclidean.
        return [
            Codes(centers[i], counts[i], missed[i], seeds[i], self.metric == "cosine" and i == 0)
            for i in range(len(seeds))
        ]

    def _shards(self) -> Shards:
        if (
            self.process_group is None
            and torch.distributed.is_available()
            and torch.distributed.is_initialized()
        ):
            return Shards(torch.distributed.group.WORLD)
        return Shards(self.process_group)

    def decode(self, codes: Tensor) -> Tensor:
        """The (..., dim) rows that `codes` stand for under the present centres. The code -1 adds nothing."""
        try:
            codes = torch.as_tensor(codes)
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"codes must be a tensor of integers, not {_kind(codes)}") from None
        codes = codes.to(self.centers.device)
        if codes.is_floating_point() or codes.is_complex() or codes.dtype == torch.bool:
            raise TypeError(f"codes must be integers, not {codes.dtype}")
        if self.seed.ndim and codes.shape[-1:] != self.seed.shape:
            raise ValueError(
                f"codes has shape {tuple(codes.shape)}, but its last axis must have levels={len(self.seed)} "
                "entries; fill the levels that you leave out with -1"
            )
        codes = codes.long() if self.seed.ndim else codes.long()[..., None]
        if ((codes < -1) | (codes >= self.n_codes)).any():
            raise ValueError(f"codes must be from 0 to {self.n_codes - 1}, or -1 for none")
        found = self.centers.new_zeros((*codes.shape[:-1], self.dim))
        for centers, own in zip(self.centers.view(-1, self.n_codes, self.dim), codes.unbind(-1), strict=True):
            found += torch.where(own[..., None] >= 0, centers[own], 0.0)
        return found


def _kind(value: object) -> str:
    return str(value.dtype) if isinstance(value, Tensor) else type(value).__name__


def _agree(state: list[Tensor], shards: Shards) -> None:
    """Give every rank the `state` of the first."""
    for value in state:
        value.copy_(shards.total(torch.zeros_like(value) if shards.rank else value.clone()))


def _have_had_rows(counts: Tensor) -> bool:
    return not counts.is_meta and bool(counts.any(dim=-1).all())


def _unit(rows: Tensor) -> Tensor:
    """The rows at length 1, with a gradient. A row of zeros stays as it is."""
    sizes = rows.detach().abs().amax(dim=1, keepdim=True)
    rows = rows / torch.where(sizes > 0, sizes, 1.0)  # or its squares could overflow
    return rows / torch.where(sizes > 0, torch.linalg.vector_norm(rows, dim=1, keepdim=True), 1.0)


class VectorQuantizer(_Quantizer):
    """Replace each row by its nearest code, from a codebook that follows the rows in training mode.

    The codes start by k-means on the first training batch, and then follow moving averages. A code that rows
    have stopped choosing moves to a row that is far from the codebook, as do those that a small first batch
    leaves over. Until the first training batch, all codes are zero.

    In training mode every rank must make every call, with or without rows, and all keep the same codebook.

    Parameters
    ----------
    n_codes, dim : int
    metric : {"euclidean", "cosine"}
        "cosine" first scales each row to length 1, and keeps the codes at that length.
    decay : float
        The weight of the past in the moving averages, at each step.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or torch.Generator, optional
        torch's global seed has no effect.
    process_group : torch.distributed.ProcessGroup, optional
        The ranks that share the codebook. By default these are all ranks.

    Attributes
    ----------
    centers : tensor of shape (n_codes, dim)
        It stays float32 under `half()`. Codes that are copied into it before training replace the start.
    counts : tensor of shape (n_codes,)
        The moving average of the rows that a code gets in a step, over all ranks.

    Examples
    --------
    >>> import torch, xclust
    >>> quantizer = xclust.torch.VectorQuantizer(2, 1, random_state=0)
    >>> quantized, codes, loss = quantizer(torch.tensor([[0.0], [2.0], [8.0], [10.0]]))
    >>> quantized.tolist(), loss
    ([[1.0], [1.0], [9.0], [9.0]], tensor(1.))
    """

    def __init__(
        self,
        n_codes: int,
        dim: int,
        *,
        metric: BatchMetric = "euclidean",
        decay: float = 0.99,
        random_state: Seed | None = None,
        process_group: ProcessGroup | None = None,
    ) -> None:
        super().__init__(n_codes, dim, (), metric, decay, random_state, process_group)


class ResidualQuantizer(_Quantizer):
    """Quantize in levels, each of which codes what those before it leave over. A row becomes their sum.

    Each level trains as a `VectorQuantizer` does.

    Parameters
    ----------
    n_codes : int
        In each level.
    dim, levels : int
    metric : {"euclidean", "cosine"}
        "cosine" first scales each row to length 1. The levels after the first are always Euclidean.
    decay, random_state, process_group
        As in `VectorQuantizer`.

    Attributes
    ----------
    centers : tensor of shape (levels, n_codes, dim)
    counts : tensor of shape (levels, n_codes)

    Examples
    --------
    >>> import torch, xclust
    >>> quantizer = xclust.torch.ResidualQuantizer(2, 1, 2, random_state=0)
    >>> quantized, codes, loss = quantizer(torch.tensor([[0.0], [2.0], [8.0], [10.0]]))
    >>> codes.shape, quantizer.decode(codes).tolist()
    (torch.Size([4, 2]), [[0.0], [2.0], [8.0], [10.0]])
    """

    def __init__(
        self,
        n_codes: int,
        dim: int,
        levels: int,
        *,
        metric: BatchMetric = "euclidean",
        decay: float = 0.99,
        random_state: Seed | None = None,
        process_group: ProcessGroup | None = None,
    ) -> None:
        stack = (check_count(levels, "levels"),)
        super().__init__(n_codes, dim, stack, metric, decay, random_state, process_group)
        self.levels = stack[0]
