"""What the recorder and the monitor share: they are fed steps, by hand or by a wrapper around any kind of env."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from rewardsmith.audit.diagnose.blame import CLIP
from rewardsmith.audit.runs.infos import arrays_of, rows_of
from rewardsmith.audit.runs.naming import TaskNaming
from rewardsmith.audit.runs.steps import StepBuffer
from rewardsmith.core.array_api import Array, entries_by_row, is_foreign, on_host
from rewardsmith.core.array_steps import ArrayHook, ArrayStep, Memory
from rewardsmith.core.errors import RewardsmithError
from rewardsmith.core.observations import copied, unstack
from rewardsmith.core.types import Action, Batch, EnvStep, Info, Obs, Options
from rewardsmith.gymtools.array_envs import is_array_env, with_array_hook
from rewardsmith.gymtools.autoreset import SB3Step, VectorStep
from rewardsmith.gymtools.tensors.own_terms import OwnTerms
from rewardsmith.gymtools.vector_hooks import VectorHook, with_hook
from rewardsmith.gymtools.vector_infos import keep_fractions
from rewardsmith.gymtools.workers import AnyEnv, env_kind

_BLOCK_ROWS = 4096
_NORMALISERS = ("NormalizeReward", "VecNormalize")


class StepSink(ABC):
    """Takes the steps of one env, or of many that step together.

    Attributes:
        calls_functions: Whether the user gave a `success` or `terms` function, which may need `next_obs`.
        weights: Each term's latest weight in the env's config, if it has a reward manager or scales.
    """

    def __init__(self, naming: TaskNaming, keeps_obs: bool) -> None:
        self._naming = naming
        self._buffer = StepBuffer(keeps_obs)
        self.weights: dict[str, float] = {}
        self.calls_functions = naming.has_functions

    def step(
        self,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Info | Sequence[Info],
        *,
        obs: Batch = None,
        action: Batch = None,
        next_obs: Batch = None,
        real: ArrayLike | None = None,
    ) -> None:
        """Take one env's step as numbers, or a step of N envs as arrays of N. An env's next step begins a new episode
        once one has ended.

        Args:
            reward: As the env paid it, before any normalising.
            info: One env's `info`. For N envs, a list of those, or one dict with arrays of N, nested in the same way.
            obs: The observation that the step was taken from. An episode's first says where it started.
            action: What was done.
            next_obs: The observation that the step reached, for a `success` or `terms` function. Such a function gets
                a batch if `info` is a dict of arrays.
            real: Which of the N envs took a step. Gymnasium's vector envs spend the one after an end on a reset.
        """
        if self._buffer.rows >= _BLOCK_ROWS:  # before adding, as a reset may yet cut the latest step's episode off
            self._drain()
        if self.calls_functions:
            info = self._with_results(info, next_obs)
        if type(reward) not in (float, np.ndarray) and is_foreign(reward):
            info = entries_by_row(info, len(reward)) if reward.ndim and isinstance(info, dict) else info
            on_device = reward, terminated, truncated, info, obs, action, real
            reward, terminated, truncated, info, obs, action, real = on_host(on_device)
        mask = None if real is None else np.array(real, bool)
        self._buffer.add(reward, terminated, truncated, info, obs, action, mask)

    def reset(self, envs: ArrayLike | None = None, seed: int | None = None, info: Info | Sequence[Info] = ()) -> None:
        """Note that all envs, or those with these indices, were reset. An episode under way counts as truncated.

        Args:
            info: What one env's reset logged, or a list with that for each env that was reset. A score counts from it.
        """
        self._buffer.restart(envs, seed, [info] if isinstance(info, dict) else info)

    def watch(self, env: AnyEnv) -> AnyEnv:
        """Return `env`, a Gymnasium env, a vector env, a `VecEnv` or an env of tensors, wrapped to feed this."""
        if is_array_env(env):
            return with_array_hook(env, _TensorFeeder(self, env))
        kind = env_kind(env)
        _refuse_normalised(env)
        keep_fractions(env, self._naming.prefixes_read)
        return WatchedEnv(env, self) if kind == "single" else with_hook(env, _Feeder(self, env))

    def close(self) -> None:
        """Deal with the steps that are still held."""
        self._drain()

    @abstractmethod
    def _drain(self) -> None:
        """Take the buffer's steps."""

    def _with_results(self, info: Info | Sequence[Info], next_obs: Batch) -> Info | list[Info]:
        if isinstance(info, dict):
            return self._naming.with_results(next_obs, info)
        reached = [None] * len(info) if next_obs is None else next_obs if type(next_obs) is list else unstack(next_obs)
        pairs = zip(reached, info, strict=True)
        return [{} if one is None else self._naming.with_results(obs, one) for obs, one in pairs]


