"""The one path by which skills meet an env: numbered states and numbered actions."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rewardsmith.adapters.experience import finite_actions
from rewardsmith.adapters.mdp_env import MDPEnv
from rewardsmith.adapters.sources import EnvSource, env_factory
from rewardsmith.core.errors import RewardsmithError, check_count
from rewardsmith.core.observations import leaves
from rewardsmith.tabular.checks import checked_reward
from rewardsmith.tabular.learners.memory import Memory
from rewardsmith.tabular.mdp import MDP

MAX_OBSERVATION_BYTES = 500_000_000
_PROBE_STEPS = 2500  # enough for `Memory` to see that observations never repeat


class Stepper:
    """Steps an env, and numbers its observations in the order met. Only the first reset is seeded.

    Attributes:
        observations: Each state's observation.
        actions: Each action, as the env takes it.
        random: The state of a generator for compiled code.
    """

    def __init__(self, source: EnvSource | MDP, seed: int) -> None:
        self._seed: int | None = check_count(seed, "seed", minimum=0)
        if isinstance(source, MDP):
            self._env: gym.Env = (model_env := MDPEnv(source))
            self.actions: Sequence[Any] = model_env.actions
        else:
            self._env = source if isinstance(source, gym.Env) else env_factory(source)()
            self.actions = finite_actions(self._env.action_space)
            self._refuse_continuous(seed)
        self._memory = Memory(None, self.actions, seed)
        self.observations: list[Any] = self._memory.observations
        self.random = self._memory.tables.random
        self._max_states = np.inf

    def reset(self) -> int:
        """Start an episode, and return its first state."""
        obs = self._env.reset(seed=self._seed)[0]
        if self._seed is not None:
            self._max_states = MAX_OBSERVATION_BYTES // sum(np.asarray(leaf).nbytes for _, leaf in leaves(obs))
        self._seed = None
        return self._memory.row(obs)

    def step(self, action: int) -> tuple[int, float, bool, bool]:
        """Return the state reached, the reward, and whether the episode terminated or was truncated."""
        obs, reward, terminated, truncated, _ = self._env.step(self.actions[action])
        state = self._memory.row(obs)
        if state > self._max_states:
            raise RewardsmithError(
                f"The {state:,} distinct observations seen pass the limit of {MAX_OBSERVATION_BYTES:,} bytes. "
                "Discretise them more coarsely, such as to a position, with gymnasium.wrappers.TransformObservation."
            )
        return state, checked_reward(reward), bool(terminated), bool(truncated)

    def _refuse_continuous(self, seed: int) -> None:
        """Floats may stand for a few cells or for a continuum, and only stepping tells which."""
        env = self._env
        if all(np.asarray(leaf).dtype.kind != "f" for _, leaf in leaves(env.reset(seed=seed)[0])):
            return
        memory = Memory(None, self.actions, seed)
        for action in np.random.default_rng(seed).integers(len(self.actions), size=_PROBE_STEPS).tolist():
            obs, _, terminated, truncated, _ = env.step(self.actions[action])
            memory.row(obs)
            if terminated or truncated:
                env.reset()
