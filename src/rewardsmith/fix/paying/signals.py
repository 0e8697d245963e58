"""The numbers that edits read from a step, named by plain data so that a file can hold them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rewardsmith.audit.task.terms import as_number
from rewardsmith.core.array_api import like
from rewardsmith.core.errors import RewardsmithError, checked_reward
from rewardsmith.core.observations import flat_features, stack, unstack
from rewardsmith.core.transitions import Transitions
from rewardsmith.core.types import Action, Batch, Info, Obs
from rewardsmith.fix.paying.edits import Array, Namespace, Scalars
from rewardsmith.gymtools.info_keys import INNER_REWARD
from rewardsmith.terms.bonus import accepts
from rewardsmith.terms.fitted import FittedFunction, numbers_of

InfoPath = tuple[str, ...]
Source = Literal["info", "computed", "success", "inner", "rest", "ending", "one", "action", "obs", "place", "fitted"]

INNER_KEY = INNER_REWARD
OBSERVED = ("obs", "place", "fitted")  # these can be read at a reset too


@dataclass(frozen=True)
class StepSignal:
    """Where a number comes from.

    Attributes:
        source: `"info"`, at `path`. `"computed"`, by the user's `terms` function. `"success"`, by the user's test.
            `"inner"`: the reward inside the env's wrappers. `"rest"`: the reward, `less` some other signals.
            `"ending"`: 1 on termination, with a reward `above` some level if that is given. `"one"`: 1.
            `"action"` and `"obs"`: the number at `index`. `"place"`: 1 where the observation is `point`.
            `"fitted"`: a `function` of the observation.
        scale: What a logged or observed number is multiplied by.
        required: Whether every step logs it, so that its absence means that this is another env.
        words: What a fitted function depends on.
    """

    source: Source
    path: InfoPath = ()
    scale: float = 1.0
    required: bool = False
    less: tuple[str, ...] = ()
    above: float | None = None
    index: int = 0
    point: tuple[float, ...] = ()
    function: FittedFunction | None = field(default=None, repr=False)
    words: str = ""

    def of_observations(self, numbers: np.ndarray) -> np.ndarray:
        """Return the value of an observed signal, for each row of numbers."""
        if self.function:
            return self.function(numbers)
        if numbers.shape[1] <= self.index or len(self.point) not in (0, numbers.shape[1]):
            raise RewardsmithError(
                f"This fix reads observations of another size than this env's {numbers.shape[1]} numbers. Apply it at "
                "the same place among the env's wrappers as the audit saw."
            )
        if self.source == "obs":
            return self.scale * numbers[:, self.index]
        return like((numbers == like(self.point, numbers)).all(1), numbers)


@dataclass(frozen=True)
class UserCode:
    """The user's own functions, as the audit was given them. No file holds these."""

    success: Callable[[Obs, Info], Any] | None = None
    terms: Callable[..., Mapping[str, float]] | None = None
    bonus: Any = None

    @cached_property
    def terms_take_obs(self) -> bool:
        return self.terms is not None and not accepts(self.terms, "info")

    def computed(self, obs: Obs, info: Info) -> Mapping[str, float]:
        assert self.terms
        return self.terms(obs, info) if self.terms_take_obs else self.terms(info)


class StepSource(ABC):
    """One step of one or many envs. A new kind of env needs only a subclass of this.

    Attributes:
        xp: The namespace of its arrays.
    """

    xp: Namespace
    reward: Array
    terminated: Array

    @abstractmethod
    def logged(self, signal: StepSignal) -> Array:
        """Return what the env, or the user's code, reports. It is not yet scaled."""

    @abstractmethod
    def observed(self, signal: StepSignal) -> Array:
        """Return a signal of the observation that was reached."""

    @abstractmethod
    def action(self, index: int) -> Array:
        """Return one of the action's numbers."""

    def read(self, signals: Mapping[str, StepSignal]) -> dict[str, Array]:
        """Return each signal's value. One that is `less` others comes after them."""
        values: dict[str, Array] = {}
        for name, signal in signals.items():
            match signal.source:
                case "info" | "computed" | "success" | "inner":
                    values[name] = signal.scale * self.logged(signal)
                case "rest":
                    values[name] = self.reward - sum(values[other] for other in signal.less)
                case "ending":
                    counts = self.terminated if signal.above is None else self.terminated & (self.reward > signal.above)
                    values[name] = self.xp.where(counts, 0.0 * self.reward + 1, 0.0 * self.reward)
                case "one":
                    values[name] = 0.0 * self.reward + 1
                case "action":
                    values[name] = self.action(signal.index)
                case _:
                    values[name] = self.observed(signal)
        return values


