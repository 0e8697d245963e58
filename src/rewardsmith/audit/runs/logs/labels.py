"""Tells what the names of episodes, checkpoints and files say of their order."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

_DIGITS = re.compile(r"\d+")
_DECIMAL = re.compile(r"\d+(?:\.\d+)?")
_LARGEST_COUNT = 10**12  # a larger number in a name is a date or a hash


def in_order(names: Sequence[str]) -> list[str]:
    """Sort names that differ only in their numbers, such as `run2` and `run10`.

    The alphabet says nothing of others, such as `initial` and `final`, so they keep the order in which they come. So
    do `1.5` and `1.25`, which sort one way as amounts and the other as versions.
    """
    if not _are_numbered(names):
        return list(names)
    as_versions, as_amounts = sorted(names, key=_numbers), sorted(names, key=_amounts)
    return as_versions if as_versions == as_amounts else list(names)


def counts_in(names: Sequence[str]) -> np.ndarray | None:
    """Return the one number by which names such as `ppo2_5000.zip` differ, if nothing else tells them apart."""
    if not _are_numbered(names):
        return None
    varying = [numbers for numbers in zip(*map(_amounts, names), strict=True) if len(set(numbers)) > 1]
    is_count = len(varying) == 1 and all(number < _LARGEST_COUNT and number % 1 == 0 for number in varying[0])
    return np.array(varying[0], int) if is_count else None


def _are_numbered(names: Sequence[str]) -> bool:
    return len({_DIGITS.sub("0", name) for name in names}) == 1


def _numbers(name: str) -> list[int]:
    return list(map(int, _DIGITS.findall(name)))


def _amounts(name: str) -> list[Decimal]:
    return list(map(Decimal, _DECIMAL.findall(name)))
