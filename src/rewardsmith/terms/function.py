"""What the terms that call a user's function share."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import stack, unstack
from rewardsmith.core.term import Term, Weight

_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})


class FunctionTerm(Term):
    """A term around a function that takes single values or, if `batched`, whole batches."""

    checks_itself = True

    def __init__(self, function: Callable[..., Any], batched: bool, weight: Weight, name: str | None) -> None:
        super().__init__(weight, name)
        if not callable(function):
            raise RewardsmithError(
                f"The term {self.name!r} needs a function, but got {type(function).__name__}. "
                "For a table of values, pass rs.terms.ValueTable(values)."
            )
        self.function = function
        self.batched = batched

    def shared(self) -> Sequence[Any]:
        return (self.function,)

    def _call(self, rows: int, *batches: Any, **lists: Sequence[Any]) -> np.ndarray:
        """Return the function's value for each row. Keyword arguments hold one item a row."""
        if self.batched:
            return self.checked(self.function(*batches, **lists), (rows,))
        each = zip(*map(unstack, batches), strict=True)
        if lists:
            values = [self.function(*row, **{key: lists[key][i] for key in lists}) for i, row in enumerate(each)]
        else:
            values = [self.function(*row) for row in each]
        return np.fromiter(map(self._number, values), np.float64, rows)

    def _call_as_batch(self, *values: Any, **items: Any) -> float:
        """Return a batched function's value for one row."""
        lists = {key: [item] for key, item in items.items()} if items else items
        result = self.function(*map(stack, zip(values)), **lists)
        if type(result) is np.ndarray and result.shape == (1,):
            return self._number(result.item())
        return self.checked(result, (1,)).item()

    def _number(self, value: Any) -> float:
        if type(value) in _NUMBERS and math.isfinite(value):
            return float(value)
        return self.checked(value, ()).item()


def accepts(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> bool:
    """Return whether the function's signature allows this call. A built-in with no signature allows any."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    except ValueError:
        pass
    return True
