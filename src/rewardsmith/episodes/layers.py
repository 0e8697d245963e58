"""An env's stack of wrappers: its attributes, and steps that its episode does not count."""

import difflib
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.adapters.runner import layers
from rewardsmith.adapters.shape import env_kind
from rewardsmith.core.errors import RewardsmithError

# By name, so that Stable-Baselines3 need not be installed.
_RECORDERS = {"Monitor", "RecordEpisodeStatistics"}
_PAUSABLE = {"ShapedEnv", "Lessons"}


def find_attribute(env: gym.Env, path: str) -> tuple[Any, str]:
    """Return the object that holds an attribute such as `gravity` or `model.body_mass`, and its name there."""
    *parents, name = str(path).split(".")
    known: set[str] = set()
    for layer in layers(env):
        owner: Any = layer
        for parent in parents:
            owner = getattr(owner, parent, None)
        if hasattr(owner, name):
            return owner, name
        known.update(dir(owner))
    close = difflib.get_close_matches(name, known)
    hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Name one that the env reads as it runs."
    raise RewardsmithError(f"{type(env.unwrapped).__name__} and its wrappers have no attribute {path!r}. {hint}")


def vector_wrapper(env: Any, name: str) -> Any:
    """Return the class called `name` for this kind of vector env. Stable-Baselines3's is imported on demand."""
    return resolve_name(f"{__package__}.{env_kind(env)}:{name}")


def wrapper_generator(wrapper: gym.Wrapper, seed: int | None) -> np.random.Generator:
    """Return a generator that follows a reset's seed, but is independent of the env's and of other wrappers'."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(len([*layers(wrapper)]),)))


class Backstage:
    """Steps an env unseen by the wrappers that time, record or shape its episodes.

    Attributes:
        bystanders: The wrappers that record or shape, innermost first.
    """

    def __init__(self, env: gym.Env) -> None:
        self._env = env
        stack: list[Any] = [*layers(env)][::-1]
        self._clocks = [(layer, name) for layer in stack if (name := _clock_name(layer))]
        self._recorders = [layer for layer in stack if _is_one_of(layer, _RECORDERS)]
        self._pausable = [layer for layer in stack if _is_one_of(layer, _PAUSABLE)]
        self.bystanders = self._recorders + self._pausable
        self._open = False

    def enter(self) -> None:
        """Hide what follows, just after a reset."""
        self._open = True
        for layer in self._recorders:
            layer.step, layer.reset = layer.env.step, layer.env.reset
        for layer in self._pausable:
            layer.pause()

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Take a step after which every clock reads 0."""
        for layer, name in self._clocks:
            setattr(layer, name, -1)
        return self._env.step(action)

    def leave(self) -> None:
        """Let the episode go on from here, as if it had just begun."""
        if self._open:
            self._open = False
            for layer in self._recorders:
                del layer.step, layer.reset
            for layer in self._pausable:
                layer.resume()


def _is_one_of(layer: gym.Env, names: set[str]) -> bool:
    return isinstance(layer, gym.Wrapper) and any(kind.__name__ in names for kind in type(layer).__mro__)


def _clock_name(layer: gym.Env) -> str | None:
    if isinstance(layer, gym.wrappers.TimeLimit):
        return "_elapsed_steps"
    if isinstance(layer, gym.wrappers.TimeAwareObservation):
        return "timesteps"
    return "step_count" if type(layer).__module__.startswith("minigrid") and layer is layer.unwrapped else None