class WatchedEnv(gym.Wrapper):
    """An env whose steps also go to a recorder or a monitor, its `sink`."""

    def __init__(self, env: gym.Env, sink: StepSink) -> None:
        super().__init__(env)
        self.sink = sink
        self._obs: Obs = None

    def reset(self, *, seed: int | None = None, options: Options = None) -> tuple[Obs, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.sink.reset(seed=seed, info=info)
        self._obs = copied(obs)
        return obs, info

    def step(self, action: Action) -> EnvStep:
        obs, reward, terminated, truncated, info = result = self.env.step(action)
        self.sink.step(reward, terminated, truncated, info, obs=self._obs, action=action, next_obs=obs)
        self._obs = copied(obs)
        return result

    def close(self) -> None:
        self.sink.close()
        super().close()


class _Feeder(VectorHook):
    def __init__(self, sink: StepSink, env: AnyEnv) -> None:
        self._sink, self._env, self._space, self._obs = sink, env, env.observation_space, None

    def apply(self, step: VectorStep) -> None:
        if step.actions is not None:
            info, reached = self._by_env(step) if self._sink.calls_functions else (step.info, None)
            results = step.rewards, step.terminated, step.truncated, info
            self._sink.step(*results, obs=self._obs, action=step.actions, next_obs=reached, real=step.real)
        if len(step.started):
            self._sink.reset(step.started, info=_reset_infos(step))
        self._obs = copied(step.obs)

    def on_arrays(self) -> ArrayHook:
        return _TensorFeeder(self._sink, self._env)

    def close(self) -> None:
        self._sink.close()

    def _by_env(self, step: VectorStep) -> tuple[list[Any], list[Obs]]:
        """Return each env's `info` and the observation that it reached. One that only reset has no `info`."""
        reached = list(step.rows(self._space, step.obs))
        for env in step.replaced.tolist():
            reached[env] = step.final_obs(env)
        infos = step.step_infos(np.arange(len(reached)))
        return [infos[env] if is_real else None for env, is_real in enumerate(step.real)], reached


def _reset_infos(step: VectorStep) -> list[Info]:
    """Return what the reset of each env that has started an episode logged."""
    if isinstance(step, SB3Step):
        return [step.reset_infos[env] for env in step.started.tolist()]
    columns = arrays_of({key: value for key, value in step.info.items() if key != "final_info"}, len(step.real))
    return [rows_of(columns, env) for env in step.started.tolist()]


class _TensorFeeder(ArrayHook):
    """The user's functions run on the env's device. What is kept is then copied to the host."""

    reads_obs = reads_terms = True
    shows = ("sink",)

    def __init__(self, sink: StepSink, env: AnyEnv) -> None:
        self.sink, self.wants_last_obs, self._own_terms = sink, sink.calls_functions, OwnTerms.of(env)

    def check_pure(self) -> None:
        raise RewardsmithError(
            "A compiled step can write nothing down. Give each step of your rollouts to the step method of an "
            "rs.Recorder or an rs.RewardMonitor, or audit the JAX env itself with rs.audit."
        )

    def note_reset(self, rows: Array | None) -> None:
        self.sink.reset(on_host(rows))

    def open(self, obs: Batch, zeros: Array) -> Memory:
        return ()

    def pay(self, memory: Memory, step: ArrayStep) -> tuple[Array, Info, Memory]:
        info = {key: value for key, value in step.info.items() if key not in ("final_obs", "time_outs", "observations")}
        self.sink.weights.update(self._own_terms.weights())  # a curriculum may change them
        if clipped := [info["reward_terms"][name] for name in self._own_terms.clipped()]:
            info["reward_terms"] = info["reward_terms"] | {CLIP: (-sum(clipped[1:], clipped[0])).clip(min=0)}
        reached = step.next_obs if self.sink.calls_functions else None
        results = step.reward, step.terminated, step.truncated, info
        self.sink.step(*results, obs=step.obs, action=step.action, next_obs=reached, real=step.real)
        return step.reward, {}, memory

    def close(self) -> None:
        self.sink.close()


def _refuse_normalised(env: Any) -> None:
    while env is not None:
        if (name := type(env).__name__) in _NORMALISERS and getattr(env, "norm_reward", True):
            raise RewardsmithError(
                f"{name} rescales the reward as it runs, so returns would drift. Wrap the env first."
            )
        env = vars(env).get("env", vars(env).get("venv")) if hasattr(env, "__dict__") else None
