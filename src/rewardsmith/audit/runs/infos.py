"""Keeps the numbers in each step's `info`, and turns many steps' into a column for each key."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from rewardsmith.core.array_api import is_foreign, on_host
from rewardsmith.core.types import Info

InfoColumns: TypeAlias = dict[str, Any]
"""Nested as `info` is, with an array of floats for each number. NaN stands where a step did not log it."""

AT_RESET = "reset."  # begins the name of a column that holds a number from the `info` of a reset
NUMBER_TYPES = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})


def numbers_of(info: Info) -> Info:
    """Return a copy of one env's `info` that has None for all but its numbers. This runs at every step of training."""
    kept = dict(info)
    for key, value in info.items():
        if type(value) not in NUMBER_TYPES:
            kept[key] = _kept(value)
    return kept


def _kept(value: Any) -> Info | float | None:
    if isinstance(value, dict):
        return numbers_of(value)
    if is_foreign(value) and math.prod(value.shape) == 1:
        value = on_host(value)
    is_one_number = isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf"
    return float(value.item()) if is_one_number else float(value) if isinstance(value, Real) else None


def arrays_of(info: Info, envs: int) -> InfoColumns:
    """Return a copy of those entries of a batched `info` that have a number for each env.

    It follows Gymnasium's layout, in which `_key` says which envs logged `key`, and `final_info` holds the last step
    of an env that has already reset.
    """
    arrays: InfoColumns = {}
    for key, value in info.items():
        if isinstance(value, Mapping):
            arrays[key] = arrays_of(dict(value), envs)
        elif getattr(value, "shape", None) in ((envs,), (envs, 1)) and not str(key).startswith("_"):
            try:
                arrays[key] = np.where(info.get(f"_{key}", True), np.asarray(value).reshape(envs), np.nan).astype(float)
            except (TypeError, ValueError):  # text, or objects
                continue
    arrays.pop("final_obs", None)
    return _overlaid(arrays, arrays.pop("final_info", {}))


def _overlaid(columns: InfoColumns, final: InfoColumns) -> InfoColumns:
    for key, value in final.items():
        if isinstance(value, dict):
            columns[key] = _overlaid(columns.get(key, {}), value)
        else:
            columns[key] = np.where(np.isnan(value), columns.get(key, np.nan), value)
    return columns


def stacked_infos(infos: Sequence[Info], absent: np.ndarray | None = None) -> InfoColumns:
    """Join results of `numbers_of` or, with what stands for an `absent` array, of `arrays_of`."""
    columns: InfoColumns = {}
    for key in dict.fromkeys(chain.from_iterable(infos)):
        values = [info.get(key, absent) for info in infos]
        try:
            column = np.array(values, dtype=float).ravel()
        except (TypeError, ValueError):
            columns[str(key)] = stacked_infos([value if type(value) is dict else {} for value in values], absent)
            continue
        if not np.isnan(column).all():
            columns[str(key)] = column
    return columns


def rows_of(columns: InfoColumns, rows: np.ndarray | int) -> InfoColumns:
    """Return some rows of every column."""
    return {key: rows_of(value, rows) if isinstance(value, dict) else value[rows] for key, value in columns.items()}


def flattened(columns: InfoColumns, within: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each column, with dots between the keys that lead to it."""
    for key, value in columns.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{within}{key}.")
        else:
            yield f"{within}{key}", value
