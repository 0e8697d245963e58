"""Keys, batches and flat features for observations of any space.

A batch has Gymnasium's vector layout: a dict or tuple of batches, or an array whose first axis is the row.
Text is an object array.
"""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

_NUMERIC = (np.ndarray, int, np.number)


def observation_key(obs: Any) -> Hashable:
    """Return a hashable value that is equal for equal observations of one space."""
    if isinstance(obs, np.ndarray):
        return obs.tobytes() if obs.ndim and obs.dtype != object else observation_key(obs.tolist())
    if isinstance(obs, dict):
        return tuple([observation_key(obs[name]) for name in sorted(obs)])
    if isinstance(obs, tuple | list):
        return tuple([observation_key(part) for part in obs])
    return obs


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to the matching leaves of nested dicts and tuples, keeping the nesting."""
    if isinstance(first, dict):
        return {name: map_leaves(function, part, *(other[name] for other in others)) for name, part in first.items()}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def leaves(value: Any, name: str = "obs") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with the expression that reads it, such as `obs['goal']`. Dict keys come sorted."""
    if isinstance(value, dict):
        for key in sorted(value):
            yield from leaves(value[key], f"{name}[{key!r}]")
    elif isinstance(value, tuple):
        for index, part in enumerate(value):
            yield from leaves(part, f"{name}[{index}]")
    else:
        yield name, value


def same_observations(first: Any, second: Any) -> bool:
    """Return whether two observations, or two batches, hold equal values. Their dtypes may differ."""
    if isinstance(first, dict) or (isinstance(first, tuple) and isinstance(second, tuple)):
        pairs = zip(leaves(first), leaves(second), strict=False)
        return len(first) == len(second) and all(np.array_equal(a, b) for (_, a), (_, b) in pairs)
    return np.array_equal(first, second)


def stack(observations: Sequence[Any]) -> Any:
    """Return a batch that holds a copy of each observation."""
    if isinstance(observations[0], _NUMERIC):
        return np.array(observations)
    return map_leaves(lambda *rows: np.array(rows, dtype=object if isinstance(rows[0], str) else None), *observations)


def take(batch: Any, rows: Any) -> Any:
    """Return one observation of a batch (for an integer), or a smaller batch (for indices or a mask)."""
    if not isinstance(batch, np.ndarray):
        return map_leaves(lambda leaf: leaf[rows], batch)
    if batch.ndim > 1 and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return batch.take(rows, 0)  # three times as quick as indexing
    return batch[rows]


def unstack(batch: Any) -> Iterable[Any]:
    """Return a batch's observations one by one. Scalars, such as Discrete states, come as Python numbers."""
    if isinstance(batch, np.ndarray):
        return batch.tolist() if batch.ndim == 1 else batch
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in unstack(tuple(batch.values()))]
    return zip(*map(unstack, batch), strict=True)


def copied(value: Any) -> Any:
    """Return an observation or a batch that the env cannot overwrite."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict | tuple):
        return map_leaves(copied, value)
    return copy.deepcopy(value) if isinstance(value, list) else value


def batch_size(batch: Any) -> int:
    """Return the number of rows in a batch."""
    return len(next(leaves(batch))[1])


def flat_features(batch: Any) -> np.ndarray:
    """Return a batch's numbers as one float64 array of shape (rows, features). Text is left out."""
    rows = batch_size(batch)
    parts = [leaf.reshape(rows, -1) for _, leaf in leaves(batch) if leaf.dtype.kind in "biuf"]
    return np.concatenate(parts, axis=1, dtype=np.float64) if parts else np.empty((rows, 0))