class OneStep(StepSource):
    """A step of a single env."""

    xp = Scalars

    def __init__(self, action: Action, obs: Obs, reward: float, terminated: bool, info: Info, code: UserCode) -> None:
        self._action, self._obs, self._info, self._code = action, obs, info, code
        self.reward, self.terminated = reward, terminated

    def logged(self, signal: StepSignal) -> float:
        return _logged(signal, self._obs, self._info, self._code)

    def observed(self, signal: StepSignal) -> float:
        return observed_in_one(signal, self._obs)

    def action(self, index: int) -> float:
        return flat_features(stack([self._action]))[0, index].item()


class ManySteps(StepSource):
    """A step of each of several envs, or every step of an episode."""

    xp = np

    def __init__(self, batch: Transitions, code: UserCode) -> None:
        self._batch, self._code = batch, code
        self.reward, self.terminated = batch.reward, batch.terminated

    def logged(self, signal: StepSignal) -> np.ndarray:
        is_code = signal.source in ("computed", "success")
        observations = unstack(self._batch.next_obs) if is_code else [None] * len(self._infos)
        pairs = zip(observations, self._infos, strict=True)
        return np.array([_logged(signal, obs, info, self._code) for obs, info in pairs])

    def observed(self, signal: StepSignal) -> np.ndarray:
        return signal.of_observations(self._numbers)

    def action(self, index: int) -> np.ndarray:
        return flat_features(self._batch.action)[:, index]

    @cached_property
    def _infos(self) -> list[Mapping[str, Any]]:
        return [self._batch.infos[row] for row in range(len(self._batch))]

    @cached_property
    def _numbers(self) -> np.ndarray:
        return numbers_of(self._batch.next_obs)


def observed_in_one(signal: StepSignal, obs: Obs) -> float:
    if signal.function:
        return signal.function.of_one(obs)
    return signal.of_observations(numbers_of(stack([obs]))).item()


def observed_in_many(signals: Mapping[str, StepSignal], observations: Batch) -> dict[str, np.ndarray]:
    """Return those signals that a reset shows."""
    observed = {name: signal for name, signal in signals.items() if signal.source in OBSERVED}
    numbers = numbers_of(observations) if observed else np.empty(0)
    return {name: signal.of_observations(numbers) for name, signal in observed.items()}


def numbers_by_path(info: Mapping[Any, object], within: InfoPath = ()) -> Iterator[tuple[InfoPath, float]]:
    """Yield each single number in `info`, and in the dicts inside it."""
    for key, value in info.items():
        if isinstance(key, str) and isinstance(value, Mapping):
            yield from numbers_by_path(value, (*within, key))
        elif isinstance(key, str) and (number := as_number(value)) is not None:
            yield (*within, key), number


def spelled_path(path: InfoPath) -> str:
    return "info" + "".join(f"[{key!r}]" for key in path)


def unused_name(name: str, terms: Container[str]) -> str:
    """Return a name for a signal that is no term. Terms and other signals are looked up alike."""
    while name in terms:
        name += " (not the term)"
    return name


def not_logged(signal: StepSignal) -> RewardsmithError:
    return RewardsmithError(
        f"This fix reads {spelled_path(signal.path)}, which the env did not log. "
        "Wrap the env that was audited, with the same settings and wrappers."
    )


def _logged(signal: StepSignal, obs: Obs, info: Any, code: UserCode) -> float:
    if signal.source == "success":
        assert code.success
        return float(bool(code.success(obs, info)))
    value = code.computed(obs, info) if signal.source == "computed" else info
    for key in signal.path:
        if key not in value:
            if signal.required:
                raise not_logged(signal)
            return 0.0
        value = value[key]
    return 0.0 if value is None else checked_reward(value, f"term {signal.path[-1]!r}")
