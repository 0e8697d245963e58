"""Numba's compiler, with a cache that is used where it can be written."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process a compile, and no more
            super().save_overload(signature, compiled)


def compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(cache=True, **options)`, except that it also works where the cache cannot be written."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(**options)(function)
        with suppress(RuntimeError):  # neither the install nor the user's home is writable
            kernel._cache = _OptionalCache(function)
        return kernel

    return decorate
