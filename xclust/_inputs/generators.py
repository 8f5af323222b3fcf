"""A caller's `random_state`, from whichever library, as a NumPy generator."""

import sys
from numbers import Integral
from typing import Any

import numpy as np


def _is_from_torch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Generator", ()))


def check_random_state(value: Any) -> Any:
    """`value`, if `generator_from` takes it. Nothing is drawn."""
    if (
        value is None
        or isinstance(value, np.random.Generator | np.random.RandomState)
        or _is_from_torch(value)
    ):
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(
            "random_state must be an integer, a numpy Generator or RandomState, a torch.Generator or None, "
            f"not {value!r}"
        )
    if int(value) < 0:
        raise ValueError(f"random_state must be at least 0, not {value}")
    return int(value)


def generator_from(random_state: Any) -> np.random.Generator:
    """The generator for `random_state`. One of another kind gives a seed, and so moves on."""
    if _is_from_torch(random_state):
        draw = sys.modules["torch"].randint(2**63 - 1, (), generator=random_state, device=random_state.device)
        random_state = int(draw)
    elif isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**63, dtype=np.int64))
    return np.random.default_rng(check_random_state(random_state))
