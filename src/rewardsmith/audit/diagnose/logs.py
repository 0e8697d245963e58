"""What is known of episodes in the user's own words, and of how the reward stands to the task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from rewardsmith.audit.problem import TERMS
from rewardsmith.core.observations import columns, stack
from rewardsmith.gymtools.episode import Trace

_MOST_NUMBERS = 400  # a larger part of an observation is an image


class Relation(Enum):
    """How the reward under audit is made from the task's."""

    ADDS = auto()  # the user added a bonus
    INCLUDES = auto()  # the task is some of the reward's own terms
    TRANSFORMS = auto()  # wrappers compute it from the task's, other than by adding
    REPLACES = auto()  # wrappers throw the task's away
    TWIN = auto()  # two envs, of which nothing more is known
    APART = auto()  # the task is a success or a score


@dataclass(frozen=True)
class EpisodeLog:
    """An episode, with a value at each step for everything that has a name.

    Attributes:
        terms: What each term adds to the reward.
        signals: The numbers in `info`, and in the observation that each step reached.
        unnamed: Those signals that are only a place in an array, such as `obs[3]`.
    """

    trace: Trace
    terms: Mapping[str, np.ndarray] = field(default_factory=dict)
    signals: Mapping[str, np.ndarray] = field(default_factory=dict)
    unnamed: frozenset[str] = frozenset()

    @property
    def rewards(self) -> np.ndarray:
        return np.array(self.trace.rewards)


@dataclass(frozen=True)
class RewardReading:
    """Some episodes' logs, which all have the same terms.

    Attributes:
        task_terms: The terms that belong to the task.
        scales: What the env multiplies a term by, after logging it.
        total: How the terms make up the reward, in words, if that is known.
        stray: Terms that are not paid as logged. They count as part of the remainder, and no log has them.
        clipped: Whether their sum is clipped at zero.
    """

    logs: Sequence[EpisodeLog]
    relation: Relation
    task_terms: frozenset[str] = frozenset()
    scales: Mapping[str, float] = field(default_factory=dict)
    total: str = ""
    stray: frozenset[str] = frozenset()
    clipped: bool = False

    def may_blame(self, term: str) -> bool:
        return term not in self.task_terms and term not in self.stray


def log_of(
    trace: Trace,
    terms: Mapping[str, np.ndarray],
    info: Mapping[str, np.ndarray],
    observation_names: Sequence[str] = (),
) -> EpisodeLog:
    """Return an episode's log. `observation_names` are those of the first numbers of a flat observation."""
    observed, unnamed = {}, set()
    batch = stack(trace.observations[1:])
    for key, part in batch.items() if isinstance(batch, dict) else [("obs", batch)]:
        if isinstance(part, np.ndarray) and part[:1].size > _MOST_NUMBERS:
            continue
        for number, (name, values) in enumerate(columns(part, str(key))):
            if values.dtype.kind not in "biuf":
                continue
            if part is batch and number < len(observation_names):
                name = observation_names[number]
            elif part is batch:
                unnamed.add(name)
            observed[name] = values.astype(float)
    return EpisodeLog(trace, terms, {**observed, **info}, frozenset(unnamed))


def column_terms(trace: Trace, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the terms that a simulator paid, after the task's reward and the shaped one."""
    return dict(zip(names, np.array(trace.rewards)[:, TERMS:].T, strict=True))
