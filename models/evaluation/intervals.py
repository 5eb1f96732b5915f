"""How far a mean over queries might be from that over all such queries."""

import numpy as np

_NORMAL_95 = 1.96


def interval(values: np.ndarray, owners: np.ndarray) -> list[float] | None:
    """A 95% interval for the mean of `values` (Q,), or None if they are all about one item.

    Queries with the same one of `owners` (Q,) succeed or fail together, so the items are the samples.
    """
    items = len(np.unique(owners))
    if items < 2:
        return None
    mean = float(values.mean())
    deviations = np.bincount(owners, values - mean)
    half = _NORMAL_95 * float(np.sqrt(items / (items - 1) * np.square(deviations).sum())) / len(values)
    return [mean - half, mean + half]


def percentage_interval(values: np.ndarray, owners: np.ndarray) -> list[float] | None:
    """The same for `values` from 0 to 100, by Wilson's formula, which stays honest near either end."""
    if (plain := interval(values / 100, owners)) is None:
        return None
    share, error = float(values.mean()) / 100, (plain[1] - plain[0]) / 2 / _NORMAL_95
    samples = share * (1 - share) / error**2 if error > 1e-9 else len(np.unique(owners))
    pull = _NORMAL_95**2 / samples
    half = float(np.sqrt(pull * share * (1 - share) + pull**2 / 4))
    return [100 * (share + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1)]
