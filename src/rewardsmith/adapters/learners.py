"""Finds the Stable-Baselines3 learner that is about to train on a shaped env."""

import sys
from dataclasses import dataclass
from pkgutil import resolve_name
from types import FrameType

from rewardsmith.core.term import Term


@dataclass(frozen=True)
class Assumption:
    """What a term's guarantee assumes of the learner. Unlike the term, it is cheap to fetch from a worker."""

    name: str
    gamma: float | None
    time_limit: str | None
    keeps_optimal_policy: bool

    @classmethod
    def of(cls, term: Term) -> "Assumption":
        return cls(term.name, term.gamma, term.time_limit, term.keeps_optimal_policy)


def check_calling_learner() -> None:
    """If a Stable-Baselines3 learner is making this reset, refuse a set-up that would break the shaping.

    A learner tells its env nothing about itself, and a check that users must ask for would leave the default
    unsafe. But `learn` starts by resetting the env from `_setup_learn`, so the learner is on the stack.
    """
    frame: FrameType | None = sys._getframe(2) if "stable_baselines3" in sys.modules else None
    while frame is not None:
        if frame.f_code.co_qualname == "BaseAlgorithm._setup_learn":
            resolve_name("rewardsmith.adapters.sb3.checks:check_setup")(frame.f_locals["self"])
            return
        frame = frame.f_back
