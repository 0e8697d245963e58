"""How step scores and an outcome become one reward, for the trainer and the audit alike."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardsmith.core.errors import RewardsmithError, check_choice
from rewardsmith.process.checks import finite_number, finite_vector
from rewardsmith.process.schemes import credit, scheme_named
from rewardsmith.process.scorers import name_of

Outcome = Callable[..., Sequence[float | None]]
"""A reward function in TRL's form: keywords in, one number or `None` per completion out. 1 or more is right."""

RIGHT = 1.0


@dataclass(frozen=True)
class Recipe:
    """The settings of a reward. `GRPOReward` describes them."""

    scheme: str
    threshold: float
    combine: str
    weight: float

    def __post_init__(self) -> None:
        scheme_named(self.scheme)
        finite_number(self.threshold, "threshold")
        check_choice(self.combine, "combine", ("gated", "bounded", "plain"))
        if finite_number(self.weight, "weight", minimum=0) >= 1 and self.combine == "bounded":
            raise RewardsmithError("With combine='bounded', weight must be under 1, or a wrong answer could win.")

    def pays_steps(self, outcome: float) -> bool:
        """Return whether the steps count, for a completion with this outcome."""
        return outcome >= RIGHT or self.combine != "gated"

    def step_rewards(self, scores: np.ndarray) -> np.ndarray:
        """Return one reward per step."""
        return credit(scores, self.scheme, threshold=self.threshold)

    def total(self, scores: np.ndarray) -> float:
        """Return the sum of the step rewards."""
        return math.fsum(self.step_rewards(scores))

    def reward(self, outcome: float, total: float | None) -> float:
        """Return a completion's reward. `total` is `None` if it has no steps."""
        if total is None or not self.pays_steps(outcome):
            return outcome
        if self.combine == "plain":
            return outcome + self.weight * total
        # This keeps the order of totals, and unlike a sigmoid it still tells large ones apart in float32.
        squashed = (1 + total / (1 + abs(total))) / 2
        room = 1.0 if outcome >= RIGHT else min(1.0, RIGHT - outcome)
        return outcome + self.weight * room * squashed


def check_outcome(outcome: Outcome) -> Outcome:
    """Return the outcome function, if it is one."""
    if not callable(outcome):
        raise RewardsmithError(
            f"outcome must be a function (completions, **columns) that returns 1 or 0 for each, not {outcome!r}."
        )
    return outcome


def judge_answers(outcome: Outcome, arguments: Mapping[str, Any]) -> list[float | None]:
    """Call an outcome function as TRL would, and check what it returns."""
    returned = outcome(**arguments)
    values = list(returned) if isinstance(returned, Iterable) else None
    if values is None or len(values) != len(arguments["completions"]):
        raise RewardsmithError(
            f"{name_of(outcome)} must return a list with one outcome per completion, and must not be async. "
            f"For {len(arguments['completions'])} completions it returned {returned!r:.80}."
        )
    numbers = finite_vector([0 if value is None else value for value in values], f"The outcomes of {name_of(outcome)}")
    return [None if value is None else float(number) for value, number in zip(values, numbers, strict=True)]
