"""Tells what the names of episodes, checkpoints and files say of their order."""

import re
from collections.abc import Sequence

import numpy as np

_DIGITS = re.compile(r"\d+")
_LARGEST_COUNT = 10**12  # a larger number in a name is a date or a hash


def in_order(names: Sequence[str]) -> list[str]:
    """Sort names that differ only in their numbers, such as `run2` and `run10`.

    The alphabet says nothing of others, such as `initial` and `final`, so they keep the order in which they come.
    """
    return sorted(names, key=_numbers) if _are_numbered(names) else list(names)


def counts_in(names: Sequence[str]) -> np.ndarray | None:
    """Return the one number by which names such as `ppo2_5000.zip` differ, if nothing else tells them apart."""
    if not _are_numbered(names):
        return None
    varying = [numbers for numbers in zip(*map(_numbers, names), strict=True) if len(set(numbers)) > 1]
    return np.array(varying[0]) if len(varying) == 1 and max(varying[0]) < _LARGEST_COUNT else None


def _are_numbered(names: Sequence[str]) -> bool:
    return len({_DIGITS.sub("0", name) for name in names}) == 1


def _numbers(name: str) -> list[int]:
    return list(map(int, _DIGITS.findall(name)))
